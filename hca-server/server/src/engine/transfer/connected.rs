//! The requester's side of the connected transports.

use std::rc::Rc;

use softib_hca_protocol::queues::{Cause, Discard, Ring, SendOpcode, Side, Status};
use softib_hca_protocol::{EventKind, MigrationState, QueuePairKind, QueuePairState};
use softib_ipc::memory::clock;
use softib_transport::{Answer, Failure, Policy, Rejection};

use super::respond::Reply;
use crate::engine::batch::{Batch, Interruption, Planning, SLICE_BYTES};
use crate::engine::lock;
use crate::engine::queues::{Request, SendQueue};
use crate::engine::way::Way;
use crate::state::{QueuePair, Subject};

/// The most packets under way: a quarter of the sequence space.
const WINDOW: u32 = 1 << 22;
/// The most that one run carries where it goes as packets.
const PACKETS_SLICE_BYTES: u32 = 32 << 10;
/// A sender that waits for ever is woken by the peer's next post, so its timer may grow to this
/// many nanoseconds. It is still needed where several wait for one shared queue.
const LONGEST_BACK_OFF: u64 = 10_000_000;
/// After how many nanoseconds a wait for the peer's receives is explained.
const LONG_STARVATION: u64 = 300_000_000;
/// Programs choose their timeout for hardware, but a peer on a network may be software that has to
/// wait for a processor. Lost packets are repeated much sooner, by the pacing.
const TIMEOUTS_ON_A_NETWORK: u64 = 3;

impl<'a> Batch<'a> {
    #[inline]
    pub(super) fn policy(&self, as_packets: bool) -> Policy {
        let link = &self.link.row;
        let (timeout, mtu_bits) = (link.path.timeout, link.mtu().bytes().ilog2());
        Policy {
            timeout: (timeout != 0).then(|| softib_wire::timeout(timeout).as_nanos() as u64),
            retries: link.retry_count,
            not_ready_retries: link.rnr_retry,
            // Adapters take a depth of 0 for 1.
            fetch_depth: link.initiator_depth.max(1),
            slice: if as_packets { PACKETS_SLICE_BYTES } else { SLICE_BYTES } >> mtu_bits,
            window: if as_packets {
                self.recollection.pacing.window_bytes() >> mtu_bits
            } else {
                WINDOW
            },
        }
    }

    #[inline]
    pub(super) fn advance_connected(&mut self, ring: &Ring) -> Planning<bool> {
        let Some(way) = self.take_way(self.link.row.node, &self.link.row.path)? else {
            return Ok(false);
        };
        let policy = self.policy(self.sends_packets(&way));
        let mut is_probe = false;
        if self.plan.burst == 0
            && (self.plan.sender.requester.deadline().is_some()
                || self.plan.sender.requester.in_flight() > 0)
        {
            match self.keep_time(&way, &policy) {
                Ok(probes) => is_probe = probes,
                Err(failure) => return self.give_up(failure),
            }
        }
        let requester = &self.plan.sender.requester;
        let is_draining = self.pair.row.state() == QueuePairState::SendQueueDrained
            && self.link.key == self.pair.key;
        if requester.current() == self.tail || is_draining && !requester.current_has_begun() {
            return Ok(false);
        }
        match self.read_request(ring) {
            Ok(request) if request.opcode.is_local() => self.execute_locally(&request),
            Ok(request) => self.send_run(&request, &way, &policy, is_probe),
            Err((status, cause)) => self.fail_in_turn(status, cause),
        }
    }

    /// Acts on the timers that are due. Tells whether the requester, though it should back off,
    /// is to try whether the peer is ready: in memory the peer's post rings for it.
    fn keep_time(&mut self, way: &Way, policy: &Policy) -> Result<bool, Failure> {
        let (now, as_packets) = (self.now(), self.sends_packets(way));
        let requester = &mut self.plan.sender.requester;
        if !as_packets
            && requester.is_backing_off()
            && requester.deadline().is_some_and(|deadline| now < deadline)
        {
            requester.resume();
            return Ok(true);
        }
        requester.handle_timeout(now, policy)?;
        if way.leaves_fabric()
            && requester.in_flight() > 0
            && self.recollection.pacing.repeats_at(now)
        {
            requester.repeat();
        }
        Ok(false)
    }

    #[inline]
    fn send_run(
        &mut self,
        request: &Request,
        way: &Rc<Way>,
        policy: &Policy,
        is_probe: bool,
    ) -> Planning<bool> {
        let (link, world, as_packets) = (&self.link.row, self.world, self.sends_packets(way));
        let mtu = link.mtu().bytes();
        let shape = request.shape(mtu);
        let Some(mut run) = self.plan.sender.requester.next_run(shape, policy) else {
            return Ok(false);
        };
        if as_packets && way.leaves_fabric() && !shape.fetches {
            run.packets = run.packets.min(self.recollection.pacing.stride_bytes() / mtu);
        }
        if self.is_tapped
            && let Some(advanced) = self.consult_tap(request, way)?
        {
            return Ok(advanced);
        }
        let (burst, start) =
            (run.burst(request.operation(), request.target(), mtu), run.offset * mtu);
        self.near.clear();
        if let Err(cause) = request.spans(
            world,
            self.pair,
            &self.bench.pieces,
            start..start + burst.length,
            &mut self.near,
        ) {
            return self.fail_in_turn(Status::LocalProtection, cause);
        }
        let Some(arrival) = self.departure(request, way) else { return Ok(false) };
        let reply = if as_packets {
            self.transmit(&arrival, way, self.common_headers(way), &burst)?
        } else {
            self.deliver(&arrival, &burst)?
        };
        self.plan.leads_convoy &= matches!(reply, Reply::Answer(Answer::Acknowledge(_)))
            && link.state() == QueuePairState::ReadyToSend
            && link.kind() != QueuePairKind::XrcSend;
        let answer = match reply {
            Reply::Unreadable(address) => {
                return self.fail_in_turn(
                    Status::LocalProtection,
                    Cause::Unmapped { side: Side::Local, address },
                );
            }
            _ if link.kind() == QueuePairKind::UnreliableConnected => {
                Some(Answer::Acknowledge(run.psn.plus(run.packets - 1)))
            }
            Reply::Answer(Answer::NotReady { .. }) if is_probe => return Err(Interruption::Futile),
            Reply::Answer(answer) => Some(answer),
            Reply::Silence => None,
        };
        self.plan.sender.requester.sent(shape, run);
        answer.map_or(Ok(true), |answer| self.take_answer(answer, Some(request), policy))
    }

    #[inline]
    pub(super) fn take_answer(
        &mut self,
        answer: Answer,
        request: Option<&Request>,
        policy: &Policy,
    ) -> Planning<bool> {
        let mut queue = SendQueue {
            pair: self.pair,
            mtu: self.link.row.mtu().bytes(),
            current: request,
            staged: &mut self.bench.staged,
        };
        let outcome =
            self.plan.sender.requester.handle_answer(answer, policy, &mut queue, clock::now);
        match answer {
            Answer::NotReady { .. } => self.starve(request.map_or(0, |request| request.header.id)),
            _ => self.plan.sender.starved_since = 0,
        }
        outcome.map_or_else(|failure| self.give_up(failure), |()| Ok(true))
    }

    #[cold]
    fn starve(&mut self, id: u64) {
        let (now, sender) = (self.now(), &mut self.plan.sender);
        if sender.starved_since == 0 {
            (sender.starved_since, self.recollection.explained) = (now, None);
        }
        let waited = now - sender.starved_since;
        if self.link.row.rnr_retry == Policy::ENDLESS && sender.requester.is_backing_off() {
            sender.requester.postpone(now + (waited / 4).min(LONGEST_BACK_OFF));
            if waited > LONG_STARVATION {
                self.explain_wait(id, self.not_ready(waited));
            }
        }
    }

    fn not_ready(&self, waited: u64) -> Cause {
        Cause::NotReady { retries: self.link.row.rnr_retry, milliseconds: waited / 1_000_000 }
    }

    #[cold]
    fn give_up(&mut self, failure: Failure) -> Planning<bool> {
        self.alone()?;
        let link = self.link;
        let (status, cause) = match failure {
            Failure::RetriesExceeded if link.row.migration() == MigrationState::Armed => {
                self.change(link, QueuePair::migrate)?;
                self.notify(EventKind::PathMigrated, Subject::QueuePair(link.key))?;
                self.plan.sender.requester.start_over();
                return Ok(true);
            }
            Failure::RetriesExceeded => {
                if link.key != self.pair.key {
                    self.break_pair(link, Some(EventKind::QueuePairFatal))?;
                }
                let why = self
                    .plan
                    .discard
                    .map(|(why, _)| why)
                    .or(*lock(&link.discard))
                    .unwrap_or(Discard::Lost);
                (
                    Status::RetriesExceeded,
                    Cause::NoAnswer { attempts: link.row.retry_count + 1, why },
                )
            }
            Failure::NotReadyRetriesExceeded => {
                let waited = self.now() - self.plan.sender.starved_since;
                (Status::NotReadyRetriesExceeded, self.not_ready(waited))
            }
            Failure::Rejected(why) => (status_of(why), self.plan.refusal.unwrap_or(Cause::Refused)),
        };
        self.fail(status, cause)
    }

    #[inline]
    pub(in crate::engine) fn arm_timer(&mut self) {
        if self.plan.sender.requester.in_flight() > 0 {
            let (mut policy, now) = (self.policy(false), self.now());
            if self.way_out().is_some_and(|way| way.leaves_fabric()) {
                policy.timeout = policy.timeout.map(|timeout| timeout * TIMEOUTS_ON_A_NETWORK);
                self.plan.wake_at = Some(self.recollection.pacing.awaiting(now));
                let packets = self.plan.sender.requester.in_flight();
                self.bench.on_network = Some(packets.saturating_mul(self.link.row.mtu().bytes()));
            }
            self.plan.sender.requester.arm_timer(&policy, || now);
        }
    }

    /// Executes a request that only changes keys, once all before it are complete.
    #[cold]
    pub(super) fn execute_locally(&mut self, request: &Request) -> Planning<bool> {
        if !self.plan.sender.requester.is_idle() {
            return Ok(false);
        }
        self.alone()?;
        match self.rebind(request) {
            Ok(()) => self.finish(request),
            Err(cause) if request.opcode == SendOpcode::LocalInvalidate => {
                return self.fail(Status::LocalOperation, cause);
            }
            Err(cause) => return self.fail(Status::WindowBind, cause),
        }
        Ok(true)
    }
}

fn status_of(rejection: Rejection) -> Status {
    match rejection {
        Rejection::InvalidRequest => Status::RemoteInvalidRequest,
        Rejection::Access => Status::RemoteAccess,
        Rejection::Operation => Status::RemoteOperation,
        Rejection::InvalidDatagram => Status::RemoteInvalidDatagram,
    }
}
