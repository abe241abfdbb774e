//! Who looks at the socket: the listening thread, or an engine.
//!
//! Waking a thread is most of a message's latency. An engine that has just sent is awake anyway,
//! and its client yields to it, so it looks for the answer itself and the listener stays away from
//! the socket. But a client may stop yielding. Then the listener takes the socket back, and keeps
//! it for longer each time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// After how many nanoseconds without a look an engine counts as kept from its processor.
const PATIENCE: u64 = 1_000_000;
/// The bounds of a ban, in nanoseconds.
const BANS: (u64, u64) = (2_000_000, 1_000_000_000);
/// A failure within so many nanoseconds of the end of a ban makes the next one longer.
const PROBATION: u64 = 3 * PATIENCE;

/// Keeps something from being tried for a while after it has failed.
#[derive(Default)]
pub struct Ban {
    until: AtomicU64,
    length: AtomicU64,
}

impl Ban {
    #[inline]
    pub fn holds(&self, now: u64) -> bool {
        now < self.until.load(Relaxed)
    }

    pub fn impose(&self, now: u64) {
        let is_relapse = now < self.until.load(Relaxed) + PROBATION;
        let length = if is_relapse { 4 * self.length.load(Relaxed) } else { 0 };
        self.length.store(length.clamp(BANS.0, BANS.1), Relaxed);
        self.until.store(now + self.length.load(Relaxed), Relaxed);
    }
}

#[derive(Default)]
pub struct Attendance {
    /// When an engine last looked, with its desk in place of the low byte; 0 if none is going to.
    last_look: AtomicU64,
    pub ban: Ban,
}

impl Attendance {
    /// The engine at `desk` would look. Tells whether it may. One that a client has just rung takes
    /// over from another, so that the work follows a client from processor to processor.
    #[inline]
    pub fn attend(&self, desk: u8, was_rung: bool, now: u64) -> bool {
        let last = self.last_look.load(Relaxed);
        let may = !self.ban.holds(now) && (last == 0 || last as u8 == desk || was_rung);
        if may {
            self.last_look.store(now & !0xff | u64::from(desk), Relaxed);
        }
        may
    }

    /// Tells whether the socket was this engine's, and the listener must be woken.
    pub fn leave(&self, desk: u8) -> bool {
        self.last_look.try_update(SeqCst, SeqCst, |last| (last as u8 == desk).then_some(0)).is_ok()
    }

    /// Until when the listener may leave the socket to the engines, if at all.
    pub fn covered_until(&self, now: u64) -> Option<u64> {
        match self.last_look.load(SeqCst) {
            0 => None,
            look if now < look + PATIENCE => Some(look + PATIENCE),
            _ => {
                self.ban.impose(now);
                self.last_look.store(0, SeqCst);
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1 << 40;

    #[test]
    fn the_listener_stays_away_only_while_an_engine_looks() {
        let attendance = Attendance::default();
        assert_eq!(attendance.covered_until(START), None);
        assert!(attendance.attend(0, false, START));
        assert_eq!(attendance.covered_until(START + 1), Some(START + PATIENCE));
        assert!(attendance.leave(0));
        assert_eq!(attendance.covered_until(START + 2), None);
        assert!(attendance.attend(0, false, START + 3));
    }

    #[test]
    fn only_an_engine_that_was_rung_takes_over_from_another() {
        let attendance = Attendance::default();
        assert!(attendance.attend(0, false, START));
        assert!(!attendance.attend(1, false, START));
        assert!(attendance.attend(1, true, START));
        assert!(!attendance.attend(0, false, START));
        assert!(!attendance.leave(0));
        assert!(attendance.covered_until(START).is_some());
    }

    #[test]
    fn an_engine_that_stops_looking_is_banned_for_longer_each_time() {
        let (attendance, mut now) = (Attendance::default(), START);
        let mut stall_and_wait = |milliseconds: u64| {
            assert!(attendance.attend(0, true, now));
            assert_eq!(attendance.covered_until(now + PATIENCE), None);
            now += PATIENCE + milliseconds * 1_000_000;
            assert!(!attendance.attend(0, true, now - 1));
        };
        [2, 8, 32, 128, 512, 1000, 1000].into_iter().for_each(&mut stall_and_wait);
        attendance.ban.impose(now + PROBATION);
        assert!(!attendance.ban.holds(now + PROBATION + BANS.0));
    }
}
