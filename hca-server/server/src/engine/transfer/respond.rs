//! The responder's side of the connected transports.

use softib_hca_protocol::queues::{
    ATOMIC_BYTES, Access, Cause, Completion, CompletionFlags, CompletionOpcode, Discard,
    SendOpcode, Side, Status,
};
use softib_hca_protocol::{EventKind, QueuePairKind};
use softib_transport::{
    Admission, Answer, Burst, Operation, Rejection, Responder, Service, Target, Violation,
};

use super::Arrival;
use crate::engine::batch::{Batch, Heading, Interruption, Planning};
use crate::engine::memory::{Fault, Order};
use crate::engine::queues::Inbox;
use crate::engine::world::Pair;
use crate::engine::{Process, explain};
use crate::state::Purpose;

#[derive(Clone, Copy)]
pub enum Reply {
    Answer(Answer),
    Silence,
    /// The requester's own memory failed at this address.
    Unreadable(u64),
}

/// Why a burst was not executed.
pub enum Trouble {
    Interrupted(Interruption),
    NotReady,
    /// The request is at fault.
    Refused(Rejection, Cause),
    /// The receive that it took is at fault, and fails with this status.
    BadReceive(Status, Cause),
    /// The responder's ring is garbage.
    Garbage,
    /// The responder's process is gone.
    Gone,
    Unreadable(u64),
}

impl From<Interruption> for Trouble {
    fn from(interruption: Interruption) -> Self {
        Self::Interrupted(interruption)
    }
}

impl Trouble {
    /// `blame` makes the trouble of a fault in the responder's memory.
    #[cold]
    pub(super) fn of_fault(
        fault: Fault,
        heading: Heading,
        blame: impl FnOnce(Cause) -> Self,
    ) -> Self {
        if fault.in_source == (heading == Heading::Outward) {
            Self::Unreadable(fault.address)
        } else if fault.is_gone {
            Self::Gone
        } else {
            blame(Cause::Unmapped { side: Side::Remote, address: fault.address })
        }
    }
}

impl<'a> Batch<'a> {
    #[inline]
    pub(super) fn respond(
        &mut self,
        link: &'a Pair,
        arrival: &Arrival<'a, '_>,
        burst: &Burst,
    ) -> Planning<Reply> {
        if link.row.kind() == QueuePairKind::EndToEndContext {
            return self.respond_to_reliable_datagram(link, arrival, burst);
        }
        let service = match link.row.kind() {
            QueuePairKind::UnreliableConnected => Service::UnreliableConnection,
            _ => Service::ReliableConnection,
        };
        let mut responder = self.open_inbox(link)?.receiver.responder;
        let reply = self.admit(link, &mut responder, service, arrival, burst)?;
        self.open_inbox(link)?.receiver.responder = responder;
        Ok(reply)
    }

    /// Runs a burst through a responder. The batch's inbox is the queue pair that it is for.
    #[inline]
    pub(super) fn admit(
        &mut self,
        link: &'a Pair,
        responder: &mut Responder,
        service: Service,
        arrival: &Arrival<'a, '_>,
        burst: &Burst,
    ) -> Planning<Reply> {
        let (mtu, expected) = (link.row.mtu().bytes(), responder.expected());
        let out_of_sequence = Discard::Sequence { sent: burst.psn, expected };
        let outcome = match responder.admit(burst, service, mtu) {
            Admission::Execute { offset, target } => self
                .execute(link, arrival, burst, offset, target)
                .map(|()| responder.executed(burst)),
            Admission::Repeat => self.repeat(link, arrival, burst),
            Admission::Answer(answer) => {
                self.discard(arrival, out_of_sequence).map(|()| answer).map_err(Trouble::from)
            }
            Admission::Ignore => return self.silence(arrival, out_of_sequence),
            Admission::Invalid(violation) => Err(Trouble::Refused(
                Rejection::InvalidRequest,
                match violation {
                    Violation::Mtu => Cause::MtuMismatch { sender: burst.mtu, receiver: mtu },
                    Violation::Message => Cause::BrokenMessage,
                },
            )),
        };
        match outcome {
            Ok(answer) => Ok(Reply::Answer(answer)),
            Err(trouble) => self.handle_trouble(trouble, link, responder, service, arrival, burst),
        }
    }

    #[inline]
    fn execute(
        &mut self,
        link: &'a Pair,
        arrival: &Arrival<'a, '_>,
        burst: &Burst,
        offset: u32,
        target: Target,
    ) -> Result<(), Trouble> {
        self.choose_queue(arrival)?;
        let opcode = arrival.request.opcode;
        match burst.operation {
            Operation::Send => {
                if burst.last && opcode == SendOpcode::SendWithInvalidate {
                    self.alone()?;
                }
                self.take_receive(link.row.kind() != QueuePairKind::UnreliableConnected)?;
                self.fill_receive(arrival, offset, burst.length, burst.first && burst.last)?;
                if burst.last {
                    self.complete_message(
                        arrival,
                        CompletionOpcode::Receive,
                        offset + burst.length,
                    )?;
                }
            }
            Operation::Write => {
                let (owner, order) = self.aim(
                    Access::REMOTE_WRITE,
                    target,
                    offset,
                    burst.length,
                    opcode == SendOpcode::AtomicWrite,
                )?;
                let completes = burst.last && opcode == SendOpcode::WriteWithImmediate;
                if completes {
                    self.take_receive(link.row.kind() != QueuePairKind::UnreliableConnected)?;
                }
                self.plan.leads_convoy = opcode == SendOpcode::Write && self.arrivals.is_none();
                self.access(
                    Heading::Outward,
                    arrival,
                    owner,
                    if burst.last { order } else { Order::Any },
                )?;
                if completes {
                    self.complete_message(
                        arrival,
                        CompletionOpcode::ReceiveWriteWithImmediate,
                        target.length,
                    )?;
                }
            }
            Operation::Read => self.read(arrival, burst)?,
            Operation::Atomic => self.execute_atomic(link, arrival, burst)?,
        }
        Ok(())
    }

    #[cold]
    fn repeat(
        &mut self,
        link: &'a Pair,
        arrival: &Arrival<'a, '_>,
        burst: &Burst,
    ) -> Result<Answer, Trouble> {
        self.choose_queue(arrival)?;
        match burst.operation {
            Operation::Read => self.read(arrival, burst)?,
            _ => self.repeat_atomic(link, arrival, burst)?,
        }
        Ok(Answer::Response { psn: burst.psn, packets: burst.packets })
    }

    #[inline]
    fn read(&mut self, arrival: &Arrival<'a, '_>, burst: &Burst) -> Result<(), Trouble> {
        let (owner, _) = self.aim(Access::REMOTE_READ, burst.target, 0, burst.length, false)?;
        self.access(Heading::Back, arrival, owner, Order::Any)
    }

    #[inline]
    fn access(
        &mut self,
        heading: Heading,
        arrival: &Arrival<'a, '_>,
        owner: &'a Process,
        order: Order,
    ) -> Result<(), Trouble> {
        let copied = self.copy(heading, arrival.requester, owner, order)?;
        copied.map_err(|fault| {
            Trouble::of_fault(fault, heading, |cause| Trouble::Refused(Rejection::Access, cause))
        })
    }

    #[inline]
    pub(super) fn inbox(&mut self) -> Result<&mut Inbox<'a>, Trouble> {
        self.inbox.as_mut().ok_or(Trouble::Gone)
    }

    /// Checks a remote access, and makes `length` bytes of the target, from `offset` on, the
    /// batch's `far` spans. Returns their owner, and the order in which a write is placed.
    #[inline]
    pub(super) fn aim(
        &mut self,
        needed: Access,
        target: Target,
        offset: u32,
        length: u32,
        is_atomic: bool,
    ) -> Result<(&'a Process, Order), Trouble> {
        let world = self.world;
        let inbox = self.inbox()?;
        let (pair, (owner, domain)) = (inbox.pair, inbox.remote_owner());
        if !pair.row.access.contains(needed) {
            return Err(Trouble::Refused(
                Rejection::InvalidRequest,
                Cause::Disabled { needed, granted: pair.row.access },
            ));
        }
        if is_atomic && !target.address.is_multiple_of(ATOMIC_BYTES.into()) {
            return Err(Trouble::Refused(
                Rejection::InvalidRequest,
                Cause::BadAtomic { address: target.address, length: length.into() },
            ));
        }
        let owner = world.process(owner).ok_or(Trouble::Gone)?;
        self.far.clear();
        if target.length == 0 {
            return Ok((owner, Order::Any));
        }
        let purpose = Purpose { side: Side::Remote, domain, queue_pair: pair.key, needed };
        let refuse =
            |problem| Trouble::Refused(Rejection::Access, purpose.cause(target.key, problem));
        let grant = purpose
            .check(&world.state.keys, target.key, target.address, target.length.into())
            .map_err(refuse)?;
        grant.spans(world, offset, length, &mut self.far).map_err(refuse)?;
        let is_relaxed = world.strict && grant.row.access.contains(Access::RELAXED_ORDERING);
        Ok((owner, if is_relaxed { Order::EndFirst } else { Order::EndLast }))
    }

    #[inline]
    fn complete_message(
        &mut self,
        arrival: &Arrival<'a, '_>,
        opcode: CompletionOpcode,
        length: u32,
    ) -> Result<(), Trouble> {
        let mut completion = Completion { opcode: opcode as u8, length, ..Completion::default() };
        if arrival.request.opcode == SendOpcode::SendWithInvalidate {
            let (key, inbox) = (arrival.request.header.immediate, self.inbox()?);
            let (queue_pair, domain) = (inbox.pair.key, inbox.remote_owner().1);
            let refuse = |problem| {
                Trouble::BadReceive(
                    Status::LocalAccess,
                    Cause::Key { side: Side::Remote, key, problem },
                )
            };
            self.invalidate(key, Side::Remote, domain, queue_pair).map_err(refuse)?;
            (completion.flags, completion.immediate) = (CompletionFlags::INVALIDATED, key);
        }
        let partition_index = self.peer.as_ref().map_or(0, |peer| peer.way_back.path.pkey_index);
        self.complete_receive(arrival, Completion { partition_index, ..completion })
    }

    #[cold]
    fn handle_trouble(
        &mut self,
        trouble: Trouble,
        link: &'a Pair,
        responder: &mut Responder,
        service: Service,
        arrival: &Arrival<'a, '_>,
        burst: &Burst,
    ) -> Planning<Reply> {
        let Some(pair) = self.inbox.as_ref().map(|inbox| inbox.pair) else {
            return Ok(Reply::Silence);
        };
        let is_unreliable = service == Service::UnreliableConnection;
        let (why, cause) = match trouble {
            Trouble::Interrupted(interruption) => return Err(interruption),
            Trouble::Unreadable(address) => return Ok(Reply::Unreadable(address)),
            Trouble::Gone => return self.silence(arrival, Discard::NotReceiving(pair.row.number)),
            Trouble::NotReady if is_unreliable => {
                responder.abandon();
                return self.silence(arrival, Discard::NoReceive);
            }
            Trouble::NotReady => {
                return Ok(Reply::Answer(responder.not_ready(link.row.min_rnr_timer)));
            }
            Trouble::Refused(why, cause) => {
                self.alone()?;
                let is_immediate = arrival.request.opcode == SendOpcode::WriteWithImmediate
                    && burst.last
                    && burst.packets == 1;
                let is_foreign = arrival.way.crosses_network();
                if is_foreign {
                    explain::refused_request(self.world, pair, arrival, cause);
                }
                match service {
                    // The packet with the immediate data takes a receive, which reports the error.
                    Service::ReliableConnection
                        if why == Rejection::Access
                            && is_immediate
                            && self.take_receive(false).is_ok() =>
                    {
                        self.fail_receive(Status::LocalAccess, cause)?
                    }
                    Service::ReliableConnection => {
                        let event = if why == Rejection::Access {
                            EventKind::AccessViolation
                        } else {
                            EventKind::InvalidRequest
                        };
                        self.break_pair(pair, Some(event))?;
                    }
                    Service::UnreliableConnection if !is_foreign => {
                        self.explain_refusal(arrival.request.header.id, cause)
                    }
                    Service::UnreliableConnection | Service::ReliableDatagram => {}
                }
                (why, cause)
            }
            Trouble::BadReceive(status, cause) => {
                self.fail_receive(status, cause)?;
                (
                    if status == Status::LocalLength {
                        Rejection::InvalidRequest
                    } else {
                        Rejection::Operation
                    },
                    cause,
                )
            }
            Trouble::Garbage => {
                self.break_receiver()?;
                explain::garbage(self.world, pair, "receive");
                (Rejection::Operation, Cause::Refused)
            }
        };
        responder.abandon();
        self.plan.refusal = Some(cause);
        Ok(Reply::Answer(Answer::Rejected { psn: burst.psn, why }))
    }
}
