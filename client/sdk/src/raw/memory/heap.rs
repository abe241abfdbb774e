//! The allocator of memory that the HCA server maps too.
//!
//! Segments are sparse, and each is as large as all before it, so a context needs few. Free memory
//! is always zero, and its whole pages are given back to the system.
#![allow(unsafe_code)]

use std::ops::{Deref, Range};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustix::mm::{Advice, madvise};
use rustix::param::page_size;
use rustix::process::{Pid, getpid};
use softib_hca_protocol::queues::{Geometry, Placement};
use softib_hca_protocol::{AddSegment, Refusal};
use softib_ipc::memory::SharedMemory;

use super::free_list::FreeList;
use crate::Result;
use crate::raw::{Connection, lock};

/// Blocks start and end on multiples of this, so no two share a cache line.
const GRAIN: usize = Geometry::ALIGNMENT;
const FIRST_SEGMENT_BYTES: usize = 4 << 20;
/// The most by which the heap grows beyond what is asked for.
const LARGEST_STEP_BYTES: usize = 1 << 30;
const LARGEST_BLOCK_BYTES: u64 = 1 << 40;

#[derive(Debug)]
pub struct Heap {
    owner: Pid,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    segments: Vec<Segment>,
    free: FreeList,
}

#[derive(Debug)]
struct Segment {
    memory: SharedMemory,
    number: u32,
    file: OwnedFd,
}

/// A part of a segment, zero at first. Dropping it frees it.
#[derive(Debug)]
pub struct Block {
    memory: SharedMemory,
    placement: Placement,
    heap: Arc<Heap>,
    abandoned: AtomicBool,
}

impl Heap {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { owner: getpid(), state: Mutex::default() })
    }

    /// A block for a ring, or for anything else that needs no page of its own.
    pub fn allocate(self: &Arc<Self>, connection: &Connection, bytes: usize) -> Result<Block> {
        self.allocate_aligned(connection, bytes, GRAIN)
    }

    /// A block that starts on a page, if it is as large as one.
    pub fn allocate_buffer(
        self: &Arc<Self>,
        connection: &Connection,
        bytes: usize,
    ) -> Result<Block> {
        let alignment = if bytes >= page_size() { page_size() } else { GRAIN };
        self.allocate_aligned(connection, bytes, alignment)
    }

    fn allocate_aligned(
        self: &Arc<Self>,
        connection: &Connection,
        bytes: usize,
        alignment: usize,
    ) -> Result<Block> {
        connection.check_process()?;
        Refusal::check_range("length", bytes as u64, 0..=LARGEST_BLOCK_BYTES)?;
        let mut state = lock(&self.state);
        let address = loop {
            match state.free.take(footprint(bytes), alignment) {
                Some(address) => break address,
                None => state.grow(connection, footprint(bytes) + alignment)?,
            }
        };
        let segment = state.segment_at(address).expect("free ranges lie in segments");
        let placement = segment.place(address);
        let memory = segment.memory.range(placement.offset as usize, bytes)?;
        Ok(Block { memory, placement, heap: self.clone(), abandoned: AtomicBool::new(false) })
    }

    /// Where a range of addresses lies, if all of it lies in one segment.
    pub fn locate(&self, address: u64, length: u64) -> Option<Placement> {
        let state = lock(&self.state);
        let segment = state.segment_at(address as usize)?;
        (length <= segment.span().end as u64 - address).then(|| segment.place(address as usize))
    }

    fn free(&self, range: Range<usize>) {
        // A forked child shares the pages with its parent, who still uses them.
        if getpid() != self.owner {
            return;
        }
        let state = &mut *lock(&self.state);
        let mut segments = state.segments.iter();
        if let Some(segment) = segments.find(|segment| segment.span().contains(&range.start)) {
            let free = state.free.give(range.clone(), &segment.span());
            segment.clear(range, free);
        }
    }
}

impl State {
    fn segment_at(&self, address: usize) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.span().contains(&address))
    }

    fn grow(&mut self, connection: &Connection, needed: usize) -> Result<()> {
        let held: usize = self.segments.iter().map(|segment| segment.memory.len()).sum();
        let step = held.clamp(FIRST_SEGMENT_BYTES, LARGEST_STEP_BYTES);
        let bytes = step.max(needed).next_multiple_of(page_size());
        let (memory, file) = SharedMemory::create("softib-segment", bytes)?;
        let (added, _) =
            connection.exchange(AddSegment { bytes: bytes as u64 }, &[file.as_fd()])?;
        let segment = Segment { memory, number: added.number, file };
        self.free.give(segment.span(), &segment.span());
        self.segments.push(segment);
        Ok(())
    }
}

impl Segment {
    fn span(&self) -> Range<usize> {
        let start = self.memory.as_ptr().addr();
        start..start + self.memory.len()
    }

    fn place(&self, address: usize) -> Placement {
        Placement::new(self.number, (address - self.span().start) as u64)
    }

    fn part(&self, addresses: Range<usize>) -> Option<SharedMemory> {
        let offset = addresses.start.checked_sub(self.span().start)?;
        self.memory.range(offset, addresses.len()).ok().filter(|part| !part.is_empty())
    }

    /// Zeroes `freed`, and releases those of its pages that lie wholly in `free`.
    fn clear(&self, freed: Range<usize>, free: Range<usize>) {
        let (up, down) = (|at: usize| at.next_multiple_of(page_size()), |at| at - at % page_size());
        let pages = up(free.start).max(down(freed.start))..down(free.end).min(up(freed.end));
        let released = self.part(pages.clone()).is_some_and(|pages| {
            // SAFETY: the pages are mapped and free, so nobody relies on their contents.
            unsafe { madvise(pages.as_ptr().cast(), pages.len(), Advice::LinuxRemove) }.is_ok()
        });
        let rest =
            if released { [freed.start..pages.start, pages.end..freed.end] } else { [freed, 0..0] };
        rest.into_iter().filter_map(|range| self.part(range)).for_each(|part| part.fill(0));
    }
}

fn footprint(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(GRAIN)
}

impl Block {
    /// The address of the first byte, as work requests and registrations name it.
    #[inline]
    pub fn address(&self) -> u64 {
        self.memory.as_ptr().expose_provenance() as u64
    }

    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// The segment's file, in which the block lies at its [`placement`](Self::placement).
    #[doc(hidden)]
    pub fn file(&self) -> Result<OwnedFd> {
        let state = lock(&self.heap.state);
        let segment = state.segment_at(self.address() as usize).expect("blocks lie in segments");
        Ok(segment.file.try_clone()?)
    }

    /// Keeps the block from ever being used again, because the server may still touch it.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }
}

impl Deref for Block {
    type Target = SharedMemory;

    #[inline]
    fn deref(&self) -> &SharedMemory {
        &self.memory
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if !*self.abandoned.get_mut() {
            let start = self.address() as usize;
            self.heap.free(start..start + footprint(self.memory.len()));
        }
    }
}
