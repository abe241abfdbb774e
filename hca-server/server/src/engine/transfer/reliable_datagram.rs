//! Reliable datagrams: a queue pair borrows an end-to-end context for one message at a time.
//!
//! The context is a connection like any other, so this only pairs the two up at each end. It
//! touches four objects, and so always runs alone.

use std::mem;

use softib_hca_protocol::queues::{Cause, Discard, Ring, Status};
use softib_hca_protocol::{QueuePairKind, QueuePairState};
use softib_ipc::store::Key;
use softib_transport::{Answer, Burst, Operation, Rejection, Service};
use softib_wire::Qpn;

use super::Arrival;
use super::respond::Reply;
use crate::engine::batch::{Batch, Planning};
use crate::engine::packets::Frame;
use crate::engine::queues::Request;
use crate::engine::world::Pair;
use crate::state::Sender;

/// After how many nanoseconds a queue pair asks again for a context that another one has.
const CONTEXT_WAIT: u64 = 50_000;

impl<'a> Batch<'a> {
    pub(super) fn advance_reliable_datagram(&mut self, ring: &Ring) -> Planning<bool> {
        self.alone()?;
        let found = match self.read_request(ring) {
            Ok(request) if request.opcode.is_local() => return self.execute_locally(&request),
            Ok(request) => self.find_context(&request),
            Err(failure) => Err(failure),
        };
        match found {
            Ok(context) => self.advance_on(context, ring),
            Err((status, cause)) => {
                self.plan.sender.partner = Key::NONE;
                self.fail(status, cause)
            }
        }
    }

    fn find_context(&self, request: &Request) -> Result<&'a Pair, (Status, Cause)> {
        let (number, row) = (request.header.handle, &self.pair.row);
        let context = self
            .world
            .pair_numbered(Qpn(number))
            .filter(|context| context.row.kind() == QueuePairKind::EndToEndContext);
        let status = match context.filter(|context| context.row.context == row.context) {
            None => Status::InvalidContext,
            Some(context) if context.row.wider_domain != row.wider_domain => {
                Status::LocalDomainViolation
            }
            Some(context) if context.row.state() == QueuePairState::ReadyToSend => {
                return Ok(context);
            }
            Some(context) if context.row.state() == QueuePairState::SendQueueDrained => {
                return Ok(context);
            }
            Some(_) => Status::InvalidContextState,
        };
        Err((status, Cause::BadContext(number)))
    }

    fn advance_on(&mut self, context: &'a Pair, ring: &Ring) -> Planning<bool> {
        let (senders, position) = (&self.world.state.senders, self.plan.sender.requester.oldest());
        let mut other = senders.get(context.key.index());
        if other.partner != self.pair.key || self.plan.sender.partner != context.key {
            let is_taken = self.world.pair(other.partner).is_some()
                && senders.get(other.partner.index()).partner == context.key;
            if is_taken || context.row.state() == QueuePairState::SendQueueDrained {
                self.plan.wake_at = Some(self.now() + CONTEXT_WAIT);
                return Ok(false);
            }
            other.requester.restart_at(position);
            (other.partner, other.starved_since, self.plan.sender.partner) =
                (self.pair.key, 0, context.key);
        }
        self.through(context, other, |batch| batch.advance_connected(ring))
    }

    /// Has `act` work on the oldest request as if the context's connection, whose progress is
    /// `other`, were the queue pair's own. The two part when that request is over.
    fn through<T>(
        &mut self,
        context: &'a Pair,
        mut other: Sender,
        act: impl FnOnce(&mut Self) -> Planning<T>,
    ) -> Planning<T> {
        let position = self.plan.sender.requester.oldest();
        mem::swap(&mut self.plan.sender, &mut other);
        self.link = context;
        let tail = mem::replace(&mut self.tail, position.wrapping_add(1));
        let outcome = act(self);
        self.tail = tail;
        let outcome = outcome?;
        self.arm_timer();
        mem::swap(&mut self.plan.sender, &mut other);
        self.plan.wake_at = self.plan.wake_at.into_iter().chain(other.requester.deadline()).min();
        if other.requester.oldest() != position {
            self.plan.sender.requester.skip();
            (other.partner, self.plan.sender.partner) = (Key::NONE, Key::NONE);
            if context.row.owes_drained != 0 {
                self.bench.agenda.add(context.key.index());
            }
        }
        self.world.state.senders.set(self.step, context.key.index(), &other);
        Ok(outcome)
    }

    /// Has `take` deal with a packet on its context's connection. The batch is the context's if the
    /// packet is a request, and the requesting queue pair's if it is an answer.
    #[cold]
    pub(super) fn take_reliable_datagram(
        &mut self,
        frame: &Frame<'a>,
        take: impl FnOnce(&mut Self) -> Planning<()>,
    ) -> Planning<()> {
        if frame.way.crosses_network() {
            self.plan.discard = Some((Discard::NoQueuePair(frame.headers.destination), 0));
            return Ok(());
        }
        self.alone()?;
        if !frame.headers.opcode.kind.is_answer() {
            return take(self);
        }
        // Otherwise it answers a request that is over.
        let Some(context) = self.world.pair(self.plan.sender.partner) else { return Ok(()) };
        let other = self.world.state.senders.get(context.key.index());
        if context.row.number == frame.headers.context && other.partner == self.pair.key {
            self.bench.agenda.add(self.pair.key.index());
            self.through(context, other, take)?;
        }
        Ok(())
    }

    pub(super) fn respond_to_reliable_datagram(
        &mut self,
        context: &'a Pair,
        arrival: &Arrival<'a, '_>,
        burst: &Burst,
    ) -> Planning<Reply> {
        let (world, mut transport) =
            (self.world, self.world.state.receivers.get(context.key.index()));
        let pair = match self.find_addressee(context, arrival) {
            Ok(pair) => pair,
            Err(why) => {
                self.discard(arrival, why)?;
                self.plan.refusal = Some(Cause::BadDatagram(why));
                return Ok(Reply::Answer(Answer::Rejected {
                    psn: burst.psn,
                    why: Rejection::InvalidDatagram,
                }));
            }
        };
        let receiver = &mut self.open_inbox(pair)?.receiver;
        // A duplicate, or a packet behind a lost one, takes no receive. To tell its sender to wait
        // would acknowledge all that lies before it.
        if transport.responder.is_next(burst, Service::ReliableDatagram) {
            let is_filling = |key: Key<_>| {
                world.pair(key).is_some_and(|other| other.row.is_receiving())
                    && world.state.receivers.get(key.index()).responder.is_within_message()
            };
            let is_own = receiver.holds != 0 && receiver.held_for == context.key;
            if receiver.holds != 0 && !is_own && is_filling(receiver.held_for) {
                let timer = context.row.min_rnr_timer;
                return Ok(Reply::Answer(Answer::NotReady { psn: burst.psn, timer }));
            }
            // The start of this message went to a receive that has since been flushed.
            if !burst.first && burst.operation == Operation::Send && !is_own {
                transport.responder.abandon();
            }
            receiver.held_for = context.key;
        }
        let reply = self.admit(
            context,
            &mut transport.responder,
            Service::ReliableDatagram,
            arrival,
            burst,
        )?;
        world.state.receivers.set(self.step, context.key.index(), &transport);
        Ok(reply)
    }

    fn find_addressee(
        &self,
        context: &Pair,
        arrival: &Arrival<'_, '_>,
    ) -> Result<&'a Pair, Discard> {
        let (number, sent) = (arrival.request.header.destination, arrival.qkey);
        let belongs = |pair: &&Pair| {
            pair.row.kind() == QueuePairKind::ReliableDatagram
                && pair.row.wider_domain == context.row.wider_domain
        };
        match self.world.pair_numbered(number).filter(belongs) {
            None => Err(Discard::NoQueuePair(number)),
            Some(pair) if !pair.row.is_receiving() => Err(Discard::NotReceiving(number)),
            Some(pair) if pair.row.qkey != sent => {
                Err(Discard::QueueKey { sent, expected: pair.row.qkey })
            }
            Some(pair) => Ok(pair),
        }
    }
}
