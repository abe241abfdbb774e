//! The verbs, by the kind of object that they are about.

mod addresses;
mod completion_queues;
mod contexts;
mod domains;
mod lending;
mod memory;
mod multicast;
mod pools;
mod queue_pair_creation;
mod queue_pairs;
mod regions;
mod segments;
mod shared_queues;
mod windows;

/// In place of a node: the context of the special queue pairs, which serve every adapter.
pub const ALL_ADAPTERS: u32 = u32::MAX;
