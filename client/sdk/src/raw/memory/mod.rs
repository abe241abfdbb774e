//! The client's side of memory: its segments, and what it knows of its regions.

mod free_list;
pub(super) mod guarded;
mod heap;
mod keys;
mod regions;

pub use heap::Block;
pub(super) use heap::Heap;
pub(super) use regions::Regions;
