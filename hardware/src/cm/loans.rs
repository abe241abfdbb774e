//! Queue pairs that a client has lent. The kernel says which attributes each state needs, and the
//! HCA server sets them.

use softib_cm_protocol::{Lend, Parameters, Refusal, Transition, Transport};
use softib_hca_protocol::{
    AttributeMask, BorrowQueuePair, BorrowedQueuePair, Call, Destroy, HoldNotifications,
    ModifyQueuePair, QueuePairAttributes, QueuePairHandle, QueuePairState,
};
use softib_ipc::store::Key;
use softib_wire::Qpn;

use super::{HANDLES, Manager, Result};
use crate::Id;
use crate::routes::translate_routes;

/// 0.64 ms. Linux proposes 655 ms, which a lender has no way to change.
const RNR_TIMER: u8 = 12;

#[derive(Clone, Copy)]
pub struct Loan {
    handle: QueuePairHandle,
    row: Key<QueuePairHandle>,
    pub number: Qpn,
    pub shares_receives: bool,
    is_datagram: bool,
    holds_notifications: bool,
    has_had_connection: bool,
}

impl Manager<'_> {
    pub fn borrow(&mut self, id: Id, call: &Lend) -> Result<()> {
        if self.identifier(id).loan.is_some() {
            return Err(Refusal::invalid("the identifier has a queue pair already"));
        }
        let initial = self.plan(id, QueuePairState::Init)?;
        let transport = self.system_of(id).details().transport;
        let is_datagram = transport == Transport::Datagram;
        let hold_notifications = call.hold_notifications && !is_datagram;
        let BorrowedQueuePair { handle, number, kind, shares_receives, .. } =
            self.ask_adapter(BorrowQueuePair {
                ticket: call.ticket,
                user_data: 0,
                hold_notifications,
            })?;
        let prepare = || {
            if !transport.suits(kind) {
                return Err(Refusal::invalid(format!(
                    "the queue pair is {kind}; the identifier is {transport:?}"
                )));
            }
            self.modify(handle, initial)?;
            if is_datagram {
                self.move_to(handle, QueuePairState::ReadyToReceive, AttributeMask::empty())?;
                self.move_to(handle, QueuePairState::ReadyToSend, AttributeMask::SQ_PSN)?;
            }
            self.loans
                .insert(self.step, &handle)
                .map_err(|_| Refusal::Exhausted { kind: "loan".into(), limit: HANDLES })
        };
        let row = prepare().inspect_err(|_| self.return_loan(handle))?;
        self.identifier(id).loan = Some(Loan {
            handle,
            row,
            number,
            shares_receives,
            is_datagram,
            holds_notifications: hold_notifications,
            has_had_connection: false,
        });
        Ok(())
    }

    pub fn plan(&self, id: Id, state: QueuePairState) -> Result<Transition> {
        let Transition { mask, attributes } = self.identifiers[&id].system.plan(state)?;
        Ok(Transition { mask, attributes: translate_routes(&self.adapter, attributes) })
    }

    /// Whether the server, and not the client, answers for the queue pair of this connection.
    pub fn has_connected_loan(&self, id: Id) -> bool {
        self.connected_loan(id).is_some()
    }

    /// Takes the lent queue pair of a connection, if there is one, to RTS. The kernel knows the
    /// passive side's depths only once it has accepted, so those are given.
    pub fn make_ready(&self, id: Id, accepted: Option<&Parameters>) -> Result<()> {
        let Some(handle) = self.connected_loan(id) else { return Ok(()) };
        let [initial, receiving, sending] =
            [QueuePairState::Init, QueuePairState::ReadyToReceive, QueuePairState::ReadyToSend]
                .map(|state| self.plan(id, state));
        let (initial, mut receiving, mut sending) = (initial?, receiving?, sending?);
        receiving.attributes.min_rnr_timer = RNR_TIMER;
        if let Some(parameters) = accepted {
            receiving.attributes.responder_depth = parameters.responder_resources;
            sending.attributes.initiator_depth = parameters.initiator_depth;
        }
        [initial, receiving, sending].into_iter().try_for_each(|plan| self.modify(handle, plan))
    }

    pub fn note_connection(&mut self, id: Id) {
        self.identifier(id).loan.iter_mut().for_each(|loan| loan.has_had_connection = true);
    }

    /// Puts a connection's lent queue pair in error, which completes all that is posted to it.
    pub fn flush(&self, id: Id) {
        self.connected_loan(id).into_iter().for_each(|handle| self.fail(handle));
    }

    pub fn release_notifications(&mut self, id: Id) {
        if let Some(loan) = self.identifier(id).loan.as_mut().filter(|it| it.holds_notifications) {
            loan.holds_notifications = false;
            let queue_pair = loan.handle;
            let _the_queue_pair_is_gone =
                self.ask_adapter(HoldNotifications { queue_pair, held: false });
        }
    }

    /// A queue pair that never had a connection goes back as it is.
    pub fn give_back(&mut self, id: Id) {
        if let Some(loan) = self.identifier(id).loan.take() {
            if loan.has_had_connection && !loan.is_datagram {
                self.fail(loan.handle);
            }
            self.return_loan(loan.handle);
            self.loans.remove(self.step, loan.row);
        }
    }

    /// The kernel has ended a predecessor's connections. This ends the waits on their queue pairs.
    pub fn fail_orphaned_loans(&self) {
        for (row, handle) in self.loans.iter().collect::<Vec<_>>() {
            self.fail(handle);
            self.return_loan(handle);
            self.loans.remove(self.step, row);
            self.step.checkpoint();
        }
    }

    fn connected_loan(&self, id: Id) -> Option<QueuePairHandle> {
        self.identifiers[&id].loan.filter(|loan| !loan.is_datagram).map(|loan| loan.handle)
    }

    fn fail(&self, handle: QueuePairHandle) {
        let _the_queue_pair_is_gone =
            self.move_to(handle, QueuePairState::Failed, AttributeMask::empty());
    }

    fn return_loan(&self, handle: QueuePairHandle) {
        let _the_queue_pair_is_gone = self.ask_adapter(Destroy { object: handle.into() });
    }

    fn move_to(
        &self,
        handle: QueuePairHandle,
        state: QueuePairState,
        mask: AttributeMask,
    ) -> Result<()> {
        let attributes = QueuePairAttributes { state, ..QueuePairAttributes::default() };
        self.modify(handle, Transition { mask: mask | AttributeMask::STATE, attributes })
    }

    fn modify(
        &self,
        queue_pair: QueuePairHandle,
        Transition { mask, attributes }: Transition,
    ) -> Result<()> {
        self.ask_adapter(ModifyQueuePair { queue_pair, mask, attributes })
    }

    fn ask_adapter<C: Call>(&self, call: C) -> Result<C::Output> {
        let failed = |error| Refusal::invalid(format!("the HCA server does not answer: {error}"));
        let answer = self.hca.call(self.step, &call.into()).map_err(failed)?;
        C::output(answer.decode().map_err(Refusal::QueuePair)?).ok_or(Refusal::Malformed)
    }
}
