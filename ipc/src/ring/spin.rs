//! Spinning briefly before a sleep, for as long as that pays.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::memory::clock;

/// About the time that a sleeping peer on another core needs to wake and answer.
const SPIN_NANOSECONDS: u64 = 20_000;

/// After failures in a row, up to two to this power of waits go without a spin.
const MAX_BACKOFF: u32 = 10;

/// A spin wins if the peer runs on another core, and only delays a peer that needs this one.
/// Each failure therefore doubles the number of waits that go straight to sleep.
#[derive(Default)]
pub(crate) struct Spinner {
    failures: AtomicU32,
    waits_to_skip: AtomicU32,
}

impl Spinner {
    /// Tells whether `is_done` came true during the spin, if there was one.
    pub fn spin(&self, mut is_done: impl FnMut() -> bool) -> bool {
        if let Some(left) = self.waits_to_skip.load(Relaxed).checked_sub(1) {
            self.waits_to_skip.store(left, Relaxed);
            return false;
        }
        let end = clock::now() + SPIN_NANOSECONDS;
        while clock::now() < end {
            if is_done() {
                self.failures.store(self.failures.load(Relaxed).saturating_sub(1), Relaxed);
                return true;
            }
            std::hint::spin_loop();
        }
        let failures = (self.failures.load(Relaxed) + 1).min(MAX_BACKOFF);
        self.failures.store(failures, Relaxed);
        self.waits_to_skip.store((1 << failures) - 1, Relaxed);
        false
    }
}
