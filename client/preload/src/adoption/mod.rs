//! Page adoption: with `SOFTIB_ADOPT_PAGES=1`, a region's pages move onto a segment while it is
//! registered, so that the server reaches them with one copy and no system call.
//!
//! It is an option because a write that races with the move can be lost. Pages therefore move only
//! if they belong to the region entirely, and only while no other region covers them.

mod maps;
mod pages;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{LazyLock, MutexGuard, Once};

use pages::PrivateCopy;
use rustc_hash::FxHashMap;
use rustix::param::page_size;
use softib_sdk::protocol::queues::{Access, Placement};
use softib_sdk::protocol::{Memory, RegionAttributes, RegionHandle};
use softib_sdk::raw::{Block, Context};

use crate::process::Process;
use crate::{Result, lock};

/// Each adoption can cost two entries of the process's memory map, which Linux limits.
const MOST_ADOPTIONS: usize = 4096;

static IS_ON: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("SOFTIB_ADOPT_PAGES").is_some_and(|it| it == "1"));

/// A process's adopted pages, and the regions of all its contexts.
#[derive(Default)]
pub struct Adoptions {
    adopted: Vec<Adoption>,
    regions: Vec<(Context, FxHashMap<RegionHandle, Range<usize>>)>,
}

struct Adoption {
    range: Range<usize>,
    block: Block,
    context: Context,
}

/// Calls `register` with the best description of the memory, and notes the region that it makes or
/// changes.
pub fn register(
    context: &Context,
    (address, length): (u64, u64),
    access: Access,
    register: impl FnOnce(Memory) -> Result<RegionAttributes>,
) -> Result<RegionAttributes> {
    let Some(mut adoptions) = adoptions() else {
        return register(Memory::Range { address, length });
    };
    let range = address as usize..address.saturating_add(length) as usize;
    let placement =
        if access.contains(Access::ON_DEMAND) { None } else { adoptions.place(context, &range) };
    let region = register(match placement {
        Some(placement) => Memory::Segment { address, length, placement },
        None => Memory::Range { address, length },
    });
    let uncovered = match &region {
        Ok(region) => adoptions.regions_of(context).insert(region.handle, range),
        Err(_) => Some(range),
    };
    uncovered.inspect(|range| adoptions.restore_unused(range));
    region
}

pub fn deregistered(context: &Context, region: RegionHandle) {
    if let Some(mut adoptions) = adoptions()
        && let Some(range) = adoptions.regions_of(context).remove(&region)
    {
        adoptions.restore_unused(&range);
    }
}

pub fn closed(context: &Context) {
    if let Some(mut adoptions) = adoptions() {
        adoptions.regions.retain(|(owner, _)| !owner.is(context));
        adoptions.restore_unused(&(0..usize::MAX));
    }
}

fn adoptions() -> Option<MutexGuard<'static, Adoptions>> {
    IS_ON.then(|| lock(&Process::current().adoptions))
}

fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Adoptions {
    fn regions_of(&mut self, context: &Context) -> &mut FxHashMap<RegionHandle, Range<usize>> {
        let index =
            self.regions.iter().position(|(owner, _)| owner.is(context)).unwrap_or_else(|| {
                self.regions.push((context.clone(), FxHashMap::default()));
                self.regions.len() - 1
            });
        &mut self.regions[index].1
    }

    fn is_registered(&self, range: &Range<usize>) -> bool {
        self.regions
            .iter()
            .flat_map(|(_, regions)| regions.values())
            .any(|region| overlap(region, range))
    }

    /// Where `range` lies in a segment of `context`, after adopting it if that is possible.
    fn place(&mut self, context: &Context, range: &Range<usize>) -> Option<Placement> {
        if let Some(adoption) = self.adopted.iter().find(|adoption| overlap(&adoption.range, range))
        {
            return adoption.place(context, range);
        }
        let is_whole_pages =
            !range.is_empty() && (range.start | range.end).is_multiple_of(page_size());
        if !is_whole_pages || self.adopted.len() >= MOST_ADOPTIONS || self.is_registered(range) {
            return None;
        }
        static WATCH_FORKS: Once = Once::new();
        WATCH_FORKS.call_once(|| {
            crate::hooks::at_fork(before_fork, after_fork_in_parent, after_fork_in_child)
        });
        let block = pages::share(context, range)?;
        let placement = block.placement();
        self.adopted.push(Adoption { range: range.clone(), block, context: context.clone() });
        Some(placement)
    }

    /// Gives the program private pages again where, within `range`, no region is left.
    fn restore_unused(&mut self, range: &Range<usize>) {
        let mut adopted = std::mem::take(&mut self.adopted);
        adopted.retain(|adoption| {
            !overlap(&adoption.range, range)
                || self.is_registered(&adoption.range)
                || !adoption.restore()
        });
        self.adopted = adopted;
    }
}

impl Adoption {
    /// `None` unless the program still has these very pages at `range`.
    fn place(&self, context: &Context, range: &Range<usize>) -> Option<Placement> {
        let offset = range.start.checked_sub(self.range.start)?;
        let Placement { segment, offset: start, .. } = self.block.placement();
        (self.context.is(context) && pages::is_mapped_at(&self.block, offset, range))
            .then(|| Placement::new(segment, start + offset as u64))
    }

    /// If this fails, the block has to stay: freeing it would wipe the program's data.
    fn restore(&self) -> bool {
        pages::private_copies(&self.block)
            .is_some_and(|copies| copies.into_iter().all(|copy| copy.put_in_place().is_ok()))
    }
}

thread_local! {
    /// Shared pages would stay shared with a child, so it gets copies made just before the fork.
    static FOR_THE_CHILD: RefCell<Option<(MutexGuard<'static, Adoptions>, Vec<PrivateCopy>)>> =
        const { RefCell::new(None) };
}

extern "C" fn before_fork() {
    FOR_THE_CHILD.set(Process::existing().map(|process| {
        let adoptions = lock(&process.adoptions);
        let copies =
            adoptions.adopted.iter().filter_map(|adoption| pages::private_copies(&adoption.block));
        let copies = copies.flatten().collect();
        (adoptions, copies)
    }));
}

extern "C" fn after_fork_in_parent() {
    FOR_THE_CHILD.take();
}

extern "C" fn after_fork_in_child() {
    FOR_THE_CHILD
        .take()
        .into_iter()
        .flat_map(|(_, copies)| copies)
        .for_each(|copy| _ = copy.put_in_place());
}
