//! The rules by which a batch advances, one burst at a time.
//!
//! In memory both ends of a burst run in the same step: the requester's side ([`connected`],
//! [`datagram`]) calls the responder's ([`respond`], [`receive`]), and has its answer at once.
//! Where packets are needed, [`departures`] and [`arrivals`] stand between the two sides.

mod arrivals;
mod atomic;
mod connected;
mod convoy;
mod datagram;
mod departures;
mod flush;
mod peer;
mod rebind;
mod receive;
mod reliable_datagram;
mod respond;

use std::rc::Rc;

pub(super) use arrivals::{addressee, addressees};
pub(super) use atomic::{PlannedAtomic, apply_pending_atomic};
pub(super) use peer::Peer;
pub(super) use receive::Carried;
use softib_hca_protocol::queues::{Cause, Discard, GRH_BYTES, Ring, Status};
use softib_hca_protocol::{EventKind, QueuePairKind, QueuePairState};
use softib_subnet::{Counter, PortId};
use softib_wire::{QKey, Qpn};

use super::batch::{Batch, Interruption, Planning, Traffic};
use super::queues::{Request, SendQueue};
use super::way::Way;
use super::{Process, explain};
use crate::state::{Path, Subject};

/// The local route header, the base transport header and the invariant CRC.
const HEADER_BYTES: u32 = 8 + 12 + 4;

/// A request's burst, as the responder's side sees it. Its payload is the batch's `near` spans.
pub struct Arrival<'a, 'r> {
    pub request: &'r Request,
    pub way: &'r Way,
    /// Whose memory the payload is in.
    pub requester: &'a Process,
    pub source: Qpn,
    pub qkey: QKey,
    /// The slot of the queue pair that sent it, if that is in this fabric.
    pub sender: u32,
}

impl Traffic {
    #[inline]
    fn add(&mut self, way: &Way, packets: u32, payload: u32) {
        let headers = HEADER_BYTES + if way.path.route.is_global() { GRH_BYTES } else { 0 };
        self.packets += u64::from(packets);
        self.bytes +=
            u64::from(packets) * u64::from(headers) + u64::from(payload.next_multiple_of(4));
    }
}

impl<'a> Batch<'a> {
    /// Plans one burst, or whatever else comes next. Tells whether there was anything.
    #[inline]
    pub fn advance(&mut self) -> Planning<bool> {
        if let Some(frames) = self.arrivals {
            return self.advance_arrivals(frames);
        }
        match self.pair.row.state() {
            QueuePairState::ReadyToSend => self.advance_sends(),
            QueuePairState::SendQueueDrained => self.drain(),
            QueuePairState::SendQueueError => Ok(self.flush_send()),
            QueuePairState::Failed => Ok(self.flush_send() || self.flush_receive()?),
            _ => Ok(false),
        }
    }

    #[inline]
    fn advance_sends(&mut self) -> Planning<bool> {
        let Some(ring) = &self.pair.sends else { return Ok(false) };
        let requester = &self.plan.sender.requester;
        let (posted, begun) = (
            self.tail.wrapping_sub(requester.oldest()),
            requester.current().wrapping_sub(requester.oldest()),
        );
        if posted == 0 && requester.is_idle() {
            return Ok(false);
        }
        if posted > ring.geometry().depth || begun > posted || posted == 0 {
            self.break_pair(self.pair, Some(EventKind::QueuePairFatal))?;
            explain::garbage(self.world, self.pair, "send");
            return Ok(false);
        }
        match self.pair.row.kind() {
            QueuePairKind::ReliableConnected
            | QueuePairKind::UnreliableConnected
            | QueuePairKind::XrcSend => self.advance_connected(ring),
            QueuePairKind::ReliableDatagram => self.advance_reliable_datagram(ring),
            _ => self.advance_datagram(ring),
        }
    }

    /// Finishes the requests that have begun, and then says so.
    fn drain(&mut self) -> Planning<bool> {
        let sender = &self.plan.sender;
        if !sender.requester.is_idle() || !sender.partner.is_none() || sender.last_member != 0 {
            return self.advance_sends();
        }
        if self.pair.row.owes_drained != 0 {
            self.change(self.pair, |row| row.owes_drained = 0)?;
            self.notify(EventKind::SendQueueDrained, Subject::QueuePair(self.pair.key))?;
        }
        Ok(false)
    }

    #[inline]
    fn read_request(&mut self, ring: &Ring) -> Result<Request, (Status, Cause)> {
        Request::read(self.pair, ring, self.plan.sender.requester.current(), &mut self.bench.pieces)
    }

    /// Finds the way that this batch takes. `None` if the adapter has no such port.
    #[inline]
    fn take_way(&mut self, node: u32, path: &Path) -> Planning<Option<Rc<Way>>> {
        match &self.way {
            Some(way) if way.path == *path && way.node == node => {}
            Some(_) => return Err(Interruption::Different),
            None => {
                let is_subnet_management = self.pair.row.kind() == QueuePairKind::SubnetManagement;
                self.way =
                    self.bench.ways.find(&self.world.subnet, node, path, is_subnet_management);
            }
        }
        Ok(self.way.clone())
    }

    /// Notes why a request's packets go unanswered.
    #[cold]
    fn discard(&mut self, arrival: &Arrival<'_, '_>, why: Discard) -> Planning<()> {
        self.discard_at(
            arrival,
            why,
            arrival.way.end.as_ref().ok().and_then(|end| end.ports.first().copied()),
        )
    }

    #[cold]
    fn discard_at(
        &mut self,
        arrival: &Arrival<'_, '_>,
        why: Discard,
        port: Option<PortId>,
    ) -> Planning<()> {
        self.count_violation(why, port, 1)?;
        // Later packets are dropped because the first was.
        let is_first = self.arrivals.is_some()
            || arrival.request.position == self.plan.sender.requester.oldest();
        if is_first && self.plan.discard.is_none() {
            self.plan.discard = Some((why, arrival.request.header.id));
        }
        Ok(())
    }

    fn count_violation(&self, why: Discard, port: Option<PortId>, packets: u32) -> Planning<()> {
        let counter = match why {
            Discard::Partition { .. } => Counter::PKeyViolations,
            Discard::QueueKey { .. } => Counter::QKeyViolations,
            _ => return Ok(()),
        };
        self.alone()?;
        port.and_then(|port| self.world.subnet.port(port))
            .inspect(|port| port.count(counter, packets.into()));
        Ok(())
    }

    /// One of this queue pair's requests, as a responder will see it.
    #[inline]
    fn departure<'r>(&self, request: &'r Request, way: &'r Way) -> Option<Arrival<'a, 'r>> {
        let (row, asked) = (&self.pair.row, request.header.queue_key);
        let is_own = asked.is_controlled() && !row.is_special() && asked != QKey::GENERAL_SERVICES;
        let (requester, qkey) =
            (self.world.process(row.context)?, if is_own { row.qkey } else { asked });
        Some(Arrival {
            request,
            way,
            requester,
            source: row.number,
            qkey,
            sender: self.pair.key.index(),
        })
    }

    /// Fails the current request, once all before it are complete.
    #[cold]
    fn fail_in_turn(&mut self, status: Status, cause: Cause) -> Planning<bool> {
        let requester = &self.plan.sender.requester;
        if requester.current() == requester.oldest() { self.fail(status, cause) } else { Ok(false) }
    }

    /// Fails the oldest request, and with it the send queue.
    #[cold]
    fn fail(&mut self, status: Status, cause: Cause) -> Planning<bool> {
        let state = match self.pair.row.kind() {
            QueuePairKind::ReliableConnected | QueuePairKind::XrcSend => QueuePairState::Failed,
            _ => QueuePairState::SendQueueError,
        };
        // The responder may be this very queue pair, and have failed.
        self.change(self.pair, |row| {
            row.enter(if row.state() == QueuePairState::Failed { row.state() } else { state })
        })?;
        let position = self.plan.sender.requester.oldest();
        let header = self.send_queue(None).fail(position, status, cause);
        self.plan.sender.requester.skip();
        (self.plan.sender.starved_since, self.plan.sender.last_member, self.plan.discard) =
            (0, 0, None);
        self.explain_failure(&header, status, cause);
        Ok(true)
    }

    /// Completes the oldest request, which needs no answer.
    #[inline]
    fn finish(&mut self, request: &Request) {
        softib_transport::Requests::complete(&mut self.send_queue(Some(request)), request.position);
        self.plan.sender.requester.skip();
    }

    #[inline]
    fn send_queue<'q>(&'q mut self, current: Option<&'q Request>) -> SendQueue<'q> {
        SendQueue {
            pair: self.pair,
            mtu: self.link.row.mtu().bytes(),
            current,
            staged: &mut self.bench.staged,
        }
    }
}
