//! Fast registration.

use std::sync::Arc;

use softib_hca_protocol::queues::{Access, SendOpcode};
use softib_hca_protocol::{BufferList, QueryRegion, RegionAttributes, RegionHandle, ReserveKey};

use super::backing::AreaList;
use super::rekeying::{Changeable, Target};
use super::{Area, RemoteSlice, Slice};
use crate::verbs::object::resource;
use crate::{ProtectionDomain, Request, Resource, Result};

/// A region without memory, which a work request registers and another
/// [invalidates](Request::invalidate). It keeps its areas until it is registered again or dropped.
#[derive(Clone, Debug)]
pub struct ReservedKey(Arc<Changeable>);

resource!(ReservedKey, |this| this.0.domain.context(), this.0.object);

impl ProtectionDomain {
    pub fn reserve_key(&self, max_buffers: u32) -> Result<ReservedKey> {
        let reserved =
            self.context().raw().reserve_key(ReserveKey { domain: self.handle(), max_buffers })?;
        Ok(ReservedKey(Changeable::new(self, reserved.handle, reserved.local_key)))
    }
}

impl ReservedKey {
    pub fn query(&self) -> Result<RegionAttributes> {
        self.context().raw().call(QueryRegion { region: RegionHandle(self.0.object.handle) })
    }

    /// A request that registers `areas` as one range at `iova`, under a new key, and what peers
    /// can then reach.
    pub fn register(
        &self,
        areas: &[Area],
        iova: u64,
        access: Access,
    ) -> Result<(Request<'static>, RemoteSlice)> {
        let areas = AreaList::new(self.context(), areas)?;
        let (BufferList { list, entries }, length) = (areas.buffers(), areas.length());
        let change = self.0.point_at(Target::List(areas));
        let key = change.new_key;
        let request = Request::rekey(SendOpcode::FastRegister, change, |header| {
            header.fast_register(key, iova, length, access, list, entries)
        });
        Ok((request, RemoteSlice { address: iova, length, key }))
    }

    /// Bytes of the registration that was posted last, for a request of this end.
    pub fn slice(&self, iova: u64, length: u64) -> Slice {
        Slice::new(self.0.clone(), self.context(), iova, length, self.0.key())
    }
}
