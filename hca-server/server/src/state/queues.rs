//! Completion queues and shared receive queues.

use softib_hca_protocol::CompletionQueueFlags;
use softib_hca_protocol::queues::{EventToken, Geometry, Placement};
use softib_ipc::store::Key;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Context;

/// A ring in a client's segment. All zero is no ring.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoredRing {
    pub placement: Placement,
    pub geometry: Geometry,
    reserved: u32,
}

impl StoredRing {
    pub fn new(placement: Placement, geometry: Geometry) -> Self {
        Self { placement, geometry, reserved: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct CompletionQueue {
    pub ring: StoredRing,
    pub context: Key<Context>,
    pub flags: CompletionQueueFlags,
    /// The number under which its channel was attached, or 0.
    pub channel: u32,
    pub token: EventToken,
    /// Moderation; zero in either turns it off.
    pub moderation_completions: u16,
    pub moderation_microseconds: u16,
    /// How many queue pairs hold its events back.
    pub holds: u32,
    /// Nonzero once its overrun has been reported.
    pub failed: u32,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
pub struct CompletionProgress {
    pub tail: u32,
    /// The tail after the last solicited or failed completion.
    pub solicited: u32,
    /// The slot of the queue pair that overran it, plus one; or 0.
    pub overrun_by: u32,
    reserved: [u32; 13],
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SharedQueue {
    pub ring: StoredRing,
    pub domain: u64,
    /// Its XRC domain, or 0.
    pub xrc_domain: u64,
    pub context: Key<Context>,
    /// Only in an XRC domain.
    pub completion_queue: Key<CompletionQueue>,
    /// An event is raised, and this becomes 0, when fewer receives are left.
    pub limit: u32,
    pub reserved: u32,
}
