//! Waiting for events without a thread of the adapter's own.
//!
//! A waiter first polls for a moment. Of those that then sleep, one *keeps watch* on the adapter's
//! descriptors and rings the bells of the others; when it leaves, another takes over. So a lone
//! waiter is woken directly by the adapter, and a dispatcher costs no descriptor.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use softib_ipc::memory::clock;

use super::Result;
use super::session::Session;
use crate::raw::lock;

/// How long a waiter for completions polls before it sleeps, in nanoseconds.
const POLLING: u64 = 200_000;

/// What the waiters of one dispatcher or notification object sleep on.
#[derive(Default)]
pub(super) struct Bell {
    rings: AtomicU32,
    followers: Condvar,
}

#[derive(Default)]
struct Roster {
    /// The bell of the thread that is in `poll`.
    watcher: Option<Arc<Bell>>,
    /// Whether a thread keeps watch, or is passing on what it saw.
    is_watched: bool,
    followers: Vec<Arc<Bell>>,
}

pub(super) struct Sleepers {
    roster: Mutex<Roster>,
    /// Counts the rings that were for everybody.
    general_rings: AtomicU32,
    /// Ends the watcher's `poll`.
    wake_up: OwnedFd,
}

/// Something that a thread can wait for.
pub(super) trait Awaited {
    type Found;

    fn bell(&self) -> &Arc<Bell>;
    /// Whether completions are among its events, which makes polling worth while.
    fn has_completions(&self) -> bool;
    /// Has the next completion ring the bell.
    fn arm(&self);
    fn look(&self) -> Result<Option<Self::Found>>;
}

impl Sleepers {
    pub fn new() -> rustix::io::Result<Self> {
        let wake_up = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { roster: Mutex::default(), general_rings: AtomicU32::new(0), wake_up })
    }

    pub fn ring(&self, bell: &Arc<Bell>) {
        bell.rings.fetch_add(1, SeqCst);
        let roster = lock(&self.roster);
        if roster.followers.iter().any(|it| Arc::ptr_eq(it, bell)) {
            bell.followers.notify_all();
        }
        if roster.watcher.as_ref().is_some_and(|it| Arc::ptr_eq(it, bell)) {
            self.wake_watcher();
        }
    }

    pub fn ring_all(&self) {
        self.general_rings.fetch_add(1, SeqCst);
        lock(&self.roster).followers.iter().for_each(|bell| bell.followers.notify_all());
        self.wake_watcher();
    }

    fn rings(&self, bell: &Bell) -> u32 {
        bell.rings.load(SeqCst).wrapping_add(self.general_rings.load(SeqCst))
    }

    fn wake_watcher(&self) {
        // It fails only if the count is so high that the watcher wakes anyway.
        let _ = rustix::io::write(&self.wake_up, &1u64.to_ne_bytes());
    }

    pub fn clear_wake_up(&self) {
        let _ = rustix::io::read(&self.wake_up, &mut [0; 8]);
    }
}

impl AsFd for Sleepers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake_up.as_fd()
    }
}

impl Session {
    /// `None` if `timeout` passes first.
    #[inline]
    pub fn wait_for<A: Awaited>(
        &self,
        awaited: &A,
        timeout: Option<Duration>,
    ) -> Result<Option<A::Found>> {
        if let found @ Some(_) = awaited.look()? {
            return Ok(found);
        }
        let deadline = timeout.map_or(u64::MAX, clock::after);
        if awaited.has_completions() {
            let mut polling_ends = None;
            loop {
                self.spare_queue.idle();
                if let found @ Some(_) = awaited.look()? {
                    return Ok(found);
                }
                let now = clock::now();
                if now >= *polling_ends.get_or_insert(deadline.min(now + POLLING)) {
                    break;
                }
            }
        }
        while clock::now() < deadline {
            let rings = self.sleepers.rings(awaited.bell());
            awaited.arm();
            if let found @ Some(_) = awaited.look()? {
                return Ok(found);
            }
            self.check_alive()?;
            self.sleep(awaited.bell(), rings, deadline);
            if let found @ Some(_) = awaited.look()? {
                return Ok(found);
            }
        }
        self.check_alive().map(|()| None)
    }

    /// Returns once the bell has rung more than `rings` times, or at the deadline.
    fn sleep(&self, bell: &Arc<Bell>, rings: u32, deadline: u64) {
        let mut roster = lock(&self.sleepers.roster);
        while self.sleepers.rings(bell) == rings && clock::now() < deadline {
            let timeout = (deadline != u64::MAX).then(|| clock::until(deadline));
            roster = match roster.is_watched {
                true => follow(roster, bell, timeout),
                false => self.keep_watch(roster, bell, timeout),
            };
        }
        if let Some(successor) = roster.followers.first().filter(|_| !roster.is_watched) {
            successor.followers.notify_all();
        }
    }

    fn keep_watch<'a>(
        &'a self,
        mut roster: MutexGuard<'a, Roster>,
        bell: &Arc<Bell>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, Roster> {
        (roster.watcher, roster.is_watched) = (Some(bell.clone()), true);
        drop(roster);
        let ready = self.poll(timeout);
        lock(&self.sleepers.roster).watcher = None;
        self.sort_ready(ready);
        let mut roster = lock(&self.sleepers.roster);
        roster.is_watched = false;
        roster
    }
}

fn follow<'a>(
    mut roster: MutexGuard<'a, Roster>,
    bell: &Arc<Bell>,
    timeout: Option<Duration>,
) -> MutexGuard<'a, Roster> {
    roster.followers.push(bell.clone());
    let woken = bell.followers.wait_timeout(roster, timeout.unwrap_or(Duration::MAX));
    let mut roster = woken.unwrap_or_else(PoisonError::into_inner).0;
    if let Some(place) = roster.followers.iter().position(|it| Arc::ptr_eq(it, bell)) {
        roster.followers.swap_remove(place);
    }
    roster
}
