//! Memory regions.
#![allow(unsafe_code)]

use std::ops::RangeBounds;
use std::sync::Arc;

use softib_hca_protocol::queues::Access;
use softib_hca_protocol::{
    Memory, ObjectKind, PrefetchRegions, QueryRegion, Refusal, RegionAttributes, RegionRange,
    RegisterRegion, ReregisterRegion, SyncRegions,
};

use super::backing::{AreaList, Backing};
use super::{Area, RegionPool, RemoteSlice, Slice, within};
use crate::verbs::object::resource;
use crate::{Context, ProtectionDomain, Resource, Result};

/// Registered memory. It stays registered while a clone, a [`Slice`] or a window refers to it.
#[derive(Clone, Debug)]
pub struct Region(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    attributes: RegionAttributes,
    backing: Backing,
    pool: Option<RegionPool>,
    domain: ProtectionDomain,
}

resource!(Region, |this| this.0.domain.context(), this.0.attributes.handle);

/// What a region can be registered over again, each with its iova.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum NewMemory<'a> {
    Area(&'a Area, Option<u64>),
    List(&'a [Area], u64),
}

impl NewMemory<'_> {
    fn prepare(self, context: &Context) -> Result<(Memory, Backing, Option<u64>)> {
        Ok(match self {
            Self::Area(area, iova) => (area.as_memory(), Backing::Area(area.clone()), iova),
            Self::List(areas, iova) => {
                let list = AreaList::new(context, areas)?;
                (Memory::Buffers(list.buffers()), Backing::List(list), Some(iova))
            }
        })
    }
}

impl ProtectionDomain {
    /// Allocates zeroed memory and registers it.
    pub fn region(&self, bytes: usize, access: Access) -> Result<Region> {
        self.register(&self.context().allocate(bytes)?, None, access)
    }

    /// Registers an area. Requests call its first byte `iova`, which must have the same place in
    /// its page, or without one by its address.
    pub fn register(&self, area: &Area, iova: Option<u64>, access: Access) -> Result<Region> {
        self.register_own(NewMemory::Area(area, iova), access)
    }

    /// Registers areas as one range that starts at `iova`: a buffer-list, or "physical", region.
    pub fn register_list(&self, areas: &[Area], iova: u64, access: Access) -> Result<Region> {
        self.register_own(NewMemory::List(areas, iova), access)
    }

    fn register_own(&self, memory: NewMemory<'_>, access: Access) -> Result<Region> {
        let (memory, backing, iova) = memory.prepare(self.context())?;
        // SAFETY: the backing keeps the areas, and no reference ever covers an area's bytes.
        unsafe { self.register_backed(memory, backing, iova, access) }
    }

    /// Registers a region's memory again, under new keys: a shared region.
    pub fn share(&self, region: &Region, iova: Option<u64>, access: Access) -> Result<Region> {
        self.context().check_holds(region)?;
        let memory = Memory::SameAs(region.attributes().handle);
        // SAFETY: the backing keeps the first region, whose memory may be registered in any way.
        unsafe { self.register_backed(memory, Backing::SameAs(region.clone()), iova, access) }
    }

    /// # Safety
    /// As for [`raw::Context::register`](crate::raw::Context::register), while `backing` lives.
    pub(super) unsafe fn register_backed(
        &self,
        memory: Memory,
        backing: Backing,
        iova: Option<u64>,
        access: Access,
    ) -> Result<Region> {
        let request = RegisterRegion { domain: self.handle(), memory, iova, access };
        // SAFETY: the caller's promise; the region drops its backing only once deregistered.
        let attributes = unsafe { self.context().raw().register(request) }?;
        Ok(Region::new(attributes, backing, self, None))
    }
}

impl Region {
    pub(super) fn new(
        attributes: RegionAttributes,
        backing: Backing,
        domain: &ProtectionDomain,
        pool: Option<RegionPool>,
    ) -> Self {
        Self(Arc::new(Shared { attributes, backing, pool, domain: domain.clone() }))
    }

    /// Its keys, range and rights.
    #[inline]
    pub fn attributes(&self) -> &RegionAttributes {
        &self.0.attributes
    }

    /// The same, as the adapter has them now.
    pub fn query(&self) -> Result<RegionAttributes> {
        self.context().raw().call(QueryRegion { region: self.attributes().handle })
    }

    /// The memory behind it.
    ///
    /// # Panics
    /// If that is not one [`Area`], but a list of them or foreign memory.
    #[track_caller]
    pub fn area(&self) -> &Area {
        self.backing().area().expect("the region is not over a single area")
    }

    /// Some of its bytes, for a request of this end.
    #[inline]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice {
        let RegionRange { key, iova, length } = self.range(range);
        Slice::new(self.0.clone(), self.context(), iova, length, key)
    }

    /// What a peer needs to reach all of it.
    pub fn remote(&self) -> RemoteSlice {
        let RegionAttributes { iova, length, remote_key, .. } = *self.attributes();
        RemoteSlice { address: iova, length, key: remote_key }
    }

    /// Changes what is given, which may give it new keys. Refused while anything else refers to it.
    pub fn reregister(
        &mut self,
        domain: Option<&ProtectionDomain>,
        memory: Option<NewMemory<'_>>,
        access: Option<Access>,
    ) -> Result<()> {
        domain.map(|domain| self.context().check_holds(domain)).transpose()?;
        let new = memory.map(|memory| memory.prepare(self.context())).transpose()?;
        let users = Arc::strong_count(&self.0) as u32 - 1;
        let shared =
            Arc::get_mut(&mut self.0).ok_or(Refusal::InUse { kind: ObjectKind::Region, users })?;
        let request = ReregisterRegion {
            region: shared.attributes.handle,
            domain: domain.map(ProtectionDomain::handle),
            memory: new.as_ref().map(|(memory, ..)| *memory),
            iova: new.as_ref().and_then(|(.., iova)| *iova),
            access,
        };
        // SAFETY: as in `ProtectionDomain::register_own`.
        shared.attributes = unsafe { shared.domain.context().raw().reregister(request) }?;
        if let Some((_, backing, _)) = new {
            shared.backing = backing;
        }
        if let Some(domain) = domain {
            shared.domain = domain.clone();
        }
        Ok(())
    }

    /// Returns once the adapter and this process agree on these bytes.
    pub fn sync(&self, range: impl RangeBounds<usize>) -> Result<()> {
        self.context().raw().call(SyncRegions { ranges: vec![self.range(range)] })
    }

    /// Announces the use of a part of an on-demand region.
    pub fn prefetch(&self, range: impl RangeBounds<usize>, for_writing: bool) -> Result<()> {
        let (domain, ranges) = (self.0.domain.handle(), vec![self.range(range)]);
        self.context().raw().call(PrefetchRegions { domain, ranges, for_writing })
    }

    pub(super) fn backing(&self) -> &Backing {
        &self.0.backing
    }

    #[inline]
    #[track_caller]
    fn range(&self, range: impl RangeBounds<usize>) -> RegionRange {
        let RegionAttributes { iova, length, local_key: key, .. } = *self.attributes();
        let range = within(range, length as usize);
        RegionRange { key, iova: iova.wrapping_add(range.start as u64), length: range.len() as u64 }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let backing = std::mem::replace(&mut self.backing, Backing::Foreign);
        match (self.domain.context().raw().deregister(self.attributes.handle), &self.pool) {
            (Ok(()), None) => drop(backing),
            (Ok(()), Some(pool)) => pool.keep_until_flushed(backing),
            (Err(_), _) => backing.abandon(),
        }
    }
}
