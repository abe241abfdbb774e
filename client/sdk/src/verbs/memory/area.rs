//! Memory that the adapter may change at any time.

use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

use softib_ipc::memory::SharedMemory;

use super::within;
use crate::raw::Block;
use crate::{Context, Result};

/// Memory that the HCA server maps too, so that a transfer is a single copy. Clones and parts
/// share it. A copy that overlaps a transfer may mix old and new bytes.
///
/// Like a slice, it panics when given a range beyond its end.
#[derive(Clone, Debug)]
pub struct Area {
    memory: SharedMemory,
    block: Arc<Block>,
}

impl Context {
    /// Zeroed memory, which costs nothing until it is touched.
    pub fn allocate(&self, bytes: usize) -> Result<Area> {
        let block = self.raw().allocate(bytes)?;
        Ok(Area { memory: SharedMemory::clone(&block), block: Arc::new(block) })
    }
}

impl Area {
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    pub fn is_empty(&self) -> bool {
        self.memory.is_empty()
    }

    /// The address of its first byte in this process.
    pub fn address(&self) -> u64 {
        self.memory.as_ptr().expose_provenance() as u64
    }

    #[track_caller]
    pub fn part(&self, range: impl RangeBounds<usize>) -> Self {
        let range = within(range, self.len());
        let memory = self.memory.range(range.start, range.len()).expect("the range was checked");
        Self { memory, block: self.block.clone() }
    }

    #[track_caller]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        checked(self.memory.read_bytes(offset, bytes));
        // Whoever polls a message's last byte then reads the rest.
        fence(Acquire);
    }

    #[track_caller]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        fence(Release);
        checked(self.memory.write_bytes(offset, bytes));
    }

    pub fn fill(&self, byte: u8) {
        self.memory.fill(byte);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len()];
        self.read(0, &mut bytes);
        bytes
    }

    /// The aligned word at `offset`, as peers' atomic operations see it. Theirs are atomic with
    /// one another, but not with the processor's own read-modify-write instructions.
    #[track_caller]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        checked(self.memory.view(offset))
    }

    /// Keeps the memory from being used again, because the server may still touch it.
    pub(super) fn abandon(&self) {
        self.block.abandon();
    }
}

#[track_caller]
fn checked<T>(outcome: Result<T, impl std::fmt::Display>) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
