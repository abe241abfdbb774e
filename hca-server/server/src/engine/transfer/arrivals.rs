//! Taking packets that have arrived. The batch's queue pair is the one that they are for.

use std::rc::Rc;

use softib_hca_protocol::queues::{ATOMIC_BYTES, Cause, Discard, Side, Status};
use softib_hca_protocol::{QueuePairKind, QueuePairState};
use softib_subnet::NodeId;
use softib_transport::{Answer, Burst, Operation, Run};
use softib_wire::packet::{Headers, Kind, Opcode, Transport};

use super::departures::trains;
use super::peer::Caller;
use super::respond::Reply;
use super::{Arrival, atomic, datagram};
use crate::engine::batch::{Batch, Heading, Planning};
use crate::engine::memory::Order;
use crate::engine::packets::{self, Cursor, Frame, Label};
use crate::engine::queues::{Request, SendQueue};
use crate::engine::way::{self, End, Way};
use crate::engine::{World, explain};

/// The slot of the queue pair that a packet is for.
pub fn addressee(world: &World, end: &End, headers: &Headers) -> Result<u32, Discard> {
    let (Opcode { transport, kind }, number) = (headers.opcode, packets::taker(headers));
    let pair = match transport {
        Transport::UnreliableDatagram => Some(datagram::addressee(world, end, number, false)?),
        _ => world.pair_numbered(number).filter(|pair| {
            let is_right_half = match pair.row.kind() {
                QueuePairKind::XrcSend | QueuePairKind::ReliableDatagram => kind.is_answer(),
                QueuePairKind::XrcReceive | QueuePairKind::EndToEndContext => !kind.is_answer(),
                _ => true,
            };
            pair.row.node == end.node
                && packets::transport_of(pair.row.kind()) == transport
                && is_right_half
        }),
    };
    pair.map(|pair| pair.key.index()).ok_or(Discard::NoQueuePair(number))
}

/// Like [`addressee`], but the packet, from the queue pair in the slot `sender`, may be for a group.
pub fn addressees(
    world: &World,
    way: &Way,
    end: &End,
    headers: &Headers,
    sender: u32,
) -> Result<Vec<u32>, Discard> {
    if headers.opcode.transport == Transport::UnreliableDatagram
        && way::is_multicast(&world.subnet, &way.path)
    {
        let mut slots: Vec<_> = datagram::members(world, way, end, headers.destination, sender, 0)
            .map(|(pair, _)| pair.key.index())
            .collect();
        slots.dedup();
        return Ok(slots);
    }
    addressee(world, end, headers).map(|slot| vec![slot])
}

impl<'a> Batch<'a> {
    #[inline]
    pub(super) fn advance_arrivals(&mut self, frames: &'a [Frame<'a>]) -> Planning<bool> {
        let Cursor { frame: index, answered } = self.plan.cursor;
        let Some(frame) = frames.get(index) else { return Ok(false) };
        self.plan.cursor = Cursor { frame: index + 1, answered: 0 };
        let (headers, Ok(end)) = (&frame.headers, &frame.way.end) else { return Ok(true) };
        match headers.opcode.transport {
            Transport::UnreliableDatagram => self.take_datagram(frame, end)?,
            Transport::ReliableDatagram => self.take_reliable_datagram(frame, |batch| {
                batch.take_connected(frame, end, index, answered)
            })?,
            _ => self.take_connected(frame, end, index, answered)?,
        }
        Ok(true)
    }

    #[inline]
    fn take_connected(
        &mut self,
        frame: &Frame<'a>,
        end: &End,
        index: usize,
        answered: u32,
    ) -> Planning<()> {
        let headers = &frame.headers;
        if self.peer.is_none()
            && let Err(why) = self.meet(
                self.link,
                &Caller { link: None, has_migrated: headers.migrated },
                &frame.way,
                end,
            )?
        {
            self.count_violation(why, end.ports.first().copied(), frame.payloads.count())?;
            self.plan.discard = Some((why, 0));
            return Ok(());
        }
        // A train that is sent again may begin with packets that have come before.
        if headers.opcode.kind.is_answer() {
            let fresh = frame.rest_from(self.plan.sender.requester.unacknowledged());
            self.take_answer_packet(fresh.as_ref().unwrap_or(frame))
        } else {
            let fresh = match frame.payloads.count() {
                1 => None,
                _ => frame.rest_from(self.open_inbox(self.pair)?.receiver.responder.expected()),
            };
            self.take_request_packet(fresh.as_ref().unwrap_or(frame), index, answered)
        }
    }

    #[inline]
    fn arrival<'r>(&mut self, frame: &'r Frame<'a>, request: &'r Request) -> Arrival<'a, 'r> {
        self.near.clear();
        self.near.extend(frame.payloads.spans());
        let source = if frame.headers.opcode.names_source() {
            frame.headers.source
        } else {
            self.pair.row.destination
        };
        Arrival {
            request,
            way: &frame.way,
            requester: &self.world.itself,
            source,
            qkey: frame.headers.qkey,
            sender: frame.label.slot,
        }
    }

    fn take_datagram(&mut self, frame: &Frame<'a>, end: &End) -> Planning<()> {
        let (subnet, row) = (&self.world.subnet, &self.pair.row);
        let port = match row.is_special() {
            true => end.ports.first().and_then(|&port| subnet.port(port)),
            false => subnet.node(NodeId(row.node)).and_then(|node| node.port(row.path.port)),
        };
        let (request, _) = packets::read_request(frame, u32::MAX);
        let arrival = self.arrival(frame, &request);
        port.filter(|_| row.is_receiving())
            .map_or(Ok(()), |port| self.receive_datagram(&arrival, self.pair, port).map(drop))
    }

    #[inline]
    fn take_request_packet(
        &mut self,
        frame: &Frame<'a>,
        index: usize,
        answered: u32,
    ) -> Planning<()> {
        let Some(way_back) = self.peer.as_ref().map(|peer| Rc::clone(&peer.way_back)) else {
            return Ok(());
        };
        let (request, whole) = packets::read_request(frame, self.pair.row.mtu().bytes());
        let arrival = self.arrival(frame, &request);
        let (common, laid_out) = (
            Headers { destination: arrival.source, ..self.common_headers(&way_back) },
            self.bench.departures.len(),
        );
        let is_read = whole.operation == Operation::Read;
        if whole.operation.fetches() {
            self.near.clear();
        }
        let burst = if is_read {
            self.lay_out_response(&way_back, common, frame, &whole, answered)?
        } else {
            whole
        };
        let reply = self.respond(self.pair, &arrival, &burst)?;
        let message_number = match &self.inbox {
            Some(inbox) if inbox.pair.key == self.pair.key => inbox.receiver.responder.messages(),
            _ => self.world.state.receivers.get(self.pair.key.index()).responder.messages(),
        };
        if let (Reply::Answer(Answer::Response { .. }), true) = (reply, is_read) {
            self.bench.departures[laid_out..]
                .iter_mut()
                .for_each(|departure| departure.headers.message_number = message_number);
            if answered + burst.packets < whole.packets {
                self.plan.cursor = Cursor { frame: index, answered: answered + burst.packets };
            }
            return Ok(());
        }
        self.bench.departures.truncate(laid_out);
        // A program may act on a receive at once, so its sender hears of it first, even unasked.
        let is_owed =
            frame.headers.wants_acknowledgement || frame.headers.opcode.kind.completes_a_receive();
        match reply {
            _ if frame.headers.opcode.transport == Transport::UnreliableConnection => Ok(()),
            Reply::Answer(Answer::Acknowledge(_)) if !is_owed => Ok(()),
            Reply::Answer(answer) => self.transmit_answer(
                &way_back,
                Headers { message_number, ..common },
                answer,
                frame.label,
            ),
            _ => Ok(()),
        }
    }

    /// Makes the next slice of a read's response the batch's `near` spans, and returns its burst.
    fn lay_out_response(
        &mut self,
        way: &Rc<Way>,
        common: Headers,
        frame: &Frame<'_>,
        whole: &Burst,
        answered: u32,
    ) -> Planning<Burst> {
        let run = Run {
            psn: whole.psn.plus(answered),
            offset: answered,
            packets: (whole.packets - answered).min(self.policy(true).slice),
        };
        let burst = run.burst(Operation::Read, whole.target, whole.mtu);
        for (packet, packets) in trains(run.packets) {
            let kind = packets::response_kind(
                answered + packet == 0,
                answered + packet + 1 == whole.packets,
            );
            let headers = Headers {
                opcode: Opcode { kind, ..common.opcode },
                psn: run.psn.plus(packet),
                ..common
            };
            let label = Label {
                index: frame.label.index.wrapping_add(answered + packet),
                attempt: frame.label.round,
                ..frame.label
            };
            let spans = self.lay_out(
                way,
                headers,
                (packets, (burst.length - packet * whole.mtu).min(whole.mtu)),
                label,
            )?;
            self.near.extend(spans);
        }
        Ok(burst)
    }

    #[inline]
    fn take_answer_packet(&mut self, frame: &Frame<'a>) -> Planning<()> {
        if !matches!(
            self.pair.row.state(),
            QueuePairState::ReadyToSend | QueuePairState::SendQueueDrained
        ) {
            return Ok(());
        }
        let (answer, policy, mtu) =
            (packets::read_answer(frame), self.policy(true), self.link.row.mtu().bytes());
        let before = self.plan.sender.requester.unacknowledged();
        if let Answer::Response { psn, .. } = answer {
            let mut queue =
                SendQueue { pair: self.pair, mtu, current: None, staged: &mut self.bench.staged };
            if let Some((position, packet)) =
                self.plan.sender.requester.expects_response(psn, &mut queue)
                && let Err((status, cause)) =
                    self.place_response(frame, position, packet.saturating_mul(mtu), mtu)?
            {
                return self.fail(status, cause).map(drop);
            }
        }
        self.plan.refusal = frame.label.refusal;
        self.take_answer(answer, None, &policy)?;
        let acknowledged = self.plan.sender.requester.unacknowledged().since(before);
        if acknowledged > 0 {
            let now = self.now();
            self.recollection.pacing.acknowledged(acknowledged.saturating_mul(mtu), now);
        }
        if self.plan.sender.requester.current() != self.tail || self.pair.row.owes_drained != 0 {
            self.bench.agenda.add(self.pair.key.index());
        }
        if let Answer::OutOfSequence(_) = answer {
            self.recollection.pacing.lost();
        }
        Ok(())
    }

    /// Copies a response to `start` in the request that it answers.
    fn place_response(
        &mut self,
        frame: &Frame<'a>,
        position: u32,
        start: u32,
        mtu: u32,
    ) -> Planning<Result<(), (Status, Cause)>> {
        let (world, pair) = (self.world, self.pair);
        let (Some(ring), Some(owner)) = (&pair.sends, world.process(pair.row.context)) else {
            return Ok(Ok(()));
        };
        let request = match Request::read(pair, ring, position, &mut self.bench.pieces) {
            Ok(request) => request,
            Err(failure) => return Ok(Err(failure)),
        };
        let is_atomic = frame.headers.opcode.kind == Kind::AtomicAcknowledge;
        let (length, expected) = (
            if is_atomic { ATOMIC_BYTES } else { frame.payloads.bytes() },
            request.length.saturating_sub(start).min(frame.payloads.count() * mtu),
        );
        if is_atomic != (request.operation() == Operation::Atomic)
            || length != expected
            || start > request.length
        {
            return Ok(Err((Status::BadResponse, Cause::BadResponse { length, expected })));
        }
        self.near.clear();
        if let Err(cause) =
            request.spans(world, pair, &self.bench.pieces, start..start + length, &mut self.near)
        {
            return Ok(Err((Status::LocalProtection, cause)));
        }
        let unmapped =
            |address| (Status::LocalProtection, Cause::Unmapped { side: Side::Local, address });
        if is_atomic {
            return Ok(atomic::write(&self.near, owner, frame.headers.swap_or_add)
                .ok_or(unmapped(self.bench.pieces[0].address)));
        }
        self.far.clear();
        self.far.extend(frame.payloads.spans());
        Ok(self
            .copy(Heading::Back, owner, &world.itself, Order::Any)?
            .map_err(|fault| unmapped(fault.address)))
    }

    /// Tells the sender of the first frame why it was dropped.
    pub(in crate::engine) fn explain_arrival(&self, frames: &[Frame<'_>], why: Discard) {
        frames.first().inspect(|frame| {
            explain::lost_packet(self.world, &frame.way, &frame.headers, &frame.label, why)
        });
    }
}
