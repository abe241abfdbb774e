//! Taking a receive, filling it, and completing it.

use softib_hca_protocol::queues::{
    Access, CARRIED_BYTES, Cause, Completion, CompletionFlags, CompletionOpcode, Piece, SendFlags,
    SendOpcode, Side, Status,
};
use softib_hca_protocol::{EventKind, QueuePairKind};
use softib_transport::Rejection;

use super::Arrival;
use super::respond::Trouble;
use crate::engine::batch::{Batch, Heading, Interruption, Planning};
use crate::engine::explain;
use crate::engine::memory::Order;
use crate::engine::queues::{Staged, Taken};
use crate::state::{Purpose, Subject};

/// A message that goes to its receiver inside the completion, which saves a system call.
#[derive(Clone, Copy)]
pub struct Carried {
    to: Piece,
    bytes: [u8; CARRIED_BYTES],
}

impl<'a> Batch<'a> {
    /// Points the inbox at the shared queue that the arrival is for, if it has none of its own.
    #[inline]
    pub(super) fn choose_queue(&mut self, arrival: &Arrival<'_, '_>) -> Result<(), Trouble> {
        let (world, inbox) = (self.world, self.inbox()?);
        let queue = if inbox.pair.row.kind() == QueuePairKind::XrcReceive {
            let number = arrival.request.header.destination.0;
            let queue = world.shared_receives.get(number.wrapping_sub(1));
            let queue = queue.filter(|queue| queue.row.xrc_domain == inbox.pair.row.wider_domain);
            let queue = queue
                .filter(|queue| inbox.receiver.holds == 0 || inbox.receiver.held_from == queue.key);
            queue
                .ok_or(Trouble::Refused(Rejection::InvalidRequest, Cause::BadSharedQueue(number)))?
        } else if inbox.pair.row.shared_queue.is_none() {
            return Ok(());
        } else {
            world.shared_queue(inbox.pair.row.shared_queue).ok_or(Trouble::Gone)?
        };
        if inbox.share(world, queue) { Ok(()) } else { Err(Interruption::Different.into()) }
    }

    /// `waits` tells that the sender will try again, and wants to hear of the next receive.
    #[inline]
    pub(super) fn take_receive(&mut self, waits: bool) -> Result<(), Trouble> {
        let (world, inbox) = (self.world, self.inbox.as_mut().ok_or(Trouble::Gone)?);
        let mut taken = inbox.take(world, &mut self.bench.receive);
        if taken == Taken::Nothing
            && waits
            && self.arrivals.is_none()
            && inbox.want_bell(self.pair.key.index())
        {
            taken = inbox.take(world, &mut self.bench.receive);
        }
        match taken {
            Taken::Receive => {}
            Taken::Nothing => return Err(Trouble::NotReady),
            Taken::Garbage => return Err(Trouble::Garbage),
        }
        if let Some(queue) = inbox.below_limit() {
            self.notify(EventKind::SharedReceiveQueueLimit, Subject::SharedQueue(queue.key))?;
            world.state.shared_queues.update(self.step, queue.key, |row| row.limit = 0);
            self.bench.changes.shared_queues.push(queue.key);
        }
        Ok(())
    }

    /// Places the batch's `near` spans, of `length` bytes, at `offset` in the receive.
    #[inline]
    pub(super) fn fill_receive(
        &mut self,
        arrival: &Arrival<'a, '_>,
        offset: u32,
        length: u32,
        is_whole: bool,
    ) -> Result<(), Trouble> {
        let world = self.world;
        let inbox = self.inbox()?;
        let (pair, (owner, domain)) = (inbox.pair, inbox.owner());
        let pieces = &self.bench.receive.pieces[..self.bench.receive.count as usize];
        let room: u64 = pieces.iter().map(|piece| u64::from(piece.length)).sum();
        if u64::from(offset) + u64::from(length) > room {
            let (needed, header_room) = (
                u64::from(arrival.request.length),
                u64::from(softib_hca_protocol::queues::GRH_BYTES),
            );
            return Err(Trouble::BadReceive(
                Status::LocalLength,
                match pair.row.is_datagram() {
                    true => Cause::DatagramTooLong { needed: needed + header_room, room },
                    false => Cause::ReceiveTooShort {
                        needed: needed.max(u64::from(offset) + u64::from(length)),
                        room,
                    },
                },
            ));
        }
        let purpose = Purpose {
            side: Side::Local,
            domain,
            queue_pair: pair.key,
            needed: Access::LOCAL_WRITE,
        };
        self.plan.carried = None;
        if is_whole && (1..=CARRIED_BYTES as u32).contains(&length) {
            self.plan.carried = self.carry(&purpose, pieces[0], offset, length);
            if self.plan.carried.is_some() {
                return Ok(());
            }
        }
        self.far.clear();
        purpose
            .spans(world, pieces, offset, length, &mut self.far)
            .map_err(|cause| Trouble::BadReceive(Status::LocalProtection, cause))?;
        let copied = self.copy(
            Heading::Outward,
            arrival.requester,
            world.process(owner).ok_or(Trouble::Gone)?,
            Order::Any,
        )?;
        copied.map_err(|fault| {
            Trouble::of_fault(fault, Heading::Outward, |cause| {
                Trouble::BadReceive(Status::LocalProtection, cause)
            })
        })
    }

    /// Only memory that the server has not mapped is worth it.
    #[inline]
    fn carry(&self, purpose: &Purpose, piece: Piece, offset: u32, length: u32) -> Option<Carried> {
        let grant = purpose
            .check(&self.world.state.keys, piece.key, piece.address, piece.length.into())
            .ok()?;
        // It is read at once, so it must not pass a read whose copy is only planned.
        if self.mover.fetches()
            || offset + length > piece.length
            || !grant.is_plain()
            || grant.backing().starts_mapped()
        {
            return None;
        }
        let mut bytes = [0; CARRIED_BYTES];
        self.near.iter().try_fold(&mut bytes[..], |room, span| span.read_mapped(room))?;
        Some(Carried {
            to: Piece { address: piece.address + u64::from(offset), length, key: piece.key },
            bytes,
        })
    }

    /// Completes the receive. `completion` has what depends on the transport.
    #[inline]
    pub(super) fn complete_receive(
        &mut self,
        arrival: &Arrival<'_, '_>,
        mut completion: Completion,
    ) -> Result<(), Trouble> {
        let (header, route) = (&arrival.request.header, &arrival.way.path.route);
        if matches!(
            arrival.request.opcode,
            SendOpcode::SendWithImmediate | SendOpcode::WriteWithImmediate
        ) {
            (completion.flags, completion.immediate) =
                (completion.flags | CompletionFlags::IMMEDIATE, header.immediate);
        }
        (completion.source_queue_pair, completion.source_lid) =
            (arrival.source, arrival.way.source_lid);
        if completion.service_level == 0 {
            completion.service_level = route.service_level;
        }
        completion.destination_path_bits = arrival.way.end.as_ref().map_or(0, |end| end.path_bits);
        let mut extra = [0; CARRIED_BYTES];
        if let Some(Carried { to, bytes }) = self.plan.carried.take() {
            (completion.carry_to, completion.slot_or_key, completion.carried, extra) =
                (to.address, to.key, to.length as u8, bytes);
        }
        self.stage_receive(completion, header.flags.contains(SendFlags::SOLICITED), extra);
        Ok(())
    }

    /// Fails the receive that is being filled, and its queue pair.
    #[cold]
    pub(super) fn fail_receive(&mut self, status: Status, cause: Cause) -> Planning<()> {
        let Some(pair) = self.inbox.as_ref().map(|inbox| inbox.pair) else { return Ok(()) };
        self.break_pair(pair, None)?;
        let sender = self
            .arrivals
            .and_then(|frames| frames.first())
            .map_or(self.pair.key.index(), |frame| frame.label.slot);
        explain::failed_receive(
            self.world,
            pair,
            self.world.pairs.get(sender),
            self.bench.receive.id,
            status,
            cause,
        );
        self.end_receive(status, cause);
        Ok(())
    }

    pub(super) fn end_receive(&mut self, status: Status, cause: Cause) {
        let completion = Completion {
            opcode: CompletionOpcode::Receive as u8,
            status: status as u8,
            ..Completion::default()
        };
        self.stage_receive(completion, true, cause.encode());
    }

    /// Fails a queue pair whose receives are garbage.
    #[cold]
    pub(super) fn break_receiver(&mut self) -> Planning<()> {
        let Some((pair, shared)) =
            self.inbox.as_ref().map(|inbox| (inbox.pair, inbox.shared_queue()))
        else {
            return Ok(());
        };
        if let Some(queue) = shared {
            self.notify(EventKind::SharedReceiveQueueError, Subject::SharedQueue(queue.key))?;
        }
        self.break_pair(pair, Some(EventKind::QueuePairFatal))
    }

    #[inline]
    fn stage_receive(
        &mut self,
        completion: Completion,
        solicited: bool,
        extra: [u8; CARRIED_BYTES],
    ) {
        let Some(inbox) = &mut self.inbox else { return };
        inbox.receiver.holds = 0;
        let completion = Completion {
            id: self.bench.receive.id,
            queue_pair: inbox.pair.row.number,
            desk: self.bench.desk,
            ..completion
        };
        self.bench.staged.push(Staged {
            queue: inbox.completion_queue(),
            slot: inbox.pair.key.index(),
            solicited,
            completion,
            extra,
        });
    }
}
