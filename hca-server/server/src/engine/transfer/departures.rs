//! Laying out a burst, a datagram or an answer as packets.

use std::rc::Rc;

use softib_hca_protocol::queues::{Cause, Status};
use softib_hca_protocol::{MigrationState, QueuePairKind};
use softib_tap::{Operations, Sighting};
use softib_transport::{Answer, Burst, Operation};
use softib_wire::Qpn;
use softib_wire::packet::{Headers, Kind, Opcode, Transport};

use super::Arrival;
use super::respond::Reply;
use crate::engine::batch::{Batch, Heading, Interruption, Planning};
use crate::engine::memory::{Order, Span};
use crate::engine::packets::{self, Departure, Label};
use crate::engine::queues::Request;
use crate::engine::way::Way;

/// After how many nanoseconds a sender looks again whether the link has room.
const BACKED_UP_WAIT: u64 = 500_000;

impl<'a> Batch<'a> {
    /// Whether what goes this way goes as packets. Reliable datagrams stay inside the fabric.
    #[inline]
    pub(super) fn sends_packets(&self, way: &Way) -> bool {
        let needs_packets = match way.leaves_fabric() {
            true => self.link.row.kind() != QueuePairKind::EndToEndContext,
            false => self.is_tapped,
        };
        needs_packets && self.pair.row.number != Qpn::SUBNET_MANAGEMENT
    }

    /// Does what the tap has to say before a request is sent, and tells whether it may be. Else
    /// `Ok` is what [`advance`](Self::advance) returns.
    #[cold]
    pub(super) fn consult_tap(&mut self, request: &Request, way: &Way) -> Planning<Option<bool>> {
        let (world, now, requester) = (self.world, self.now(), self.plan.sender.requester);
        if world.link.is_backed_up(now) {
            self.plan.wake_at = Some(now + BACKED_UP_WAIT);
            return Ok(Some(false));
        }
        if !world.link.tap.fails_requests() || requester.current_has_begun() {
            return Ok(None);
        }
        // Only the oldest request can fail, and each is judged once.
        if !requester.is_idle() {
            return Ok(Some(false));
        }
        let operation = match request.operation() {
            Operation::Send => Operations::SEND,
            Operation::Write => Operations::WRITE,
            Operation::Read => Operations::READ,
            Operation::Atomic => Operations::ATOMIC,
        };
        let (hosts, queue_pairs) = (way.hosts(world), [Some(self.pair.row.number), None]);
        let seen = Sighting {
            hosts,
            queue_pairs,
            operation,
            index: request.position.into(),
            ..Sighting::default()
        };
        let status = world
            .link
            .tap
            .judge_request(&seen, now)
            .map(|status| Status::try_from(status).unwrap_or(Status::General));
        status.map(|status| self.fail(status, Cause::Injected)).transpose()
    }

    /// The headers that all of this queue pair's packets on a way share.
    #[inline]
    pub(super) fn common_headers(&self, way: &Way) -> Headers {
        let row = &self.link.row;
        Headers {
            opcode: Opcode { transport: packets::transport_of(row.kind()), ..Opcode::default() },
            migrated: row.migration() == MigrationState::Migrated,
            pkey: way.pkey,
            destination: row.destination,
            context: row.destination,
            source: self.pair.row.number,
            ..Headers::default()
        }
    }

    /// Lays out a request's burst, whose payload is the batch's `near` spans.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        arrival: &Arrival<'a, '_>,
        way: &Rc<Way>,
        common: Headers,
        burst: &Burst,
    ) -> Planning<Reply> {
        let common = match common.opcode.names_context() {
            true => Headers {
                destination: arrival.request.header.destination,
                qkey: arrival.qkey,
                ..common
            },
            false => common,
        };
        let (sender, fetches) = (&self.plan.sender, burst.operation.fetches());
        let (index, round) = (burst.psn.since(sender.first_psn), sender.requester.retries_used());
        let resumes = sender.requester.in_flight() == 0;
        let (count, mut left) = if fetches { (1, 0) } else { (burst.packets, burst.length) };
        let (is_reliable, laid_out) = (
            !matches!(
                common.opcode.transport,
                Transport::UnreliableConnection | Transport::UnreliableDatagram
            ),
            self.bench.departures.len(),
        );
        self.postpone_acknowledgement(burst.length);
        self.far.clear();
        for (packet, packets) in trains(count) {
            let (is_last, payload) = (packet + 1 == count, left.min(burst.mtu));
            let common = Headers {
                psn: burst.psn.plus(packet),
                wants_acknowledgement: is_last && is_reliable,
                ..common
            };
            let headers = packets::request_headers(
                common,
                arrival.request,
                burst.target,
                burst.first && packet == 0,
                burst.last && is_last,
            );
            // Whether a later packet went out before the first retry is a matter of timing.
            let attempt = if packet == 0 && resumes { round } else { round.saturating_sub(1) };
            let spans = self.lay_out(
                way,
                headers,
                (packets, payload),
                Label {
                    id: arrival.request.header.id,
                    index: index + packet,
                    attempt,
                    round,
                    ..Label::default()
                },
            )?;
            self.far.extend(spans);
            left -= packets * payload;
        }
        if fetches {
            return Ok(Reply::Silence);
        }
        let Err(fault) =
            self.copy(Heading::Outward, arrival.requester, &self.world.itself, Order::Any)?
        else {
            return Ok(Reply::Silence);
        };
        self.bench.departures.truncate(laid_out);
        Ok(Reply::Unreadable(fault.address))
    }

    /// Each burst asks for an acknowledgement, which costs both ends a system call. So one of
    /// `length` bytes takes that over from the one before it, up to a stride.
    #[inline]
    fn postpone_acknowledgement(&mut self, length: u32) {
        let (asked_for, stride) =
            (&mut self.plan.asked_for, self.recollection.pacing.stride_bytes());
        *asked_for += length;
        match self.bench.departures.last_mut() {
            Some(last) if *asked_for <= stride && last.headers.opcode.kind.has_payload() => {
                last.headers.wants_acknowledgement = false
            }
            _ => *asked_for = length,
        }
    }

    /// Lays out an answer that has no payload. One acknowledgement stands for all before it.
    #[inline]
    pub(super) fn transmit_answer(
        &mut self,
        way: &Rc<Way>,
        common: Headers,
        answer: Answer,
        label: Label,
    ) -> Planning<()> {
        let headers = packets::answer_headers(common, answer, self.plan.atomic_result);
        let (refusal, slot) = (self.plan.refusal, self.pair.key.index());
        let label = Label { refusal, slot, attempt: label.round, ..label };
        let is_plain = |other: &Headers| {
            other.opcode.kind == Kind::Acknowledge && other.syndrome == Default::default()
        };
        match self.bench.departures.last_mut() {
            Some(last)
                if is_plain(&last.headers)
                    && headers.opcode.kind == Kind::Acknowledge
                    && !headers.psn.is_before(last.headers.psn) =>
            {
                (last.headers, last.label) = (headers, label);
                Ok(())
            }
            _ => self.lay_out(way, headers, (1, 0), label).map(drop),
        }
    }

    /// Makes room for so many packets with so much payload each, and returns the payloads' places.
    #[inline]
    pub(super) fn lay_out(
        &mut self,
        way: &Rc<Way>,
        headers: Headers,
        (packets, payload): (u32, u32),
        label: Label,
    ) -> Planning<impl Iterator<Item = Span<'a>> + use<'a>> {
        let (size, before) =
            (Headers::packet_size(headers.opcode, payload as usize), Headers::size(headers.opcode));
        let (room, span) =
            self.mover.make_room(packets as usize * size).ok_or(Interruption::Different)?;
        self.bench.leaving_by.get_or_insert_with(|| Rc::clone(way));
        self.bench.departures.push(Departure {
            headers,
            bytes: room.start..room.start + size,
            packets,
            payload,
            label: Label { slot: self.pair.key.index(), ..label },
        });
        let starts = (0..packets as usize).map(move |packet| (packet * size + before) as u64);
        Ok(starts.filter_map(move |start| span.part(start, payload)))
    }
}

/// Cuts so many packets into the first, a train, and the last: where each begins, and its count.
#[inline]
pub(super) fn trains(packets: u32) -> impl Iterator<Item = (u32, u32)> {
    let last = packets.saturating_sub(1);
    [(0, packets.min(1)), (1, last.saturating_sub(1)), (last, last.min(1))]
        .into_iter()
        .filter(|(_, count)| *count > 0)
}
