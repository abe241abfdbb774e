//! The sending end: sequence numbers, acknowledgements, timers and retries.

use softib_wire::Psn;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Answer, Burst, Operation, Rejection, Target, not_ready_delay};

/// What the transport needs to know of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub packets: u32,
    /// It is a read or an atomic.
    pub fetches: bool,
    /// It waits for earlier reads and atomics.
    pub fenced: bool,
}

/// The send queue, by position.
pub trait Requests {
    fn shape(&mut self, position: u32) -> Shape;
    /// The request has been executed. Requests complete in order, each once.
    fn complete(&mut self, position: u32);
}

/// The queue pair's attributes, and the back end's sizes.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Nanoseconds to wait for an answer; `None` is for ever.
    pub timeout: Option<u64>,
    pub retries: u8,
    pub not_ready_retries: u8,
    /// How many reads and atomics may be outstanding.
    pub fetch_depth: u8,
    /// No run crosses a multiple of this many packets of its message. A power of two.
    pub slice: u32,
    /// No new run starts while this many packets are unacknowledged.
    pub window: u32,
}

impl Policy {
    /// The `not_ready_retries` that means "for ever".
    pub const ENDLESS: u8 = 7;
}

/// Packets of the current request that may go now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub psn: Psn,
    /// How many of the request's packets lie before these.
    pub offset: u32,
    pub packets: u32,
}

impl Run {
    /// The run's burst. `whole` has the length of the whole request, whatever its operation.
    #[inline]
    pub fn burst(self, operation: Operation, whole: Target, mtu: u32) -> Burst {
        let (Self { psn, packets, .. }, start) = (self, self.offset * mtu);
        let length = (whole.length - start).min(packets * mtu);
        let (first, last, target) = match operation {
            // Each run of a read is a read of its own.
            Operation::Read => (
                true,
                true,
                Target { address: whole.address.wrapping_add(start.into()), length, ..whole },
            ),
            _ => (start == 0, start + length == whole.length, whole),
        };
        Burst { operation, psn, packets, first, last, length, mtu, target }
    }
}

/// Why the oldest request has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    RetriesExceeded,
    NotReadyRetriesExceeded,
    Rejected(Rejection),
}

/// A request's position in the send queue, and the number of its first packet.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Mark {
    position: u32,
    psn: Psn,
}

impl Mark {
    #[inline]
    fn after(self, shape: Shape) -> Self {
        Self { position: self.position.wrapping_add(1), psn: self.psn.plus(shape.packets) }
    }
}

/// Goes back to the first unacknowledged packet whenever something is lost.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Requester {
    /// When the timer ends, or 0.
    deadline: u64,
    /// The oldest request that is not complete, and the one that is being sent.
    oldest: Mark,
    current: Mark,
    unacknowledged: Psn,
    next: Psn,
    /// The number after the highest that was ever sent.
    furthest: Psn,
    retries_used: u8,
    not_ready_retries_used: u8,
    fetches: u8,
    mode: u8,
}

/// Values of [`Requester::mode`].
const FLOWING: u8 = 0;
/// It has gone back, so further signs of the same loss are old news.
const REPEATING: u8 = 1;
/// It sends nothing until the deadline, since the responder was not ready.
const BACKING_OFF: u8 = 2;

impl Requester {
    /// A requester whose first request lies at `position`, and starts with `psn`.
    pub fn new(position: u32, psn: Psn) -> Self {
        let mark = Mark { position, psn };
        Self {
            oldest: mark,
            current: mark,
            unacknowledged: psn,
            next: psn,
            furthest: psn,
            ..Self::default()
        }
    }

    /// Forgets what is under way, and goes on from `position` with numbers that were never used.
    pub fn restart_at(&mut self, position: u32) {
        *self = Self::new(position, self.furthest);
    }

    #[inline]
    pub fn oldest(&self) -> u32 {
        self.oldest.position
    }

    /// The position of the request that [`next_run`](Self::next_run) is about.
    #[inline]
    pub fn current(&self) -> u32 {
        self.current.position
    }

    #[inline]
    pub fn unacknowledged(&self) -> Psn {
        self.unacknowledged
    }

    pub fn next_psn(&self) -> Psn {
        self.next
    }

    /// Whether no request has begun and is not yet complete.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.oldest.psn == self.furthest
    }

    /// Whether packets of the current request have been sent before.
    #[inline]
    pub fn current_has_begun(&self) -> bool {
        self.current.psn != self.furthest
    }

    /// How many packets have been sent and not acknowledged.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.next.since(self.unacknowledged)
    }

    /// How often the first unacknowledged packet has been sent again.
    pub fn retries_used(&self) -> u8 {
        self.retries_used
    }

    #[inline]
    pub fn is_backing_off(&self) -> bool {
        self.mode == BACKING_OFF
    }

    #[inline]
    pub fn deadline(&self) -> Option<u64> {
        (self.deadline != 0).then_some(self.deadline)
    }

    /// What may be sent of the current request, whose shape this is.
    #[inline]
    pub fn next_run(&self, shape: Shape, policy: &Policy) -> Option<Run> {
        let offset = self.next.since(self.current.psn);
        let blocked = self.is_backing_off()
            || self.in_flight() >= policy.window
            || shape.fetches && self.fetches >= policy.fetch_depth
            || shape.fenced && offset == 0 && self.fetches > 0;
        let packets =
            shape.packets.saturating_sub(offset).min(policy.slice - (offset & (policy.slice - 1)));
        (!blocked && packets > 0).then_some(Run { psn: self.next, offset, packets })
    }

    /// The run has gone out. It may be shorter than offered, unless it fetches.
    #[inline]
    pub fn sent(&mut self, shape: Shape, run: Run) {
        self.next = self.next.plus(run.packets);
        self.fetches += u8::from(shape.fetches);
        if self.furthest.since(self.unacknowledged) < self.in_flight() {
            self.furthest = self.next;
        }
        if run.offset + run.packets == shape.packets {
            self.current = self.current.after(shape);
        }
    }

    /// Passes over the oldest request, which sends nothing or has been given up.
    pub fn skip(&mut self) {
        self.restart_at(self.oldest.position.wrapping_add(1));
    }

    /// Passes over requests that have been sent and executed whole, while none was under way.
    #[inline]
    pub fn pass(&mut self, requests: u32, packets: u32) {
        *self = Self::new(self.oldest().wrapping_add(requests), self.furthest.plus(packets));
    }

    /// The request and the packet within it that a response at `psn` would be data for, if it is
    /// the one that comes next. Its data must be placed before [`handle_answer`](Self::handle_answer).
    pub fn expects_response(
        &mut self,
        psn: Psn,
        requests: &mut impl Requests,
    ) -> Option<(u32, u32)> {
        let next = self.is_outstanding(psn) && self.acknowledge_before(psn, requests);
        (next && requests.shape(self.oldest()).fetches)
            .then(|| (self.oldest(), psn.since(self.oldest.psn)))
    }

    /// `now` is asked only if a timer has to start.
    #[inline]
    pub fn handle_answer(
        &mut self,
        answer: Answer,
        policy: &Policy,
        requests: &mut impl Requests,
        now: impl FnOnce() -> u64,
    ) -> Result<(), Failure> {
        let (Answer::Acknowledge(psn)
        | Answer::Response { psn, .. }
        | Answer::OutOfSequence(psn)
        | Answer::NotReady { psn, .. }
        | Answer::Rejected { psn, .. }) = answer;
        if !self.is_outstanding(psn) {
            return Ok(());
        }
        let executed_before = if let Answer::Acknowledge(_) = answer { psn.plus(1) } else { psn };
        if !self.acknowledge_before(executed_before, requests) {
            return self.handle_loss(policy);
        }
        match answer {
            Answer::Acknowledge(_) => Ok(()),
            Answer::Response { packets, .. } => {
                self.handle_response(packets, policy, requests);
                Ok(())
            }
            Answer::OutOfSequence(_) => self.handle_loss(policy),
            Answer::NotReady { timer, .. } => self.back_off(now() + not_ready_delay(timer), policy),
            Answer::Rejected { why, .. } => Err(Failure::Rejected(why)),
        }
    }

    /// Starts the timer if an answer is due and none runs.
    #[inline]
    pub fn arm_timer(&mut self, policy: &Policy, now: impl FnOnce() -> u64) {
        if self.deadline == 0 && self.in_flight() > 0 {
            self.deadline = policy.timeout.map_or(0, |timeout| now() + timeout);
        }
    }

    pub fn handle_timeout(&mut self, now: u64, policy: &Policy) -> Result<(), Failure> {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            Ok(())
        } else if self.is_backing_off() {
            self.resume();
            Ok(())
        } else {
            self.retry(policy)
        }
    }

    /// Stops backing off, since the responder may be ready.
    pub fn resume(&mut self) {
        (self.mode, self.deadline) = (FLOWING, 0);
    }

    /// Backs off for longer than the responder asked.
    pub fn postpone(&mut self, deadline: u64) {
        self.deadline = self.deadline.max(deadline);
    }

    /// Sends all that is unacknowledged again ahead of the timer, which goes on running.
    pub fn repeat(&mut self) {
        let deadline = self.deadline;
        self.go_back(REPEATING);
        self.deadline = deadline;
    }

    /// Sends all that is unacknowledged again, with fresh retries, as on a new path.
    pub fn start_over(&mut self) {
        self.go_back(FLOWING);
        self.retries_used = 0;
    }

    #[inline]
    fn is_outstanding(&self, psn: Psn) -> bool {
        psn.since(self.unacknowledged) < self.furthest.since(self.unacknowledged)
    }

    /// Takes every packet before `end` as executed, and tells whether it could: only a response
    /// acknowledges a read or an atomic, so to pass one means that its response was lost.
    #[inline]
    fn acknowledge_before(&mut self, end: Psn, requests: &mut impl Requests) -> bool {
        while self.unacknowledged != end {
            let shape = requests.shape(self.oldest());
            if shape.fetches {
                return false;
            }
            self.advance(end.since(self.unacknowledged), shape, requests);
        }
        true
    }

    #[inline]
    fn handle_response(&mut self, packets: u32, policy: &Policy, requests: &mut impl Requests) {
        let shape = requests.shape(self.oldest());
        if shape.fetches {
            self.advance(packets.min(self.furthest.since(self.unacknowledged)), shape, requests);
            if self.unacknowledged.since(self.oldest.psn) & (policy.slice - 1) == 0 {
                self.fetches = self.fetches.saturating_sub(1);
            }
        }
    }

    /// Acknowledges up to `packets` of the oldest request, and at least one.
    #[inline]
    fn advance(&mut self, packets: u32, shape: Shape, requests: &mut impl Requests) {
        // A client can change a request under way, so `left` may be nonsense; it must not be 0.
        let left = shape.packets.saturating_sub(self.unacknowledged.since(self.oldest.psn)).max(1);
        let overtaken = packets.min(left) >= self.in_flight();
        self.unacknowledged = self.unacknowledged.plus(packets.min(left));
        if packets >= left {
            requests.complete(self.oldest());
            self.oldest =
                Mark { position: self.oldest().wrapping_add(1), psn: self.unacknowledged };
        }
        if overtaken {
            self.go_back(FLOWING);
        }
        (self.mode, self.deadline, self.retries_used, self.not_ready_retries_used) =
            (FLOWING, 0, 0, 0);
    }

    fn handle_loss(&mut self, policy: &Policy) -> Result<(), Failure> {
        if self.mode == FLOWING { self.retry(policy) } else { Ok(()) }
    }

    fn retry(&mut self, policy: &Policy) -> Result<(), Failure> {
        if self.retries_used >= policy.retries {
            return Err(Failure::RetriesExceeded);
        }
        self.retries_used += 1;
        self.go_back(REPEATING);
        Ok(())
    }

    fn back_off(&mut self, deadline: u64, policy: &Policy) -> Result<(), Failure> {
        if self.is_backing_off() {
            return Ok(());
        }
        if policy.not_ready_retries != Policy::ENDLESS {
            if self.not_ready_retries_used >= policy.not_ready_retries {
                return Err(Failure::NotReadyRetriesExceeded);
            }
            self.not_ready_retries_used += 1;
        }
        self.go_back(BACKING_OFF);
        (self.deadline, self.retries_used) = (deadline, 0);
        Ok(())
    }

    #[inline]
    fn go_back(&mut self, mode: u8) {
        (self.current, self.next) = (self.oldest, self.unacknowledged);
        (self.mode, self.deadline, self.fetches) = (mode, 0, 0);
    }
}
