//! Page adoption: while a region is registered, its whole pages lie in a segment, so that the server
//! reaches them with one copy and no system call.
//!
//! A write that races with the move would be lost. So pages move only while no other region covers
//! them and, unless the [`Policy`] says otherwise, no other thread exists. The C library unmaps
//! memory without telling, so what is still ours is always read from the memory map.

mod fork;
mod maps;
mod pages;
mod policy;

use std::ops::Range;
use std::sync::{MutexGuard, PoisonError, RwLock};

use arrayvec::ArrayVec;
use maps::{Alias, Maps};
use policy::{Policy, Status};
use rustc_hash::FxHashMap;
use rustix::param::page_size;
use softib_sdk::protocol::queues::{Access, Placement};
use softib_sdk::protocol::{Memory, RegionAttributes, RegionHandle, ReregisterRegion};
use softib_sdk::raw::{Block, Context};

use crate::fabric::OrErrno;
use crate::hooks::as_system_call;
use crate::process::Process;
use crate::{Errno, Result, lock};

/// These two bound what a registration spends on searching.
const MOST_ADOPTIONS: usize = 256;
const MOST_REGIONS: usize = 16_384;

/// A process's adopted pages, and the regions of all its contexts.
#[derive(Default)]
pub struct Adoptions {
    adopted: Vec<Adoption>,
    regions: Vec<(Context, FxHashMap<RegionHandle, Region>)>,
}

/// Each adopted range and its block's address, for hooks that an allocator may call.
pub type AdoptedRanges = RwLock<ArrayVec<(Range<usize>, usize), MOST_ADOPTIONS>>;

struct Adoption {
    range: Range<usize>,
    block: Block,
    context: Context,
}

struct Region {
    range: Range<usize>,
    iova: u64,
    /// Whether the server takes some of it from a segment.
    is_placed: bool,
}

/// Calls `register` with the best description of the memory, and notes the region that it makes or
/// changes.
pub fn register(
    context: &Context,
    (address, length): (u64, u64),
    access: Access,
    register: impl FnOnce(Memory) -> Result<RegionAttributes>,
) -> Result<RegionAttributes> {
    let plain = Memory::Range { address, length };
    let Some(mut adoptions) = adoptions() else { return register(plain) };
    let range = address as usize..address.saturating_add(length) as usize;
    let may_place = !access.contains(Access::ON_DEMAND);
    let placed = may_place.then(|| adoptions.place(context, &range)).flatten();
    let made = register(placed.as_ref().map_or(plain, |&(ref part, placement)| {
        let (skipped, mapped) = ((part.start - range.start) as u64, part.len() as u64);
        Memory::PartlySegment { address, length, skipped, mapped, placement }
    }));
    let uncovered = match &made {
        Ok(made) => {
            let region = Region { range, iova: made.iova, is_placed: placed.is_some() };
            adoptions.regions_of(context).insert(made.handle, region).map(|replaced| replaced.range)
        }
        Err(_) => Some(range),
    };
    uncovered.inspect(|range| adoptions.restore_unused(range));
    made
}

pub fn deregistered(context: &Context, region: RegionHandle) {
    if let Some(mut adoptions) = adoptions()
        && let Some(region) = adoptions.regions_of(context).remove(&region)
    {
        adoptions.restore_unused(&region.range);
    }
}

pub fn closed(context: &Context) {
    if let Some(mut adoptions) = adoptions() {
        adoptions.regions.retain(|(owner, _)| !owner.is(context));
        adoptions.restore_unused(&(0..usize::MAX));
    }
}

/// Before `munmap`: the regions over `range` go back to meaning whatever is at their addresses.
pub fn unmapping(process: &Process, range: &Range<usize>) {
    when_adopted(process, range, |adoptions| _ = adoptions.withdraw(range));
}

/// Before `mremap`, which would refuse a range of several mappings, or grow a shared one.
pub fn remapping(process: &Process, range: &Range<usize>) {
    when_adopted(process, range, |adoptions| {
        for index in 0..adoptions.adopted.len() {
            let adopted = adoptions.adopted[index].range.clone();
            if overlap(&adopted, range).is_some() && adoptions.withdraw(&adopted) {
                // Other threads may be using the pages beyond the range.
                let whole_pages = range.start..range.end.next_multiple_of(page_size());
                let swapped = if Status::read().is_alone() { adopted } else { whole_pages };
                _ = adoptions.adopted[index].make_anonymous(&swapped);
            }
        }
    });
}

/// Gives adopted pages what `MADV_DONTNEED` gives private ones: zeroes. Tells whether there were any.
pub fn discarding(process: &Process, range: &Range<usize>) -> bool {
    let mut found = false;
    for (adopted, block) in
        process.adopted_ranges.read().unwrap_or_else(PoisonError::into_inner).iter()
    {
        if let Some(part) = overlap(adopted, range) {
            pages::discard(
                block + (part.start - adopted.start)..block + (part.end - adopted.start),
            );
            found = true;
        }
    }
    found
}

fn when_adopted(process: &Process, range: &Range<usize>, act: impl FnOnce(&mut Adoptions)) {
    let ranges = process.adopted_ranges.read().unwrap_or_else(PoisonError::into_inner);
    let is_adopted = ranges.iter().any(|(adopted, _)| overlap(adopted, range).is_some());
    drop(ranges);
    if is_adopted {
        _ = as_system_call(|| {
            act(&mut lock(&process.adoptions));
            Ok(())
        });
    }
}

fn adoptions() -> Option<MutexGuard<'static, Adoptions>> {
    (Policy::current() != Policy::Off).then(|| lock(&Process::current().adoptions))
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> Option<Range<usize>> {
    Some(one.start.max(other.start)..one.end.min(other.end)).filter(|both| !both.is_empty())
}

impl Adoptions {
    fn regions_of(&mut self, context: &Context) -> &mut FxHashMap<RegionHandle, Region> {
        let index =
            self.regions.iter().position(|(owner, _)| owner.is(context)).unwrap_or_else(|| {
                self.regions.push((context.clone(), FxHashMap::default()));
                self.regions.len() - 1
            });
        &mut self.regions[index].1
    }

    fn is_registered(&self, range: &Range<usize>) -> bool {
        let mut regions = self.regions.iter().flat_map(|(_, regions)| regions.values());
        regions.any(|region| overlap(&region.range, range).is_some())
    }

    /// A part of `range` that lies in a segment of `context`, after adopting it if that is possible.
    fn place(
        &mut self,
        context: &Context,
        range: &Range<usize>,
    ) -> Option<(Range<usize>, Placement)> {
        if self.regions.iter().map(|(_, regions)| regions.len()).sum::<usize>() >= MOST_REGIONS {
            return None;
        }
        if let Some(adoption) =
            self.adopted.iter().find(|adoption| overlap(&adoption.range, range).is_some())
        {
            return adoption.context.is(context).then(|| adoption.place(range))?;
        }
        let pages =
            range.start.checked_next_multiple_of(page_size())?..range.end - range.end % page_size();
        let block = self.may_adopt(&pages).then(|| context.allocate(pages.len()).ok())??;
        pages::share(&block, pages.start).ok()?;
        let placement = block.placement();
        self.adopted.push(Adoption { range: pages.clone(), block, context: context.clone() });
        self.publish();
        Some((pages, placement))
    }

    fn may_adopt(&self, pages: &Range<usize>) -> bool {
        let bytes = self
            .adopted
            .iter()
            .fold(pages.len(), |sum, adoption| sum.saturating_add(adoption.range.len()));
        let on_this_stack = std::ptr::from_ref(&bytes).addr();
        !pages.is_empty()
            && self.adopted.len() < MOST_ADOPTIONS
            && Policy::current().allows(bytes)
            && !self.is_registered(pages)
            && Maps::read().is_some_and(|maps| {
                maps.is_ordinary(pages, on_this_stack) && !maps.has_memory_checker()
            })
    }

    fn publish(&self) {
        let entry =
            |adoption: &Adoption| (adoption.range.clone(), adoption.block.address() as usize);
        let ranges = self.adopted.iter().map(entry).collect();
        *Process::current().adopted_ranges.write().unwrap_or_else(PoisonError::into_inner) = ranges;
    }

    /// Has the server reach the regions over `range` by their addresses. Their keys stay the same.
    /// Tells whether it does: it refuses while a window is bound.
    #[allow(unsafe_code)]
    fn withdraw(&mut self, range: &Range<usize>) -> bool {
        let mut are_withdrawn = true;
        for (context, regions) in &mut self.regions {
            let placed = regions.iter_mut().filter(|(_, region)| region.is_placed);
            for (&handle, region) in
                placed.filter(|(_, region)| overlap(&region.range, range).is_some())
            {
                let (address, length) = (region.range.start as u64, region.range.len() as u64);
                let (memory, iova) = (Some(Memory::Range { address, length }), Some(region.iova));
                let request =
                    ReregisterRegion { region: handle, domain: None, memory, iova, access: None };
                // SAFETY: this is the memory that the program has registered.
                region.is_placed = unsafe { context.reregister(request) }.is_err();
                are_withdrawn &= !region.is_placed;
            }
        }
        are_withdrawn
    }

    /// Gives the program private pages again where, within `range`, no region is left.
    fn restore_unused(&mut self, range: &Range<usize>) {
        let is_unused = |adoption: &Adoption| {
            overlap(&adoption.range, range).is_some() && !self.is_registered(&adoption.range)
        };
        // If a restoration fails, the block has to stay: freeing it would wipe the program's data.
        let restored = |index: &usize| {
            is_unused(&self.adopted[*index]) && self.adopted[*index].restore().is_ok()
        };
        let indices: Vec<_> = (0..self.adopted.len()).rev().filter(restored).collect();
        let freed_once_unpublished: Vec<_> =
            indices.into_iter().map(|index| self.adopted.remove(index)).collect();
        if !freed_once_unpublished.is_empty() {
            self.publish();
        }
    }
}

impl Adoption {
    /// A part of `range` at which the program still has these very pages.
    fn place(&self, range: &Range<usize>) -> Option<(Range<usize>, Placement)> {
        pages::aliases(&self.block)?.into_iter().find_map(|alias| {
            let part =
                overlap(&overlap(&self.range, range)?, &(alias.start..alias.start + alias.length))?;
            let offset = alias.file_offset + (part.start - alias.start);
            Some((part, Placement::new(self.block.placement().segment, offset as u64)))
        })
    }

    /// Makes those of its pages that lie in `range` ordinary memory again.
    fn make_anonymous(&self, range: &Range<usize>) -> Result<()> {
        let clip = |alias: Alias| {
            let part = overlap(&(alias.start..alias.start + alias.length), range)?;
            let (start, length, skipped) = (part.start, part.len(), part.start - alias.start);
            Some(Alias {
                start,
                length,
                source: alias.source + skipped,
                file_offset: alias.file_offset + skipped,
                ..alias
            })
        };
        pages::aliases(&self.block)
            .ok_or(Errno::IO)?
            .into_iter()
            .filter_map(clip)
            .try_for_each(pages::make_anonymous)
    }

    fn restore(&self) -> Result<()> {
        let status = Status::read();
        if status.has_pinned_pages() {
            return Err(Errno::BUSY);
        } else if status.is_alone() {
            return self.make_anonymous(&(0..usize::MAX));
        }
        let (file, aliases) =
            (self.block.file().or_errno()?, pages::aliases(&self.block).ok_or(Errno::IO)?);
        if !aliases.is_empty() {
            // What lies under the private pages must stay zero, as it would under anonymous ones.
            self.block.abandon();
            aliases.into_iter().try_for_each(|alias| pages::make_private(alias, &file))?;
            let start = self.block.address() as usize;
            pages::discard(start..start + self.block.len());
        }
        Ok(())
    }
}
