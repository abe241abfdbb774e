//! Sleeping on a word of shared memory.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::io::Errno;
use rustix::thread::futex::{self, Flags};

use super::clock;

/// Why [`wait`] returned. None of them promises that the word has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wakeup {
    Woken,
    TimedOut,
    /// A signal handler ran.
    Interrupted,
}

/// Sleeps while `word` holds `expected`.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) -> Wakeup {
    match futex::wait(word, Flags::empty(), expected, timeout.map(clock::timespec).as_ref()) {
        Err(Errno::TIMEDOUT) => Wakeup::TimedOut,
        Err(Errno::INTR) => Wakeup::Interrupted,
        _ => Wakeup::Woken,
    }
}

/// Wakes one thread that sleeps on `word`, and tells whether there was one.
pub fn wake_one(word: &AtomicU32) -> bool {
    futex::wake(word, Flags::empty(), 1).is_ok_and(|woken| woken > 0)
}

/// Wakes every thread that sleeps on `word`.
pub fn wake_all(word: &AtomicU32) {
    // It fails only for a bad address, which a reference is not.
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}
