//! Dividing a store into its parts.

use super::{Array, Table, Value, in_bounds};
use crate::memory::{Plain, SharedMemory};

/// Each part starts on a cache line of its own.
const ALIGNMENT: usize = 64;

/// Hands out the parts of a store in order. The same calls find the same parts after a restart.
pub struct Layout {
    /// Absent while the layout is only being measured.
    memory: Option<SharedMemory>,
    size: usize,
}

impl Layout {
    pub(super) fn measure<T>(lay_out: impl Fn(&mut Self) -> T) -> usize {
        let mut layout = Self { memory: None, size: 0 };
        lay_out(&mut layout);
        layout.size
    }

    pub(super) fn over(memory: SharedMemory) -> Self {
        Self { memory: Some(memory), size: 0 }
    }

    /// Rows that come and go.
    pub fn table<T: Plain>(&mut self, capacity: u32) -> Table<T> {
        Table::new(self, capacity)
    }

    /// Elements that always exist.
    pub fn array<T: Plain>(&mut self, count: u32) -> Array<T> {
        Array::new(self.bytes(count as usize * size_of::<T>()), count)
    }

    pub fn value<T: Plain>(&mut self) -> Value<T> {
        Value::new(self.bytes(size_of::<T>()))
    }

    /// Bytes that no journal covers.
    pub fn bytes(&mut self, length: usize) -> SharedMemory {
        let offset = self.size;
        self.size = (offset + length).next_multiple_of(ALIGNMENT);
        match &self.memory {
            Some(memory) => in_bounds(memory.range(offset, length)),
            None => SharedMemory::empty(),
        }
    }
}
