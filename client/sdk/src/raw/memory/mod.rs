//! The client's side of memory: its segments, and what it knows of its regions.

mod free_list;
mod heap;
mod keys;
mod regions;

pub use heap::Block;
pub(super) use heap::Heap;
pub(super) use regions::Regions;
