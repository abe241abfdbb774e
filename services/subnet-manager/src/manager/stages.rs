//! The order of the manager's work, and when it begins.
//!
//! A sweep runs from `Discover` to `HandOver`. A check, which only looks for changes that no trap
//! has told of, begins at `Check`.

use std::mem;
use std::time::Duration;

use softib_wire::mad::smp::ManagerState;

use super::jobs::Task;
use super::routes::Routing;
use super::{Manager, Postponed, Reply, Time, WINDOW};

/// Between the checks of a master on a switch, which hears of changes by traps.
const QUIET_INTERVAL: Duration = Duration::from_secs(10);
/// Between the checks of a manager that watches another, or its own adapter's link.
const WATCHFUL_INTERVAL: Duration = Duration::from_millis(250);
/// Between the checks of a master whose old writes may yet arrive.
const WARY_INTERVAL: Duration = Duration::from_secs(1);
/// After so many sweeps in a row with a lost SMP, the subnet is as ready as it will be.
const ATTEMPTS_BEFORE_READY: u32 = 5;

#[derive(Default)]
pub enum Stage {
    #[default]
    Idle,
    /// Walks the links and reads every node and port.
    Discover,
    /// Asks the other managers for their states.
    Elect,
    /// Gives out LIDs and arms the ports.
    Address,
    /// Writes the forwarding tables, one switch after another.
    Route(Routing),
    Activate,
    /// Asks the switches whether a link has changed.
    Check,
    /// Asks the other managers again.
    Review,
    HandOver,
    /// Does what a query needs before it can be answered.
    Serve,
}

pub struct Schedule {
    pub is_ready: bool,
    sweep_wanted: bool,
    next_check: Time,
    /// Queries get their turn before this, however often links change.
    rest_until: Time,
    began: Time,
    /// Whether an SMP of the present work has been lost or refused.
    has_failed: bool,
    failures_in_a_row: u32,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            is_ready: false,
            sweep_wanted: true,
            next_check: Time::ZERO,
            rest_until: Time::ZERO,
            began: Time::ZERO,
            has_failed: false,
            failures_in_a_row: 0,
        }
    }
}

impl Schedule {
    pub fn next(&self) -> Time {
        if self.sweep_wanted { self.rest_until } else { self.next_check.max(self.rest_until) }
    }

    pub fn sweep_soon(&mut self) {
        self.sweep_wanted = true;
    }

    pub fn check_soon(&mut self) {
        self.next_check = Time::ZERO;
    }

    pub fn note_failure(&mut self) {
        self.has_failed = true;
        self.sweep_soon();
    }

    fn finish(&mut self, now: Time, interval: Duration) {
        self.failures_in_a_row = if self.has_failed { self.failures_in_a_row + 1 } else { 0 };
        self.is_ready |= !self.has_failed || self.failures_in_a_row >= ATTEMPTS_BEFORE_READY;
        let backoff = Duration::from_millis(1 << self.failures_in_a_row.min(10));
        self.rest_until = now + backoff.max(now.saturating_sub(self.began) / 4);
        self.next_check = self.next_check.min(now + interval);
    }
}

impl Manager {
    pub(super) fn begin_what_is_due(&mut self, now: Time) {
        self.schedule.began = now;
        self.schedule.has_failed = false;
        self.schedule.next_check = Time::MAX;
        self.stage = match mem::take(&mut self.schedule.sweep_wanted) {
            true => self.begin_discovery(),
            false => self.begin_check(now),
        };
    }

    /// With no job planned: plans some, or moves on. Tells whether to look for a job again.
    pub(super) fn plan_more(&mut self, now: Time) -> bool {
        let stage = mem::take(&mut self.stage);
        let (stage, has_moved) = match stage {
            Stage::Route(mut routing) if routing.has_more() => {
                while self.planned.len() < WINDOW && self.plan_next_switch(&mut routing) {}
                (Stage::Route(routing), true)
            }
            Stage::Idle => (stage, false),
            _ if !self.in_flight.is_empty() => (stage, false),
            _ => (self.stage_after(stage, now), true),
        };
        self.stage = stage;
        has_moved
    }

    fn stage_after(&mut self, stage: Stage, now: Time) -> Stage {
        match stage {
            // Routes over half a subnet would cut off the other half for nothing.
            Stage::Discover if self.discovery_must_be_repeated() => self.rest(now),
            Stage::Discover => self.ask_rivals(Stage::Elect),
            Stage::Elect if self.elect() == ManagerState::MASTER => self.begin_addressing(),
            Stage::Address => self.begin_routing(),
            Stage::Route(_) => self.begin_activation(),
            Stage::Activate => self.begin_check(now),
            Stage::Check => self.ask_rivals(Stage::Review),
            Stage::Review => self.review_rivals(),
            Stage::Elect | Stage::HandOver => self.rest(now),
            // A steady stream of queries must not keep a sweep from ever beginning.
            Stage::Serve | Stage::Idle => {
                self.stage = self.release_reply();
                self.handle_timeout(now);
                mem::take(&mut self.stage)
            }
        }
    }

    fn discovery_must_be_repeated(&mut self) -> bool {
        let schedule = &self.schedule;
        let incomplete =
            schedule.has_failed && schedule.failures_in_a_row + 1 < ATTEMPTS_BEFORE_READY;
        self.is_surveyed = !incomplete && !self.model.nodes.is_empty();
        !self.is_surveyed
    }

    fn begin_check(&mut self, now: Time) -> Stage {
        for lid in mem::take(&mut self.changed_ports) {
            if let Some(&place) = self.model.ports_by_lid.get(&lid) {
                self.plan(place, Task::ReadDescription);
                self.plan(place, Task::CheckPort);
            }
        }
        if self.state == ManagerState::MASTER {
            self.plan(self.model.home, Task::CheckPort);
            for switch in self.model.switches.clone() {
                self.plan(switch, Task::CheckSwitch);
            }
            self.overwrite_stragglers(now);
        }
        Stage::Check
    }

    fn rest(&mut self, now: Time) -> Stage {
        let hears_traps = self.state == ManagerState::MASTER && self.model.home.port == 0;
        let is_unsettled = |state| state != ManagerState::STANDBY;
        let watchful =
            !hears_traps || self.rivals.iter().any(|(_, rival)| is_unsettled(rival.state));
        let interval = match (watchful, self.stragglers.may_arrive()) {
            (true, _) => WATCHFUL_INTERVAL,
            (false, true) => WARY_INTERVAL,
            (false, false) => QUIET_INTERVAL,
        };
        self.schedule.finish(now, interval);
        Stage::Idle
    }

    fn release_reply(&mut self) -> Stage {
        if let Some((address, postponed)) = self.postponed.take() {
            let message = match postponed {
                Postponed::Message(message) => message,
                Postponed::Fetch(fetch) => fetch.into_message(),
            };
            self.replies.push(Reply { address, message });
        }
        Stage::Idle
    }
}
