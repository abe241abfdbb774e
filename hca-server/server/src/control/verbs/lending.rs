//! Lending queue pairs. A ticket is a child of the lender's capability, and a loan a child of that.

use softib_hca_protocol::{
    BorrowQueuePair, BorrowedQueuePair, EventKind, HoldNotifications, LendQueuePair,
    QueuePairHandle, Refusal, RevokeLoans, Ticket,
};
use softib_ipc::capability::{self, Rights};
use softib_ipc::channel::ClientId;
use softib_ipc::field;
use softib_ipc::store::Key;

use crate::control::ledger::{Holder, Record};
use crate::control::objects::{BORROWER, Held, refusal};
use crate::control::turn::{Change, Turn};
use crate::state::QueuePair;

impl Turn<'_> {
    pub fn lend_queue_pair(&mut self, call: &LendQueuePair) -> Result<Ticket, Refusal> {
        let held = self.held(call.queue_pair)?;
        let (key, holder) = self.holder(&held).ok_or(Refusal::BadTicket)?;
        if holder.ticket != Ticket::default() {
            return Ok(holder.ticket);
        }
        let offer = self.ledger.capabilities.offer(self.step, self.caller, held.handle, BORROWER);
        let ticket = Ticket::from(offer.map_err(refusal)?);
        self.ledger.holders.set_field(self.step, key, field!(Holder, ticket), &ticket);
        Ok(ticket)
    }

    pub fn revoke_loans(&mut self, call: &RevokeLoans) -> Result<(), Refusal> {
        self.revoke_descendants(&self.owned(call.queue_pair)?);
        Ok(())
    }

    pub fn borrow_queue_pair(
        &mut self,
        call: &BorrowQueuePair,
    ) -> Result<BorrowedQueuePair, Refusal> {
        if self.client().is_service == 0 {
            return Err(Refusal::NotPermitted { action: "borrow a queue pair".into() });
        }
        let ticket = capability::Ticket::<Record>::from(call.ticket);
        let loan =
            self.ledger.capabilities.share(self.step, self.caller, ticket).map_err(refusal)?;
        let handle = QueuePairHandle(loan.to_bits());
        let held = self.held(handle)?;
        if held.record.is_released != 0 {
            return Err(Refusal::BadTicket);
        }
        let holder = self.listen(held.key, loan, call.user_data)?;
        self.ledger.holders.set_field(self.step, holder, field!(Holder, is_borrower), &1);
        self.set_hold(held.row(), holder, call.hold_notifications);
        let (row, status) = (self.queue_pair_row(held.row()), self.status(held.row()));
        Ok(BorrowedQueuePair {
            handle,
            number: row.number,
            kind: row.kind(),
            adapter: self.guid_of(row.node),
            host: held.record.host,
            capacity: status.capacity,
            shares_receives: !row.shared_queue.is_none(),
        })
    }

    pub fn hold_notifications(&mut self, call: &HoldNotifications) -> Result<(), Refusal> {
        let held = self.held(call.queue_pair)?;
        let not_permitted =
            || Refusal::NotPermitted { action: "hold back its own notifications".into() };
        let (holder, _) =
            self.holder(&held).filter(|_| held.is_borrowed).ok_or_else(not_permitted)?;
        self.set_hold(held.row(), holder, call.held);
        Ok(())
    }

    pub fn is_lent(&self, record: Key<Record>) -> bool {
        self.holders(record).any(|(_, holder)| holder.is_borrower != 0)
    }

    pub fn check_not_lent(&self, held: &Held) -> Result<(), Refusal> {
        let number = self.queue_pair_row(held.row()).number;
        if self.is_lent(held.key) { Err(Refusal::Lent { number }) } else { Ok(()) }
    }

    /// Ends a lent queue pair for its holder at once, and for its borrowers when they are done.
    pub fn destroy_when_given_back(&mut self, held: &Held) {
        self.strip(held.row());
        self.ledger.records.set_field(self.step, held.key, field!(Record, is_released), &1);
        self.tell_holders(held.key, EventKind::LenderGone, |holder| holder.is_borrower != 0);
    }

    pub fn revoke_descendants(&mut self, held: &Held) {
        let revoked =
            self.ledger.capabilities.revoke_descendants(self.step, self.caller, held.handle);
        if let (Ok(()), Some((key, _))) = (revoked, self.holder(held)) {
            self.ledger.holders.set_field(
                self.step,
                key,
                field!(Holder, ticket),
                &Ticket::default(),
            );
            self.drop_former_holders(held.key, self.caller);
        }
    }

    /// Forgets the holders whose handles `revoker` has just revoked, and tells those who lose a loan.
    pub fn drop_former_holders(&mut self, record: Key<Record>, revoker: ClientId) {
        let (ledger, row) = (self.ledger, self.ledger.record(record));
        for (key, holder) in self.holders(record) {
            if ledger.capabilities.check(holder.client, holder.handle, Rights::NONE).is_ok() {
                continue;
            }
            if holder.is_borrower != 0 {
                self.set_hold(row.row(), key, false);
                if holder.client != revoker && row.is_released == 0 {
                    self.tell(record, &holder, EventKind::LenderGone);
                }
            }
            ledger.holders_of(record).remove(self.step, key);
            ledger.holders.remove(self.step, key);
        }
        if row.is_released != 0 && !self.is_lent(record) {
            self.holders(record).for_each(|(_, lender)| self.revoke(lender.client, lender.handle));
        }
    }

    /// Has one holder keep back the notifications of a queue pair's completion queues, or not.
    pub fn set_hold(&mut self, queue_pair: Key<QueuePair>, holder: Key<Holder>, holds: bool) {
        let (field, holds) = (field!(Holder, holds_notifications), u32::from(holds));
        if self.ledger.holders.get_field(holder, field).is_none_or(|held| held == holds) {
            return;
        }
        self.ledger.holders.set_field(self.step, holder, field, &holds);
        let row = self.queue_pair_row(queue_pair);
        for queue in
            [row.send_completions, row.receive_completions].into_iter().filter_map(Key::some)
        {
            self.state.completion_queues.update(self.step, queue, |queue| {
                queue.holds = if holds != 0 { queue.holds + 1 } else { queue.holds - 1 };
            });
            self.changes.push(Change::CompletionQueue(queue.index()));
        }
    }
}
