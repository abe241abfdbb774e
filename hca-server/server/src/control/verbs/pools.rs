//! Pools of fast memory regions. A pool's users are its regions, mapped or dirty.

use softib_hca_protocol::queues::Access;
use softib_hca_protocol::{
    CreateRegionPool, Features, FlushRegionPool, MapPooledRegion, ObjectKind, Refusal,
    RegionAttributes, RegionPoolHandle, rules,
};
use softib_ipc::field;
use softib_ipc::store::{Key, ListHead};

use crate::control::ledger::{Record, RegionPool, Uses};
use crate::control::turn::Turn;
use crate::state::KeyKind;

impl Turn<'_> {
    pub fn create_region_pool(
        &mut self,
        call: &CreateRegionPool,
    ) -> Result<RegionPoolHandle, Refusal> {
        let CreateRegionPool { regions, max_buffers, dirty_watermark, .. } = *call;
        let node = self.open_adapter()?.ok_or(Refusal::NotOpen)?.id().0;
        self.require(Features::REGION_POOLS)?;
        let limit = self.limits().pooled_regions;
        Refusal::check_range("regions", regions, 1..=limit)?;
        Refusal::check_range("max_buffers", max_buffers, 1..=self.limits().region_buffers)?;
        Refusal::check_range("dirty_watermark", dirty_watermark, 0..=regions)?;
        let access = rules::region_access(self.fabric.model.features, call.access)?;
        if access.contains(Access::WINDOW_BIND) {
            return Err(Refusal::unsupported("windows over pooled regions"));
        }
        let pooled = self.ledger.adapters.update(self.step, node, |adapter| {
            adapter.pooled_regions += regions;
            adapter.pooled_regions
        });
        if pooled > limit {
            return Err(Refusal::AdapterFull { kind: ObjectKind::RegionPool, limit });
        }
        let dirty = ListHead::default();
        let row =
            RegionPool { dirty, dirty_count: 0, dirty_watermark, regions, max_buffers, access };
        let key = self.insert(&self.ledger.region_pools, &row, "region pools")?;
        let held =
            self.make(ObjectKind::RegionPool, key, Uses::domain(self.owned(call.domain)?.key))?;
        Ok(RegionPoolHandle(held.handle.to_bits()))
    }

    pub fn map_pooled_region(
        &mut self,
        call: &MapPooledRegion,
    ) -> Result<RegionAttributes, Refusal> {
        let pool = self.owned(call.pool)?;
        let row = self.ledger.region_pools.rows().get(pool.row::<RegionPool>().index());
        if pool.record.users - row.dirty_count == row.regions {
            return Err(Refusal::PoolEmpty { regions: row.regions });
        }
        if pool.record.users == row.regions {
            self.flush_pool(pool.row());
        }
        let extent = self.find_buffers(call.buffers, row.max_buffers, row.access)?;
        let uses = Uses::domain(pool.record.uses.domain).and(pool.key);
        let held = self.make_key(ObjectKind::Region, KeyKind::REGION, uses)?;
        self.describe_region(&held, uses, &extent, Some(call.iova), row.access)
    }

    pub fn flush_region_pool(&mut self, call: &FlushRegionPool) -> Result<(), Refusal> {
        self.flush_pool(self.owned(call.pool)?.row());
        Ok(())
    }

    pub fn pool_of(&self, region: &Record) -> Option<Record> {
        self.ledger.records.get(region.uses.others[0])
    }

    /// Makes a region that has lost its handle dirty; false if it has no pool to go back to.
    pub fn return_to_pool(&mut self, key: Key<Record>, region: &Record) -> bool {
        let Some(pool) = self.pool_of(region).filter(|pool| pool.originals != 0) else {
            return false;
        };
        self.ledger.dirty_regions_of(pool.row()).push_back(self.step, key);
        let is_due = self.ledger.region_pools.update(self.step, pool.row(), |pool| {
            pool.dirty_count += 1;
            pool.dirty_count >= pool.dirty_watermark
        });
        if is_due == Some(true) {
            self.flush_pool(pool.row());
        }
        true
    }

    /// Ends the keys of a pool's dirty regions. A pool without a handle goes with the last one.
    pub fn flush_pool(&mut self, pool: Key<RegionPool>) {
        let (ledger, step) = (self.ledger, self.step);
        ledger.region_pools.set_field(step, pool, field!(RegionPool, dirty_count), &0);
        let dirty = ledger.dirty_regions_of(pool);
        let regions: Vec<_> = std::iter::from_fn(|| dirty.pop_front(step)).collect();
        regions.into_iter().for_each(|region| self.free(region));
    }

    pub fn free_pool(&mut self, record: &Record) {
        if let Some(pool) = self.ledger.region_pools.remove(self.step, record.row()) {
            self.ledger
                .adapters
                .update(self.step, record.node, |it| it.pooled_regions -= pool.regions);
        }
    }
}
