//! Queue pairs that a client has lent, which the server takes through their states.

use softib_cm_protocol::{EventKind, Lend, Refusal, RejectReason, Transition, Transport};
use softib_connection::{Connection, Outcome};
use softib_hca_protocol::{
    AttributeMask, BorrowQueuePair, BorrowedQueuePair, Call, Destroy, HoldNotifications,
    ModifyQueuePair, QueuePairAttributes, QueuePairHandle, QueuePairState,
};
use softib_runtime::Explanation;

use super::transitions::access;
use super::{Manager, Result, now};
use crate::tables::{ConnectionKey, ConnectionRow, Flags, Id, IdKey, Phase, WaitingEvent};

/// 0.64 ms. Linux proposes 655 ms, which a lender has no way to change.
const RNR_TIMER: u8 = 12;

impl Manager<'_> {
    fn ask_adapter<C: Call>(&self, call: C) -> Result<C::Output> {
        let failed = |error| Refusal::invalid(format!("the HCA server does not answer: {error}"));
        let answer = self.hca.call(self.step, &call.into()).map_err(failed)?;
        C::output(answer.decode().map_err(Refusal::QueuePair)?).ok_or(Refusal::Malformed)
    }

    fn modify(&self, id: &Id, Transition { mask, attributes }: Transition) -> Result<()> {
        self.ask_adapter(ModifyQueuePair { queue_pair: id.loan, mask, attributes })
    }

    fn move_to(&self, id: &Id, state: QueuePairState, mask: AttributeMask) -> Result<()> {
        let attributes = QueuePairAttributes { state, ..QueuePairAttributes::default() };
        self.modify(id, Transition { mask: mask | AttributeMask::STATE, attributes })
    }

    pub(super) fn borrow(&mut self, key: IdKey, mut id: Id, request: Lend) -> Result<()> {
        if id.has(Flags::LENT) {
            return Err(Refusal::invalid("the identifier has a queue pair already"));
        }
        if id.phase == Phase::LISTENING {
            return Err(id.cannot("take a queue pair"));
        }
        let initial = self.plan(&id, None, QueuePairState::Init)?;
        let hold_notifications =
            request.hold_notifications && id.transport() != Transport::Datagram;
        let (ticket, user_data) = (request.ticket, key.to_bits());
        let borrowed =
            self.ask_adapter(BorrowQueuePair { ticket, user_data, hold_notifications })?;
        (id.loan, id.lent_number) = (borrowed.handle, borrowed.number);
        id.flags.insert(Flags::LENT);
        id.flags.remove(Flags::FLUSHED);
        id.flags.set(Flags::SHARES_RECEIVES, borrowed.shares_receives);
        id.flags.set(Flags::NOTIFICATIONS_HELD, hold_notifications);
        self.initialise(&id, &borrowed, initial).inspect_err(|_| self.return_loan(id.loan))?;
        self.save(key, &id);
        Ok(())
    }

    fn initialise(&self, id: &Id, borrowed: &BorrowedQueuePair, initial: Transition) -> Result<()> {
        let BorrowedQueuePair { adapter, kind, .. } = *borrowed;
        if adapter != id.adapter || !id.transport().suits(kind) {
            return Err(Refusal::invalid(format!(
                "the queue pair is {kind} on adapter {adapter}; the identifier is {:?} on {}",
                id.transport(),
                id.adapter,
            )));
        }
        self.modify(id, initial)?;
        if id.transport() == Transport::Datagram {
            self.move_to(id, QueuePairState::ReadyToReceive, AttributeMask::empty())?;
            self.move_to(id, QueuePairState::ReadyToSend, AttributeMask::SQ_PSN)?;
        }
        Ok(())
    }

    /// Takes the lent queue pair of a connection, if there is one, to RTS.
    pub(super) fn make_ready(&self, id: &Id, connection: &Connection) -> Result<()> {
        if !id.has(Flags::LENT) || id.transport() == Transport::Datagram {
            return Ok(());
        }
        let mut receiving = self.plan(id, Some(connection), QueuePairState::ReadyToReceive)?;
        receiving.mask |= AttributeMask::ACCESS_FLAGS;
        receiving.attributes.access = access(connection);
        receiving.attributes.min_rnr_timer = RNR_TIMER;
        self.modify(id, receiving)?;
        self.modify(id, self.plan(id, Some(connection), QueuePairState::ReadyToSend)?)
    }

    /// Answers a reply in the lender's place, and returns the event that tells how that went.
    pub(super) fn complete_for_lender(
        &mut self,
        key: ConnectionKey,
        mut row: ConnectionRow,
        id: &Id,
    ) -> WaitingEvent {
        let (outcome, event) = match self.make_ready(id, &row.connection) {
            Ok(()) => (row.connection.confirm(), WaitingEvent::new(row.id, EventKind::ESTABLISHED)),
            Err(refusal) => {
                self.explain_loan(id, &refusal);
                let event = WaitingEvent::failed(row.id, EventKind::CONNECT_ERROR, refusal.errno());
                (row.connection.reject(now(), RejectReason::CONSUMER, &[]), event)
            }
        };
        self.conclude(key, &row, outcome.unwrap_or_else(|_| Outcome::default()), None);
        event
    }

    pub(super) fn rearm(&self, id: &Id, connection: &Connection) {
        if id.has(Flags::LENT) {
            let plan = self.plan(id, Some(connection), QueuePairState::ReadyToSend);
            if let Err(refusal) = plan.and_then(|plan| self.modify(id, plan)) {
                self.explain_loan(id, &refusal);
            }
        }
    }

    /// Puts a connection's lent queue pair in error, which completes all that is posted to it.
    pub(super) fn flush(&self, id: &mut Id) {
        let is_connected = id.transport() != Transport::Datagram;
        if id.has(Flags::LENT) && !id.has(Flags::FLUSHED) && is_connected {
            id.flags.insert(Flags::FLUSHED);
            // This fails only if the queue pair is gone, which flushes it too.
            let _ = self.move_to(id, QueuePairState::Failed, AttributeMask::empty());
        }
    }

    /// The client has taken an event of this kind.
    pub(super) fn release_notifications(&mut self, key: IdKey, id: &Id, kind: EventKind) {
        let settles = matches!(
            kind,
            EventKind::ESTABLISHED
                | EventKind::REJECTED
                | EventKind::UNREACHABLE
                | EventKind::CONNECT_ERROR
                | EventKind::DISCONNECTED
        );
        if settles && id.has(Flags::LENT | Flags::NOTIFICATIONS_HELD) {
            let _ = self.ask_adapter(HoldNotifications { queue_pair: id.loan, held: false });
            self.save(key, &Id { flags: id.flags - Flags::NOTIFICATIONS_HELD, ..*id });
        }
    }

    /// A queue pair that never had a connection goes back as it is.
    pub(super) fn give_back(&self, id: &mut Id) {
        if id.has(Flags::LENT) {
            if id.phase == Phase::CONNECTING {
                self.flush(id);
            }
            self.return_loan(id.loan);
            id.flags.remove(Flags::LENT);
        }
    }

    fn return_loan(&self, loan: QueuePairHandle) {
        // A loan that its lender has revoked is gone already.
        let _ = self.ask_adapter(Destroy { object: loan.into() });
    }

    fn explain_loan(&self, id: &Id, refusal: &Refusal) {
        let text = format!("the connection to {} cannot be made ready: {refusal}", id.remote);
        let explanation = Explanation::new(refusal.rule(), text).fix(refusal.fix());
        self.explain(id.process, explanation.queue_pair(id.lent_number));
    }
}
