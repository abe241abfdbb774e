//! Memory windows.

use std::sync::Arc;

use softib_hca_protocol::queues::{Access, SendOpcode};
use softib_hca_protocol::{CreateWindow, QueryWindow, WindowAttributes, WindowHandle, WindowKind};

use super::rekeying::{Changeable, Target};
use super::{RemoteSlice, Slice};
use crate::verbs::object::resource;
use crate::{ProtectionDomain, Request, Resource, Result};

/// A key that opens a part of a region to peers, and can be moved or withdrawn cheaply. It keeps
/// that region registered until it is bound again or dropped.
#[derive(Clone, Debug)]
pub struct Window(Arc<Changeable>);

resource!(Window, |this| this.0.domain.context(), this.0.object);

impl ProtectionDomain {
    pub fn window(&self, kind: WindowKind) -> Result<Window> {
        let created = self.context().raw().call(CreateWindow { domain: self.handle(), kind })?;
        Ok(Window(Changeable::new(self, created.handle, created.remote_key)))
    }
}

impl Window {
    /// Its key, once the binds that are posted have completed.
    pub fn key(&self) -> u32 {
        self.0.key()
    }

    pub fn query(&self) -> Result<WindowAttributes> {
        self.context().raw().call(QueryWindow { window: WindowHandle(self.0.object.handle) })
    }

    /// A request that binds the window, under a new key, and what peers can then reach. The
    /// slice's region needs [`Access::WINDOW_BIND`].
    pub fn bind(&self, slice: Slice, access: Access) -> Result<(Request<'static>, RemoteSlice)> {
        if !slice.context.raw().is(self.context().raw()) {
            return Err(crate::PostError::OtherContext.into());
        }
        let Slice { iova, length, key: region, .. } = slice;
        let change = self.0.point_at(Target::Slice(slice));
        let key = change.new_key;
        let request = Request::rekey(SendOpcode::BindWindow, change, |header| {
            header.bind(0, key, region, iova, length, access)
        });
        let address = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        Ok((request, RemoteSlice { address, length, key }))
    }

    /// A request that unbinds a window of type 1. One of type 2 is [invalidated](Request::invalidate).
    pub fn unbind(&self) -> Request<'static> {
        let change = self.0.point_at(Target::Nothing);
        let key = change.new_key;
        Request::rekey(SendOpcode::BindWindow, change, |header| {
            header.bind(0, key, 0, 0, 0, Access::empty())
        })
    }
}
