//! A ring's layout in shared memory.

use std::sync::atomic::AtomicU64;

use super::{Ring, RingMemory};
use crate::memory::{MemoryError, SharedMemory, View};

const MIN_SIZE: usize = 1 << 10;
const MAX_SIZE: usize = 1 << 30;

crate::shared_struct! {
    #[repr(align(64))]
    struct Cursor {
        position: AtomicU64,
    }

    struct Cursors {
        head: Cursor,
        tail: Cursor,
    }
}

pub(crate) struct SharedRing {
    cursors: View<Cursors>,
    frames: SharedMemory,
}

impl SharedRing {
    /// The bytes that a ring takes if it must hold at least `size` bytes of frames.
    pub fn footprint(size: usize) -> usize {
        size_of::<Cursors>() + size.clamp(MIN_SIZE, MAX_SIZE).next_power_of_two()
    }

    /// The ring whose footprint is the `length` bytes at `offset`.
    pub fn at(memory: &SharedMemory, offset: usize, length: usize) -> Result<Ring, MemoryError> {
        let size = length.saturating_sub(size_of::<Cursors>());
        if Self::footprint(size) != length {
            return Err(MemoryError::Size { size: length as u64, max: Self::footprint(size) });
        }
        let frames = memory.range(offset + size_of::<Cursors>(), size)?;
        Ok(Ring(Self { cursors: memory.owned_view(offset)?, frames }))
    }
}

impl RingMemory for SharedRing {
    type Cursor = AtomicU64;

    #[inline]
    fn head(&self) -> &AtomicU64 {
        &self.cursors.head.position
    }

    #[inline]
    fn tail(&self) -> &AtomicU64 {
        &self.cursors.tail.position
    }

    #[inline]
    fn size(&self) -> u64 {
        self.frames.len() as u64
    }

    #[inline]
    fn read(&self, offset: usize, bytes: &mut [u8]) {
        self.frames.read_bytes(offset, bytes).expect("the ring splits copies where it wraps");
    }

    #[inline]
    fn write(&self, offset: usize, bytes: &[u8]) {
        self.frames.write_bytes(offset, bytes).expect("the ring splits copies where it wraps");
    }
}
