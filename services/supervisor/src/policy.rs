//! When to replace a server, and when to give up on it. No I/O and no clock.

use std::time::Duration;

use crate::processes::Stat;

/// How often a [`Watchdog`] is shown its server.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(500);

const MOST_CHECKS_STOPPED: u32 = 4;
const MOST_CHECKS_BLOCKED: u32 = 60;
const MOST_CPU_TIME_IN_ONE_TURN: Duration = Duration::from_secs(30);

const MOST_CRASHES: u32 = 5;
const MOST_KILLS_BEFORE_READY: u32 = 1000;
/// A process that lives this long wipes the record of those before it.
const HEALTHY_AGE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Stall {
    #[error("was stopped by a signal")]
    Stopped,
    #[error("was blocked and did not answer")]
    Blocked,
    #[error("was busy and did not answer")]
    Spinning,
}

/// Tells a stalled server from a slow one. Time spent waiting for a core, for the disk or for a
/// debugger never counts, so neither a loaded machine nor a breakpoint gets a server killed.
#[derive(Default)]
pub(crate) struct Watchdog {
    turns: Option<u64>,
    /// Whether the process has shown that it has a loop whose turns are counted.
    has_turned: bool,
    cpu_time_at_last_turn: Duration,
    checks_stopped: u32,
    checks_blocked: u32,
}

impl Watchdog {
    /// `turns` counts the rounds of the server's loop, which is nudged after each check.
    pub(crate) fn check(&mut self, turns: u64, thread: Stat) -> Option<Stall> {
        self.checks_stopped = if thread.state == 'T' { self.checks_stopped + 1 } else { 0 };
        let earlier = self.turns.replace(turns);
        if earlier != Some(turns) {
            self.has_turned |= earlier.is_some();
            self.cpu_time_at_last_turn = thread.cpu_time;
            self.checks_blocked = 0;
        } else if thread.state == 'S' && self.has_turned {
            self.checks_blocked += 1;
        }
        let busy_for = thread.cpu_time.saturating_sub(self.cpu_time_at_last_turn);
        if self.checks_stopped >= MOST_CHECKS_STOPPED {
            Some(Stall::Stopped)
        } else if self.checks_blocked >= MOST_CHECKS_BLOCKED {
            Some(Stall::Blocked)
        } else if self.has_turned && busy_for >= MOST_CPU_TIME_IN_ONE_TURN {
            Some(Stall::Spinning)
        } else {
            None
        }
    }
}

/// How a server's process ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Death {
    /// It ended by a fault of its own, and not because somebody killed it.
    pub(crate) crashed: bool,
    pub(crate) was_ready: bool,
    pub(crate) age: Duration,
}

/// A service's recent deaths. Being killed is no fault of a server's, so it counts only when it
/// never lets the server get ready, as a lack of memory might.
#[derive(Default)]
pub(crate) struct Deaths {
    crashes: u32,
    kills_before_ready: u32,
}

impl Deaths {
    /// Says whether to start the service again.
    pub(crate) fn allow_restart_after(&mut self, death: Death) -> bool {
        if death.was_ready && death.age >= HEALTHY_AGE {
            self.crashes = 0;
        }
        self.crashes += u32::from(death.crashed);
        self.kills_before_ready = if death.was_ready { 0 } else { self.kills_before_ready + 1 };
        self.crashes < MOST_CRASHES && self.kills_before_ready < MOST_KILLS_BEFORE_READY
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on a server that turned once and then stays in `state`.
    fn verdict(state: char, cpu_time_per_check: Duration) -> Option<Stall> {
        let mut watchdog = Watchdog::default();
        (0..10_000).find_map(|check| {
            let thread =
                Stat { state, parent: 1, cpu_time: cpu_time_per_check * check, is_loading: false };
            watchdog.check(check.min(1).into(), thread)
        })
    }

    #[test]
    fn each_kind_of_stall_is_found() {
        assert_eq!(verdict('T', Duration::ZERO), Some(Stall::Stopped));
        assert_eq!(verdict('S', Duration::ZERO), Some(Stall::Blocked));
        assert_eq!(verdict('R', CHECK_INTERVAL), Some(Stall::Spinning));
    }

    #[test]
    fn waiting_for_a_core_a_disk_or_a_debugger_is_no_stall() {
        for state in ['R', 'D', 't'] {
            assert_eq!(verdict(state, Duration::ZERO), None);
        }
    }

    #[test]
    fn a_busy_server_that_keeps_turning_is_left_alone() {
        let mut watchdog = Watchdog::default();
        for check in 0..10_000 {
            let thread =
                Stat { state: 'R', parent: 1, cpu_time: CHECK_INTERVAL * check, is_loading: false };
            assert_eq!(watchdog.check(check.into(), thread), None);
        }
    }

    fn restarts_allowed(death: Death) -> usize {
        let mut deaths = Deaths::default();
        (0..100_000).take_while(|_| deaths.allow_restart_after(death)).count()
    }

    #[test]
    fn only_a_run_of_crashes_or_of_failed_starts_ends_a_service() {
        let quick = Death { crashed: true, was_ready: true, age: Duration::ZERO };
        assert_eq!(restarts_allowed(quick), 4);
        assert_eq!(restarts_allowed(Death { age: HEALTHY_AGE, ..quick }), 100_000);
        assert_eq!(restarts_allowed(Death { crashed: false, ..quick }), 100_000);
        assert_eq!(restarts_allowed(Death { crashed: false, was_ready: false, ..quick }), 999);
    }
}
