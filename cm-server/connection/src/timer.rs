//! When to send again, when to give up and when to forget.

use std::time::Duration;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Alternate, Connection, Event, Outcome, State};

/// Time since a fixed moment that is the same for every process: the monotonic clock.
pub type Instant = Duration;

pub const MAX_RETRIES: u8 = 15;
/// Timeouts are exponents: 4.096 µs × 2^n. Linux waits 4.3 s for every answer. This fabric is
/// quicker, so the first retry comes after 0.27 s, and every third doubles the wait.
const FIRST_TIMEOUT: u8 = 16;
const RETRIES_PER_DOUBLING: u8 = 3;
/// What a request tells the peer about both ends' patience.
pub(crate) const RESPONSE_TIMEOUT: u8 = 20;
const LONGEST_SERVICE_TIMEOUT: u8 = 24;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Timer {
    /// In nanoseconds; zero when stopped.
    deadline: u64,
    retries: u8,
    /// The peer has said that its consumer may take this long.
    service_timeout: u8,
    padding: [u8; 6],
}

impl Timer {
    pub fn stop(&mut self) {
        self.deadline = 0;
    }

    pub fn wait(&mut self, now: Instant, exponent: u8) {
        self.deadline = (now + softib_wire::timeout(exponent)).as_nanos() as u64;
    }

    pub fn await_answer(&mut self, now: Instant) {
        (self.retries, self.service_timeout) = (0, 0);
        self.wait_to_retry(now);
    }

    pub fn be_patient(&mut self, now: Instant, service_timeout: u8) {
        self.service_timeout = service_timeout;
        self.wait_to_retry(now);
    }

    /// Waits long enough for several retries of a peer that was told `service_timeout`.
    pub fn outwait_retries(&mut self, now: Instant, service_timeout: u8) {
        self.wait(now, (service_timeout + 3).max(RESPONSE_TIMEOUT + 1));
    }

    fn wait_to_retry(&mut self, now: Instant) {
        let backed_off = FIRST_TIMEOUT + self.retries / RETRIES_PER_DOUBLING;
        self.wait(now, backed_off.max(self.service_timeout));
    }

    fn retry(&mut self, now: Instant) -> bool {
        let allowed = self.retries < MAX_RETRIES;
        if allowed {
            self.retries += 1;
            self.wait_to_retry(now);
        }
        allowed
    }
}

impl Connection {
    pub fn deadline(&self) -> Option<Instant> {
        (self.timer.deadline != 0).then(|| Duration::from_nanos(self.timer.deadline))
    }

    /// The patience to ask for grows with each repeat, so that a lost answer costs no more time
    /// than the consumer took to give it.
    pub(crate) fn service_timeout(&self) -> u8 {
        FIRST_TIMEOUT.saturating_add(self.receipts_sent).min(LONGEST_SERVICE_TIMEOUT)
    }

    pub fn handle_timeout(&mut self, now: Instant) -> Outcome {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Outcome::default();
        }
        let state = self.state();
        if !matches!(state, State::TimeWait | State::Answered) && self.timer.retry(now) {
            return self.send_again();
        }
        self.enter(State::Closed);
        match state {
            State::Answered | State::ReplyWithdrawn => Outcome::default(),
            State::TimeWait => Outcome::event(Event::TimeWaitOver),
            State::DisconnectSent => {
                self.enter_time_wait(now);
                Outcome::event(Event::DisconnectUnanswered)
            }
            State::Established => {
                self.enter(State::Established);
                self.alternate = Alternate::None as u8;
                Outcome::event(Event::AlternatePathRefused)
            }
            _ => Outcome::event(Event::Unreachable),
        }
    }
}
