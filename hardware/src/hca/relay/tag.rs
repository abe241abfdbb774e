//! What the adapter knows a request by.

use crate::Id;

/// A request's queue, and its position in that queue's ring.
#[derive(Clone, Copy)]
pub struct Tag {
    pub queue: Id,
    pub is_receive: bool,
    pub position: u32,
}

impl Tag {
    /// How much of a position fits. No ring is that deep.
    pub const POSITIONS: u32 = u32::MAX >> 1;

    pub fn new(queue: Id, is_receive: bool, position: u32) -> Self {
        Self { queue, is_receive, position: position & Self::POSITIONS }
    }

    pub fn to_bits(self) -> u64 {
        u64::from(self.queue) << 32 | u64::from(self.position << 1 | u32::from(self.is_receive))
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { queue: (bits >> 32) as Id, is_receive: bits & 1 != 0, position: bits as u32 >> 1 }
    }
}
