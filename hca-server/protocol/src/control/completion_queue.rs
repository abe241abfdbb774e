//! Completion queues, their channels and their scheduling groups.

use super::{CompletionChannelHandle, CompletionQueueHandle, SchedulingGroupHandle};
use crate::queues::{EventToken, Placement};

flags! {
    pub struct CompletionQueueFlags: u32 {
        /// A full queue loses completions instead of failing.
        const IGNORE_OVERRUN = 1 << 1;
        /// Completions carry the time.
        const TIMESTAMPS = 1 << 16;
    }
}

messages! {
    /// The reply carries the end of a pipe from which to read [`EventToken`]s.
    #[derive(Copy)]
    pub struct CreateCompletionChannel;

    #[derive(Copy)]
    pub struct CreateCompletionQueue {
        /// How many completions it must hold; the ring's size follows from this.
        pub entries: u32,
        pub ring: Placement,
        pub channel: Option<CompletionChannelHandle>,
        /// What the channel gives out for this queue.
        pub token: EventToken,
        pub vector: Vector,
        pub flags: CompletionQueueFlags,
        /// Comes back in its asynchronous events.
        pub user_data: u64,
    }

    /// Which completion vector serves a queue.
    #[derive(Copy)]
    pub enum Vector {
        Number(u32),
        /// Each of the group's vectors in turn.
        Group(SchedulingGroupHandle),
    }

    #[derive(Copy)]
    pub struct CompletionQueueAttributes {
        pub handle: CompletionQueueHandle,
        pub number: u32,
        pub entries: u32,
        pub vector: u32,
        pub moderation: Moderation,
    }

    /// Holds a notification back until enough completions or enough time have come.
    /// Zero in either field turns it off.
    #[derive(Copy, Default)]
    pub struct Moderation {
        pub completions: u16,
        pub microseconds: u16,
    }

    #[derive(Copy)]
    pub struct QueryCompletionQueue {
        pub queue: CompletionQueueHandle,
    }

    /// Moves the queue, with the completions that wait in it, to a new ring.
    /// The caller must not poll meanwhile; transfers may go on.
    #[derive(Copy)]
    pub struct ResizeCompletionQueue {
        pub queue: CompletionQueueHandle,
        pub entries: u32,
        pub ring: Placement,
    }

    #[derive(Copy)]
    pub struct ModifyCompletionQueue {
        pub queue: CompletionQueueHandle,
        pub moderation: Option<Moderation>,
        pub vector: Option<u32>,
    }

    /// Sets aside a run of vectors, over which the group's queues are spread.
    #[derive(Copy)]
    pub struct CreateSchedulingGroup {
        pub first_vector: u32,
        pub vectors: u32,
    }

    #[derive(Copy)]
    pub struct QueryVector {
        pub vector: u32,
    }

    #[derive(Copy)]
    pub struct VectorAttributes {
        /// How many of the caller's completion queues it serves.
        pub completion_queues: u32,
    }
}
