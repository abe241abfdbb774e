//! How a client gets an engine to work for it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use softib_ipc::memory::{MemoryError, SharedMemory, View};
use softib_ipc::shared_struct;

use super::hand_off::Habits;
use super::ring::Line;
use super::{Board, Pending, SLOTS};

shared_struct! {
    /// A context's own, sparse memory for its doorbells, in one of its segments.
    #[repr(align(64))]
    pub struct DoorbellPage {
        /// The slots of the queue pairs that want an engine's attention.
        pub slots: Pending,
        /// Nonzero while an engine spins on `slots`, so that nobody has to be told.
        pub is_watched: Line,
        /// For the client alone: how far each send ring's entries are free again.
        released: [AtomicU32; SLOTS],
    }
}

/// One context's doorbell.
#[derive(Debug)]
pub struct Doorbell {
    page: View<DoorbellPage>,
    board: View<Board>,
    client: u32,
}

impl Doorbell {
    /// The size of the zeroed memory that a doorbell needs.
    pub const BYTES: usize = size_of::<DoorbellPage>();

    /// `board` and the context's number, `client`, come from the server.
    pub fn new(
        page: &SharedMemory,
        board: &SharedMemory,
        client: u32,
    ) -> Result<Self, MemoryError> {
        Ok(Self { page: page.owned_view(0)?, board: board.owned_view(0)?, client })
    }

    /// Has an engine look at a queue pair. The thread may give up its processor for that.
    #[inline]
    pub fn ring(&self, slot: u32) {
        let was_served = self.page.slots.insert(slot);
        if self.is_watched() {
            return self.watched();
        }
        Habits::with(|habits| habits.posted(&self.board, self.client, was_served));
    }

    /// Says that a poll found nothing. The thread may give up its processor.
    #[inline]
    pub fn idle(&self) {
        let unserved = !self.is_watched() && !self.page.slots.is_empty();
        Habits::with(|habits| habits.idle(&self.board, self.client, unserved));
    }

    /// Pairs with the engine's fence between ceasing to watch and its last look.
    #[inline]
    fn is_watched(&self) -> bool {
        self.page.is_watched.word.load(SeqCst) != 0
    }

    /// Waits until the engines have acted on every ring of this bell. Others may keep an engine busy
    /// for ever, so once the bell has been heard, it waits only a second.
    pub fn settle(&self) {
        let after = |seconds| Instant::now() + Duration::from_secs(seconds);
        let wait_while = |deadline: Instant, is_pending: &dyn Fn() -> bool| {
            while is_pending() && Instant::now() < deadline {
                self.idle();
                thread::sleep(Duration::from_micros(50));
            }
        };
        wait_while(after(10), &|| !self.page.slots.is_empty());
        let deadline = after(1);
        for desk in &self.board.desks {
            wait_while(deadline, &|| desk.busy.load(Acquire) != 0);
        }
    }

    #[inline]
    pub(super) fn polled(&self, drained: bool, fed_by: Option<u8>) {
        Habits::with(|habits| habits.polled(&self.board, drained, fed_by));
    }

    #[inline]
    pub(super) fn watched(&self) {
        Habits::with(Habits::watched);
    }

    pub(super) fn armed(&self) {
        Habits::with(Habits::armed);
    }

    /// Pairs with [`released`](Self::released).
    #[inline]
    pub(super) fn release(&self, slot: u32, position: u32) {
        self.page.released[slot as usize % SLOTS].store(position, Release);
    }

    #[inline]
    pub(super) fn released(&self, slot: u32) -> u32 {
        self.page.released[slot as usize % SLOTS].load(Acquire)
    }
}
