//! Pools of fast memory regions.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use softib_hca_protocol::queues::Access;
use softib_hca_protocol::{CreateRegionPool, FlushRegionPool, MapPooledRegion, RegionPoolHandle};

use super::backing::{AreaList, Backing};
use super::{Area, Region};
use crate::raw::lock;
use crate::verbs::object::resource;
use crate::{ProtectionDomain, Resource, Result};

/// A pool of fast memory regions (FMRs). A region that is dropped goes back *dirty*: its key
/// works, and its memory is kept, until the pool is flushed.
#[derive(Clone, Debug)]
pub struct RegionPool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    handle: RegionPoolHandle,
    dirty: Mutex<Vec<Backing>>,
    dirty_watermark: u32,
    domain: ProtectionDomain,
}

resource!(RegionPool, |this| this.0.domain.context(), this.0.handle);

impl ProtectionDomain {
    /// A pool of `regions`, each of up to `max_buffers` areas, that flushes itself when
    /// `dirty_watermark` of them are dirty.
    pub fn region_pool(
        &self,
        regions: u32,
        max_buffers: u32,
        dirty_watermark: u32,
        access: Access,
    ) -> Result<RegionPool> {
        let request = CreateRegionPool {
            domain: self.handle(),
            regions,
            max_buffers,
            access,
            dirty_watermark,
        };
        let (handle, domain) = (self.context().raw().call(request)?, self.clone());
        Ok(RegionPool(Arc::new(Shared {
            handle,
            dirty: Mutex::default(),
            dirty_watermark,
            domain,
        })))
    }
}

impl RegionPool {
    /// Takes a region from the pool, over `areas` as one range at `iova`.
    pub fn map(&self, areas: &[Area], iova: u64) -> Result<Region> {
        let list = AreaList::new(self.context(), areas)?;
        let request = MapPooledRegion { pool: self.0.handle, buffers: list.buffers(), iova };
        // SAFETY: the region, and then the pool until its flush, keeps the areas, which no
        // reference ever covers.
        let attributes = unsafe { self.context().raw().map_pooled_region(request) }?;
        Ok(Region::new(attributes, Backing::List(list), &self.0.domain, Some(self.clone())))
    }

    /// Makes the keys of the dirty regions stop working, and frees their memory.
    pub fn flush(&self) -> Result<()> {
        self.flush_locked(&mut lock(&self.0.dirty))
    }

    pub(super) fn keep_until_flushed(&self, backing: Backing) {
        let mut dirty = lock(&self.0.dirty);
        dirty.push(backing);
        // The adapter flushes at this point too, but only an answered call proves that it has.
        if dirty.len() >= self.0.dirty_watermark as usize {
            let _ = self.flush_locked(&mut dirty);
        }
    }

    fn flush_locked(&self, dirty: &mut Vec<Backing>) -> Result<()> {
        self.context().raw().call(FlushRegionPool { pool: self.0.handle }).map(|()| dirty.clear())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.domain.context().raw().destroy(self.handle).is_err() {
            lock(&self.dirty).drain(..).for_each(Backing::abandon);
        }
    }
}
