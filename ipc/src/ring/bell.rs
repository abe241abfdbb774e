//! The wake-up protocol: a word that says whether anyone may be asleep.
//!
//! A sleeper arms the bell, looks for work once more, and only then sleeps. A waker publishes its
//! work, and makes the system call only if the bell was armed. The two fences ensure that at
//! least one of them sees the other. The upper bits count the rings, so that a second sleeper,
//! arming again, cannot hide a ring from the first.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::Atomic;

const ARMED: u32 = 1;

/// Announces sleep, and returns the value that the word keeps until the bell is rung.
pub(crate) fn arm<A: Atomic<u32>>(bell: &A) -> u32 {
    let armed = bell.fetch_or(ARMED, Relaxed) | ARMED;
    A::fence(SeqCst); // pairs with the fence in `ring`
    armed
}

/// Disarms the bell, and tells whether the caller must now wake the sleepers.
pub(crate) fn ring<A: Atomic<u32>>(bell: &A) -> bool {
    A::fence(SeqCst); // pairs with the fence in `arm`
    let word = bell.load(Relaxed);
    word & ARMED != 0 && bell.replace(word, word.wrapping_add(1), Release)
}
