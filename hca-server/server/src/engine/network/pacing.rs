//! How fast a connection sends on a real network, which has no flow control of its own.
//!
//! The window grows while packets are acknowledged and halves on a loss. A lost retransmission or
//! a lost last packet would cost the queue pair's whole timeout, which programs set for failures
//! and not for loss; so after a few round trips of silence the packets go again, at no cost in
//! retries.

/// The bounds of the window, and what it grows by for each window acknowledged.
const WINDOW_BYTES: (u32, u32) = (48 << 10, 1 << 20);
const GROWTH_BYTES: u32 = 16 << 10;
/// How many acknowledgements a window asks for. The least stride holds a packet of any MTU.
const STRIDES: u32 = 4;
/// The shortest silence, in nanoseconds, after which packets are repeated.
const SHORTEST_SILENCE: u64 = 200_000;

pub struct Pacing {
    window: u32,
    round_trip: u64,
    /// When the present silence began, or 0 while nothing is awaited; and the repeats within it.
    silent_since: u64,
    repeats: u32,
}

impl Default for Pacing {
    fn default() -> Self {
        Self { window: 128 << 10, round_trip: 1_000_000, silent_since: 0, repeats: 0 }
    }
}

impl Pacing {
    #[inline]
    pub fn window_bytes(&self) -> u32 {
        self.window
    }

    /// The most that is sent without asking for an acknowledgement.
    #[inline]
    pub fn stride_bytes(&self) -> u32 {
        self.window / STRIDES
    }

    /// Packets are under way. Returns when to repeat them.
    #[inline]
    pub fn awaiting(&mut self, now: u64) -> u64 {
        if self.silent_since == 0 {
            self.silent_since = now;
        }
        self.silent_since + ((4 * self.round_trip).max(SHORTEST_SILENCE) << self.repeats.min(16))
    }

    #[inline]
    pub fn acknowledged(&mut self, bytes: u32, now: u64) {
        let growth = u64::from(bytes) * u64::from(GROWTH_BYTES) / u64::from(self.window);
        self.window = (u64::from(self.window) + growth).min(WINDOW_BYTES.1.into()) as u32;
        // After a repeat the sample is too long, which errs on the side of patience.
        if self.silent_since != 0 {
            self.round_trip = (7 * self.round_trip
                + now
                    .saturating_sub(self.silent_since)
                    .min(4 * self.round_trip + SHORTEST_SILENCE))
                / 8;
        }
        (self.silent_since, self.repeats) = (0, 0);
    }

    pub fn lost(&mut self) {
        self.window = (self.window / 2).max(WINDOW_BYTES.0);
    }

    /// Tells whether the silence has lasted long enough for a repeat.
    pub fn repeats_at(&mut self, now: u64) -> bool {
        let is_due = now >= self.awaiting(now);
        if is_due {
            self.repeats += 1;
            self.lost();
        }
        is_due
    }
}
