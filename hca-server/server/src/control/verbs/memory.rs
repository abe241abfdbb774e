//! The memory behind a region: finding it, checking it, and counting it as locked.

use std::collections::hash_map::Entry;

use softib_hca_protocol::queues::{Access, ListEntry, Placement};
use softib_hca_protocol::{BufferList, Features, Memory, Refusal};
use softib_ipc::field;
use softib_ipc::store::Key;
use softib_runtime::{Explanation, Severity};

use crate::control::ledger::Record;
use crate::control::mappings::Mappings;
use crate::control::objects::Held;
use crate::control::turn::Turn;
use crate::state::{Backing, KeyKind};

pub const PAGE_BYTES: u64 = 4096;

/// Memory that has been checked for a region.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub backing: Backing,
    pub length: u64,
    /// The address of the first byte, unless the caller chooses another.
    pub iova: u64,
    /// The segment that holds the memory or its list, if any does.
    pub segment: Key<Record>,
    /// What an adapter would pin.
    pub locked_bytes: u64,
}

impl Turn<'_> {
    pub fn find_memory(&mut self, memory: &Memory, access: Access) -> Result<Extent, Refusal> {
        let whole = Extent { length: u64::MAX, ..Extent::default() };
        match *memory {
            Memory::AddressSpace => Ok(whole),
            Memory::Range { address: 0, length: u64::MAX }
                if access.contains(Access::ON_DEMAND) =>
            {
                self.require(Features::IMPLICIT_ON_DEMAND_PAGING).map(|()| whole)
            }
            Memory::Range { address, length } => {
                let extent = self.range(address, length, access)?;
                self.check_pinnable(address, length, access).map(|()| extent)
            }
            Memory::Segment { address, length, placement } => {
                self.map_part(self.range(address, length, access)?, 0, length, placement)
            }
            Memory::PartlySegment { address, length, skipped, mapped, placement } => {
                let extent = self.find_memory(&Memory::Range { address, length }, access)?;
                self.map_part(extent, skipped, mapped, placement)
            }
            Memory::Buffers(list) => self.find_buffers(list, self.limits().region_buffers, access),
            Memory::SameAs(region) => {
                let extent = self.memory_of(&self.owned(region)?, access)?;
                Ok(Extent { locked_bytes: 0, ..extent })
            }
        }
    }

    /// Says that `mapped` bytes of a range, after the first `skipped`, lie at `placement`.
    fn map_part(
        &self,
        range: Extent,
        skipped: u64,
        mapped: u64,
        mut placement: Placement,
    ) -> Result<Extent, Refusal> {
        Refusal::check_range("skipped", skipped, 0..=range.length)?;
        Refusal::check_range("mapped", mapped, 0..=range.length - skipped)?;
        let (segment, _) = self.place(placement, mapped as usize)?;
        placement.offset = placement.offset.wrapping_sub(skipped);
        let start = range.backing.address + skipped;
        let backing = Backing { placement, mapped: [start, start + mapped], ..range.backing };
        Ok(Extent { backing, segment, ..range })
    }

    /// The memory of a registered region, checked again for other rights.
    pub fn memory_of(&mut self, region: &Held, access: Access) -> Result<Extent, Refusal> {
        let row = self.key_row(region.row());
        if row.kind != KeyKind::REGION {
            return Err(Refusal::unsupported("sharing or reregistering a reserved key"));
        }
        if (row.access ^ access).contains(Access::ON_DEMAND) {
            return Err(Refusal::invalid(
                "access",
                access.bits(),
                "agree with the region on ON_DEMAND",
            ));
        }
        let Record { uses, locked_bytes, .. } = region.record;
        if uses.segment.is_none() && row.length != u64::MAX {
            self.check_pinnable(row.backing.address, row.length, access)?;
        }
        Ok(Extent {
            backing: row.backing,
            length: row.length,
            iova: row.iova,
            segment: uses.segment,
            locked_bytes,
        })
    }

    pub fn find_buffers(
        &mut self,
        buffers: BufferList,
        most: u32,
        access: Access,
    ) -> Result<Extent, Refusal> {
        let BufferList { list, entries } = buffers;
        Refusal::check_range("entries", entries, 1..=most)?;
        let (segment, memory) = self.place(list, entries as usize * size_of::<ListEntry>())?;
        let backing = Backing { placement: list, entries, ..Backing::default() };
        let mut extent = Extent { backing, segment, ..Extent::default() };
        for index in 0..entries as usize {
            let ListEntry { address, end } =
                memory.read(index * size_of::<ListEntry>()).unwrap_or_default();
            let Some(length) = end.checked_sub(extent.length).filter(|&length| length != 0) else {
                return Err(Refusal::invalid("end", end, "grow from each buffer to the next"));
            };
            let buffer = self.range(address, length, access)?;
            self.check_pinnable(address, length, access)?;
            extent.iova = if index == 0 { address } else { extent.iova };
            extent.length = end;
            extent.locked_bytes = extent.locked_bytes.saturating_add(buffer.locked_bytes);
        }
        Ok(extent)
    }

    fn range(&self, address: u64, length: u64, access: Access) -> Result<Extent, Refusal> {
        let shortest = u64::from(self.fabric.settings.strict);
        Refusal::check_range("length", length, shortest..=self.limits().region_bytes)?;
        let end =
            address.checked_add(length).and_then(|end| end.checked_next_multiple_of(PAGE_BYTES));
        let end =
            end.ok_or_else(|| Refusal::invalid("length", length, "end within the address space"))?;
        let pages = end - address / PAGE_BYTES * PAGE_BYTES;
        Ok(Extent {
            backing: Backing { address, ..Backing::default() },
            length,
            iova: address,
            segment: Key::NONE,
            locked_bytes: if access.contains(Access::ON_DEMAND) { 0 } else { pages },
        })
    }

    /// Checks what pinning the pages would check.
    fn check_pinnable(&mut self, address: u64, length: u64, access: Access) -> Result<(), Refusal> {
        if access.contains(Access::ON_DEMAND) {
            return Ok(());
        }
        if length == 0 && address.is_multiple_of(PAGE_BYTES) {
            return Err(Refusal::invalid("length", length, "cover part of a page"));
        }
        self.check_mapped(
            address,
            length,
            access.intersects(Access::LOCAL_WRITE | Access::WINDOW_BIND),
        )
    }

    pub fn check_mapped(
        &mut self,
        address: u64,
        length: u64,
        for_writing: bool,
    ) -> Result<(), Refusal> {
        let process = self.client().process;
        let mappings = match self.caches.mappings.entry(self.caller) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Mappings::of(process)?),
        };
        mappings.check(&mut self.listing, address, length, for_writing)
    }

    /// On hardware the old pages would have stayed pinned, and transfers would have gone to them.
    pub fn report_if_unmapped(&mut self, region: &Held) {
        let row = self.key_row(region.row());
        if region.record.locked_bytes == 0 || row.backing.entries != 0 {
            return;
        }
        if let Err(gap @ Refusal::Unmapped { .. }) =
            self.check_mapped(row.backing.address, row.length, false)
        {
            let text =
                format!("a region's memory was unmapped while it was still registered: {gap}");
            let explanation = Explanation::new("unmapped-while-registered", text);
            self.explain(
                explanation
                    .severity(Severity::Violation)
                    .fix("deregister memory before freeing it"),
            );
        }
    }

    /// Has a region count as `asked` bytes of its host's budget, in place of what it did.
    pub fn lock(&self, region: Key<Record>, asked: u64) -> Result<(), Refusal> {
        if self.is_for_the_fabric() {
            return Ok(());
        }
        let Record { host, locked_bytes, .. } = self.ledger.record(region);
        let used = self.ledger.locked_bytes.get(host) - locked_bytes;
        let budget = self.fabric.settings.locked_memory(host).unwrap_or(u64::MAX);
        let total = used.checked_add(asked).filter(|&total| total <= budget);
        let total = total.ok_or(Refusal::LockedMemory { budget, used, asked })?;
        self.ledger.locked_bytes.set(self.step, host, &total);
        self.ledger.records.set_field(self.step, region, field!(Record, locked_bytes), &asked);
        Ok(())
    }
}
