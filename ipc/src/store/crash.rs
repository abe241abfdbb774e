//! Dying on purpose, so that a test can try every crash point of a step.
//!
//! There is a point at each journalled write, at each commit, at each write that is undone and
//! at each publication.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::process::{Signal, getpid, kill_process};

/// The points left until death; zero means never.
static COUNTDOWN: AtomicU64 = AtomicU64::new(0);

/// Makes this process kill itself at its `nth` crash point from now. Zero disarms.
pub fn arm(nth: u64) {
    COUNTDOWN.store(nth, Relaxed);
}

/// A place at which an armed process may die.
#[inline]
pub fn point() {
    if COUNTDOWN.load(Relaxed) != 0 {
        count_down();
    }
}

#[cold]
fn count_down() {
    if COUNTDOWN.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
        let _ = kill_process(getpid(), Signal::KILL);
        // Only the first process of a PID namespace outlives its own SIGKILL.
        std::process::abort();
    }
}
