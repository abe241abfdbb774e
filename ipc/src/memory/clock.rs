//! Time that means the same in every process, and so can be stored.

use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_gettime};

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// Nanoseconds on the system's monotonic clock.
#[inline]
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * NANOSECONDS_PER_SECOND + time.tv_nsec as u64
}

/// What [`now`] will return after `delay`.
pub fn after(delay: Duration) -> u64 {
    now().saturating_add(u64::try_from(delay.as_nanos()).unwrap_or(u64::MAX))
}

/// The time left until `deadline`; zero once it has passed.
pub fn until(deadline: u64) -> Duration {
    Duration::from_nanos(deadline.saturating_sub(now()))
}

pub(crate) fn timespec(duration: Duration) -> Timespec {
    let seconds = duration.as_secs().min(i32::MAX as u64);
    Timespec { tv_sec: seconds as _, tv_nsec: duration.subsec_nanos() as _ }
}
