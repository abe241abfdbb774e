//! Memory regions, and the keys that they share with windows.

use softib_hca_protocol::queues::Access;
use softib_hca_protocol::{
    Features, ObjectKind, PrefetchRegions, QueryRegion, Refusal, RegionAttributes, RegionHandle,
    RegionRange, RegisterRegion, ReregisterRegion, ReserveKey, SyncRegions, rules,
};
use softib_ipc::store::Key;

use super::memory::{Extent, PAGE_BYTES};
use crate::control::ledger::{Record, Uses};
use crate::control::objects::Held;
use crate::control::turn::Turn;
use crate::state::{Backing, KeyKind, MemoryKey};

impl Turn<'_> {
    pub fn register_region(&mut self, call: &RegisterRegion) -> Result<RegionAttributes, Refusal> {
        let domain = self.owned(call.domain)?.key;
        let access = rules::region_access(self.fabric.model.features, call.access)?;
        let extent = self.find_memory(&call.memory, access)?;
        let held = self.make_key(ObjectKind::Region, KeyKind::REGION, Uses::domain(domain))?;
        self.describe_region(&held, held.record.uses, &extent, call.iova, access)
    }

    pub fn reregister_region(
        &mut self,
        call: &ReregisterRegion,
    ) -> Result<RegionAttributes, Refusal> {
        let held = self.owned(call.region)?;
        let (row, old) = (self.key_row(held.row()), held.record.uses);
        self.open_adapter()?;
        self.check_unused(&held)?;
        if row.kind != KeyKind::REGION || self.pool_of(&held.record).is_some() {
            return Err(Refusal::unsupported("reregistering a reserved key or a pooled region"));
        }
        let domain = self.owned_if(call.domain)?.some().unwrap_or(old.domain);
        let access =
            rules::region_access(self.fabric.model.features, call.access.unwrap_or(row.access))?;
        let (extent, iova) = match &call.memory {
            Some(memory) => (self.find_memory(memory, access)?, call.iova),
            None => (self.memory_of(&held, access)?, None),
        };
        self.describe_region(&held, Uses { domain, ..old }, &extent, iova, access)
    }

    pub fn reserve_key(&mut self, call: &ReserveKey) -> Result<RegionAttributes, Refusal> {
        self.require(Features::MEMORY_EXTENSIONS)?;
        Refusal::check_range("max_buffers", call.max_buffers, 1..=self.limits().region_buffers)?;
        let uses = Uses::domain(self.owned(call.domain)?.key);
        let held = self.make_key(ObjectKind::Region, KeyKind::FAST_REGION, uses)?;
        let backing = Backing { max_entries: call.max_buffers, ..Backing::default() };
        self.state.keys.update(self.step, held.row(), |row| row.backing = backing);
        Ok(self.region_attributes(&held))
    }

    pub fn query_region(&mut self, call: &QueryRegion) -> Result<RegionAttributes, Refusal> {
        Ok(self.region_attributes(&self.owned(call.region)?))
    }

    /// The engines have paused for this call, so all that they wrote can be seen after it.
    pub fn sync_regions(&mut self, call: &SyncRegions) -> Result<(), Refusal> {
        call.ranges.iter().try_for_each(|range| self.region_over(range).map(drop))
    }

    pub fn prefetch_regions(&mut self, call: &PrefetchRegions) -> Result<(), Refusal> {
        self.require(Features::ON_DEMAND_PAGING)?;
        let domain = self.owned(call.domain)?.key.to_bits();
        for range in &call.ranges {
            let row = self.region_over(range)?;
            let invalid = |requirement| Err(Refusal::invalid("lkey", range.key, requirement));
            if !row.access.contains(Access::ON_DEMAND) {
                return invalid("be the key of an on-demand region");
            }
            if row.domain != domain || call.for_writing && !row.access.contains(Access::LOCAL_WRITE)
            {
                let action =
                    "prefetch outside its protection domain, or to write without the right";
                return Err(Refusal::NotPermitted { action: action.into() });
            }
            if row.backing.entries == 0 {
                let address = row.backing.from(range.iova - row.iova).address;
                self.check_mapped(address, range.length, call.for_writing)?;
            }
        }
        Ok(())
    }

    /// A key's row, which is known to exist.
    pub fn key_row(&self, key: Key<MemoryKey>) -> MemoryKey {
        self.state.keys.rows().get(key.index())
    }

    /// Makes a region or a window that opens no memory yet.
    pub fn make_key(&self, object: ObjectKind, kind: KeyKind, uses: Uses) -> Result<Held, Refusal> {
        let (domain, context) = (uses.domain.to_bits(), self.client().context);
        let row = MemoryKey { domain, context, kind, ..MemoryKey::default() };
        let key = self.insert(&self.state.keys, &row, "memory keys")?;
        // An odd stride reaches every tag, and keeps a stale key clear of a successor's increments.
        let remote_tag = ((key.generation() / 2) as u8).wrapping_mul(37);
        let local_tag =
            if self.fabric.settings.strict && !kind.is_window() { !remote_tag } else { remote_tag };
        self.state.keys.set(self.step, key, &MemoryKey { local_tag, remote_tag, ..row });
        self.make(object, key, uses)
    }

    /// Points a region at memory.
    pub fn describe_region(
        &mut self,
        held: &Held,
        uses: Uses,
        extent: &Extent,
        iova: Option<u64>,
        access: Access,
    ) -> Result<RegionAttributes, Refusal> {
        let iova =
            if access.contains(Access::ZERO_BASED) { 0 } else { checked_iova(extent, iova)? };
        self.lock(held.key, extent.locked_bytes)?;
        self.change_uses(held.key, Uses { segment: extent.segment, ..uses });
        self.state.keys.update(self.step, held.row(), |row| {
            (row.domain, row.access, row.valid) = (uses.domain.to_bits(), access, 1);
            (row.iova, row.length, row.backing) = (iova, extent.length, extent.backing);
        });
        Ok(self.region_attributes(held))
    }

    pub fn free_key(&mut self, record: &Record) {
        self.state.unbind_window(self.step, record.row());
        self.state.keys.remove(self.step, record.row());
        self.ledger
            .locked_bytes
            .update(self.step, record.host, |used| *used -= record.locked_bytes);
    }

    fn region_attributes(&self, held: &Held) -> RegionAttributes {
        let key = held.row();
        let row = self.key_row(key);
        RegionAttributes {
            handle: RegionHandle(held.handle.to_bits()),
            domain: self.domain_of(&self.ledger.record(held.key)),
            local_key: MemoryKey::number(key.index(), row.local_tag),
            remote_key: MemoryKey::number(key.index(), row.remote_tag),
            iova: row.iova,
            length: row.length,
            access: row.access,
            valid: row.valid != 0,
        }
    }

    /// The caller's region that has a key and covers a range.
    fn region_over(&self, range: &RegionRange) -> Result<MemoryKey, Refusal> {
        let bad = |problem: String| Refusal::BadKey { key: range.key, problem };
        let ((index, tag), context) = (MemoryKey::split(range.key), self.client().context);
        let row = self.state.keys.key_at(index).map(|key| self.key_row(key));
        let row = row
            .filter(|row| row.context == context && row.valid != 0 && !row.kind.is_window())
            .filter(|row| tag == row.local_tag || tag == row.remote_tag)
            .ok_or_else(|| bad("is of no region of this context".into()))?;
        let end =
            range.iova.checked_sub(row.iova).and_then(|start| start.checked_add(range.length));
        if end.is_none_or(|end| end > row.length) {
            let (has, asked) = ((row.length, row.iova), (range.length, range.iova));
            return Err(bad(format!(
                "covers {} bytes at {:#x}, not {} at {:#x}",
                has.0, has.1, asked.0, asked.1
            )));
        }
        Ok(row)
    }
}

fn checked_iova(extent: &Extent, chosen: Option<u64>) -> Result<u64, Refusal> {
    let Some(iova) = chosen else { return Ok(extent.iova) };
    let offset = extent.backing.address % PAGE_BYTES;
    if extent.backing.entries == 0 && iova % PAGE_BYTES != offset {
        let requirement = format!("lie as far into its page as the memory does, {offset:#x} bytes");
        return Err(Refusal::invalid("iova", iova, &requirement));
    }
    match iova.checked_add(extent.length) {
        Some(_) => Ok(iova),
        None => Err(Refusal::invalid("iova", iova, "leave room for the region's length")),
    }
}
