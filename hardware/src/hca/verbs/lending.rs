//! Lending a queue pair to the CM server. A ticket is a child of the holder's capability, and a loan
//! a child of that; so a loan ends, with its handle, when the holder destroys the queue pair.

use softib_hca_protocol::{
    BorrowQueuePair, BorrowedQueuePair, HoldNotifications, LendQueuePair, QueuePairHandle, Refusal,
    RevokeLoans, Ticket,
};
use softib_ipc::capability::{self, Handle};

use crate::hca::Turn;
use crate::hca::handles::{BORROWER, refusal};
use crate::hca::ledger::Record;
use crate::hca::relay::Loan;

impl Turn<'_> {
    pub fn lend_queue_pair(&mut self, call: &LendQueuePair) -> Result<Ticket, Refusal> {
        let (id, around) = (self.owned(call.queue_pair)?, self.around);
        if let Some(&ticket) = self.ledger.tickets.get(&id) {
            return Ok(ticket);
        }
        let handle = Handle::<Record>::from_bits(call.queue_pair.0);
        let offer = around.stored.capabilities.offer(around.step, self.caller, handle, BORROWER);
        let ticket = Ticket::from(offer.map_err(refusal)?);
        self.ledger.tickets.insert(id, ticket);
        Ok(ticket)
    }

    pub fn revoke_loans(&mut self, call: &RevokeLoans) -> Result<(), Refusal> {
        let (id, around) = (self.owned(call.queue_pair)?, self.around);
        let handle = Handle::<Record>::from_bits(call.queue_pair.0);
        around
            .stored
            .capabilities
            .revoke_descendants(around.step, self.caller, handle)
            .map_err(refusal)?;
        self.ledger.tickets.remove(&id);
        self.relay.set_loan(id, None);
        Ok(())
    }

    pub fn borrow_queue_pair(
        &mut self,
        call: &BorrowQueuePair,
    ) -> Result<BorrowedQueuePair, Refusal> {
        if !self.client().is_service {
            return Err(Refusal::NotPermitted { action: "borrow a queue pair".into() });
        }
        let around = self.around;
        let (handle, id) = around.step.attempt(|| {
            let loan = around.stored.capabilities.share(
                around.step,
                self.caller,
                capability::Ticket::<Record>::from(call.ticket),
            );
            let handle = QueuePairHandle(loan.map_err(refusal)?.to_bits());
            let (id, _) = self.held(handle)?;
            match &self.relay.pairs[&id] {
                pair if pair.loan.is_some() => Err(Refusal::Lent { number: pair.device.number }),
                _ => Ok((handle, id)),
            }
        })?;
        self.relay.set_loan(id, Some(Loan { holds_notifications: call.hold_notifications }));
        let pair = self.pair(id);
        Ok(BorrowedQueuePair {
            handle,
            number: pair.device.number,
            kind: pair.kind,
            adapter: around.model.guid(),
            host: pair.owner.host,
            capacity: pair.capacity,
            shares_receives: pair.receives.is_none(),
        })
    }

    pub fn hold_notifications(&mut self, call: &HoldNotifications) -> Result<(), Refusal> {
        let (id, false) = self.held(call.queue_pair)? else {
            return Err(Refusal::NotPermitted { action: "hold back its own notifications".into() });
        };
        self.relay.set_loan(id, Some(Loan { holds_notifications: call.held }));
        Ok(())
    }
}
