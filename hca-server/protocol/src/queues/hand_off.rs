//! When and how a client's thread gives its processor to the engine that shares it.
//!
//! A hand-off costs two context switches, so a stream of posts should share one. But a program
//! may post and then spin on memory, and never call again. So the first post after the thread has
//! caught up is handed off at once, later ones wait for the next empty poll, and a thread whose
//! posts were left waiting loses that privilege for a while.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::Duration;

use softib_ipc::memory::{clock, futex};

use super::{Board, Desk};

/// A wait this long, in nanoseconds, means that somebody else had the processor.
const LONG_WAIT: u64 = 300_000;
/// How often to yield before concluding that yielding does not reach the engine.
const YIELDS: u32 = 3;
/// For how many hand-offs at most a thread sleeps in place of yielding, once yielding has failed.
const MOST_SLEEPING_HAND_OFFS: u32 = 1024;
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
const NAP: Duration = Duration::from_micros(20);
/// How many empty polls spin before one yields, when messages come from another processor.
const PATIENCE: u32 = 400;
/// The bounds of the number of posts that are handed off singly after a post was left waiting.
const PENALTIES: (u32, u32) = (64, 1 << 16);

/// What a thread has learnt of its program and its scheduler.
pub(super) struct Habits {
    /// Whether the thread has posted since it last emptied a completion queue.
    streaming: Cell<bool>,
    /// When the oldest post that has not been handed off was made, or 0.
    deferred_since: Cell<u64>,
    /// How many more posts are handed off singly, and how many the next penalty is.
    eager_posts: Cell<u32>,
    penalty: Cell<u32>,
    /// How many more hand-offs sleep in place of yielding.
    sleeping: Cell<u32>,
    /// What that becomes when yielding next fails. It grows with failures and fades with successes.
    distrust: Cell<u32>,
    /// Whether a yield lately gave a whole time slice to a stranger.
    crowded: Cell<bool>,
    /// Whether the thread is about to sleep on a completion channel.
    armed: Cell<bool>,
    empty_polls: Cell<u32>,
    patience: Cell<u32>,
}

thread_local! {
    static HABITS: Habits = const {
        Habits {
            streaming: Cell::new(false),
            deferred_since: Cell::new(0),
            eager_posts: Cell::new(0),
            penalty: Cell::new(PENALTIES.0),
            sleeping: Cell::new(0),
            distrust: Cell::new(0),
            crowded: Cell::new(false),
            armed: Cell::new(false),
            empty_polls: Cell::new(0),
            patience: Cell::new(0),
        }
    };
}

impl Habits {
    #[inline]
    pub fn with(act: impl FnOnce(&Self)) {
        HABITS.with(act);
    }

    /// `was_served` tells that the engines had taken all of the context's earlier work.
    #[inline]
    pub fn posted(&self, board: &Board, client: u32, was_served: bool) {
        if was_served || self.deferred_since.get() == 0 {
            self.announce(board.local_desk().1, client);
        }
    }

    fn announce(&self, desk: &Desk, client: u32) {
        desk.clients.insert(client);
        let since = self.deferred_since.take();
        if since != 0 && clock::now() - since > LONG_WAIT {
            self.eager_posts.set(self.penalty.get());
            self.penalty.set((self.penalty.get() * 4).min(PENALTIES.1));
        }
        if !self.streaming.replace(true) || count_down(&self.eager_posts) {
            self.hand_off(desk);
        } else {
            self.deferred_since.set(clock::now());
            desk.wake();
        }
    }

    #[inline]
    pub fn polled(&self, board: &Board, drained: bool, fed_by: Option<u8>) {
        self.empty_polls.set(0);
        if drained {
            self.streaming.set(false);
        }
        if let Some(desk) = fed_by {
            // A sender on this very processor gets nowhere while this thread spins.
            self.patience.set(if desk == board.local_desk().0 { 0 } else { PATIENCE });
        }
    }

    /// An engine on another processor has the thread's work, so its completions come from there.
    #[inline]
    pub fn watched(&self) {
        self.patience.set(PATIENCE);
    }

    pub fn armed(&self) {
        self.armed.set(true);
    }

    /// `unserved` tells that the context has work which no engine has taken.
    #[inline]
    pub fn idle(&self, board: &Board, client: u32, unserved: bool) {
        let desk = board.local_desk().1;
        if self.deferred_since.take() != 0 {
            self.penalty.set(self.penalty.get().saturating_sub(1).max(PENALTIES.0));
        }
        if unserved {
            desk.clients.insert(client);
        }
        if desk.has_work() {
            self.hand_off(desk);
        } else if self.empty_polls.get() < self.patience.get() {
            self.empty_polls.set(self.empty_polls.get() + 1);
            std::hint::spin_loop();
        } else if !self.armed.take() {
            self.give_way();
        }
    }

    /// Lets whoever else wants this processor have it.
    fn give_way(&self) {
        if self.crowded.get() && count_down(&self.sleeping) {
            thread::sleep(NAP);
        } else {
            self.yield_once();
        }
    }

    fn hand_off(&self, desk: &Desk) {
        if !count_down(&self.sleeping) {
            desk.wake();
            for _ in 0..YIELDS {
                if desk.has_work() {
                    self.yield_once();
                }
                if desk.clients.is_empty() {
                    return self.distrust.set(self.distrust.get().saturating_sub(1) * 15 / 16);
                }
            }
            // Yielding reaches only threads of the same scheduling group.
            self.yielding_failed();
        }
        desk.sleep_soon.store(1, Relaxed);
        desk.awaited.store(1, SeqCst);
        desk.wake();
        if desk.has_work() {
            futex::wait(&desk.awaited, 1, Some(LONGEST_SLEEP));
        }
    }

    fn yield_once(&self) {
        let before = clock::now();
        thread::yield_now();
        self.crowded.set(clock::now() - before > LONG_WAIT);
        if self.crowded.get() {
            self.yielding_failed();
        }
    }

    #[cold]
    fn yielding_failed(&self) {
        self.sleeping.set(self.distrust.get());
        self.distrust.set((4 * self.distrust.get() + 16).min(MOST_SLEEPING_HAND_OFFS));
    }
}

/// Takes one from a counter, and tells whether there was one to take.
#[inline]
fn count_down(counter: &Cell<u32>) -> bool {
    counter.replace(counter.get().saturating_sub(1)) > 0
}
