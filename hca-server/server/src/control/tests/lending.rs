//! A queue pair between its holder and a service.

use softib_ipc::broker::DepositKey;
use softib_ipc::channel::StoredConnection;
use softib_ipc::store::Store;

use super::*;

/// A service that has borrowed a client's queue pair.
struct Loan {
    service: Service,
    borrowed: QueuePairHandle,
    ticket: Ticket,
    holder: Client,
    domain: ProtectionDomainHandle,
    completions: CompletionQueueHandle,
    queue_pair: QueuePairHandle,
    tables: Tables,
    rig: Rig,
}

struct Service {
    connection: StoredConnection<Hca>,
    journal: Journal,
    events: EventReceiver<Event>,
    _link: Link,
}

impl Service {
    fn connect(rig: &Rig) -> Self {
        let link = rig.link("cm");
        let (store, position) = Store::private(1, |layout| layout.value()).unwrap();
        let connection =
            StoredConnection::open(link.vault(), DepositKey::new(0, 0), 0, position).unwrap();
        let mut journal = store.journal(0);
        let step = journal.step();
        let answer =
            connection.call_with(&step, &Request::from(Subscribe), &[], Some(PATIENCE)).unwrap();
        step.commit();
        Self {
            connection,
            journal,
            events: EventReceiver::open(answer.descriptors).unwrap(),
            _link: link,
        }
    }

    fn call<C: Call>(&mut self, call: C) -> Result<C::Output, Refusal> {
        let step = self.journal.step();
        let answer = self.connection.call_with(&step, &call.into(), &[], Some(PATIENCE)).unwrap();
        step.commit();
        Ok(C::output(answer.reply.decode()?).unwrap())
    }

    #[track_caller]
    fn hears_that_the_lender_is_gone(&self) {
        let event = self.events.wait(Some(PATIENCE)).unwrap().decode();
        assert_eq!((event.kind(), event.user_data), (Some(EventKind::LenderGone), 77));
    }

    fn leave(mut self) {
        let step = self.journal.step();
        self.connection.close(&step);
        step.commit();
    }
}

fn borrow(ticket: Ticket) -> BorrowQueuePair {
    BorrowQueuePair { ticket, user_data: 77, hold_notifications: true }
}

fn loan() -> Loan {
    let rig = Rig::new(&[Hca::SERVICE, "cm"]);
    let tables = Tables::serve(&rig, new_subnet());
    let (holder, mut service) = (Client::open(&rig), Service::connect(&rig));
    let domain = holder.call(CreateProtectionDomain);
    let completions = holder.call(holder.completion_queue(None)).handle;
    let queue_pair = holder
        .call(holder.queue_pair(QueuePairKind::ReliableConnected, domain, completions))
        .handle;
    let ticket = holder.call(LendQueuePair { queue_pair });
    let borrowed = service.call(borrow(ticket)).unwrap().handle;
    Loan { service, borrowed, ticket, holder, domain, completions, queue_pair, tables, rig }
}

impl Tables {
    fn holds(&self) -> u32 {
        self.0.completion_queues.iter().map(|(_, queue)| queue.holds).sum()
    }
}

#[test]
fn only_the_borrower_modifies_until_it_gives_the_queue_pair_back() {
    let Loan { mut service, borrowed, holder, queue_pair, tables, rig: _rig, .. } = loan();
    assert_eq!(holder.try_call(initialise(queue_pair)).unwrap_err().rule(), "queue-pair-lent");
    assert_eq!(service.call(initialise(borrowed)), Ok(()));
    assert_eq!(holder.call(QueryQueuePair { queue_pair }).attributes.state, QueuePairState::Init);
    assert_eq!(
        service.call(RetireQueuePair { queue_pair: borrowed }).unwrap_err().rule(),
        "not-permitted"
    );
    assert_ne!(tables.holds(), 0);

    assert_eq!(service.call(Destroy { object: borrowed.into() }), Ok(()));
    assert_eq!(holder.try_call(initialise(queue_pair)), Ok(()));
    assert_eq!(tables.holds(), 0);
    assert!(service.events.pop().unwrap().is_none());
}

#[test]
fn only_a_service_with_the_very_ticket_can_borrow() {
    let Loan { mut service, ticket, holder, rig: _rig, .. } = loan();
    assert_eq!(holder.try_call(borrow(ticket)).unwrap_err().rule(), "not-permitted");
    assert_eq!(
        service.call(borrow(Ticket { secret: ticket.secret ^ 1, ..ticket })),
        Err(Refusal::BadTicket)
    );
    assert_eq!(service.call(borrow(Ticket::default())), Err(Refusal::BadTicket));
    assert!(service.call(borrow(ticket)).is_ok());
}

#[test]
fn destruction_frees_the_holder_at_once_and_the_number_when_given_back() {
    let Loan {
        mut service,
        borrowed,
        ticket,
        holder,
        domain,
        completions,
        queue_pair,
        tables,
        rig,
    } = loan();
    assert_eq!(holder.destroy(queue_pair), Ok(()));
    assert_eq!([holder.destroy(completions), holder.destroy(domain)], [Ok(()), Ok(())]);
    assert_eq!(holder.destroy(queue_pair).unwrap_err().rule(), "bad-handle");
    service.hears_that_the_lender_is_gone();
    assert_eq!(service.call(borrow(ticket)), Err(Refusal::BadTicket));
    assert_eq!(service.call(initialise(borrowed)), Ok(()));
    assert_eq!(tables.0.queue_pairs.len(), 1);

    assert_eq!(service.call(Destroy { object: borrowed.into() }), Ok(()));
    assert_eq!(tables.0.queue_pairs.len(), 0);
    service.leave();
    drop(holder);
    tables.assert_all_freed(&rig);
}

#[test]
fn revoking_voids_the_loan_and_the_ticket() {
    let Loan { mut service, borrowed, ticket, holder, queue_pair, tables, rig: _rig, .. } = loan();
    holder.call(RevokeLoans { queue_pair });
    service.hears_that_the_lender_is_gone();
    assert_eq!(service.call(initialise(borrowed)).unwrap_err().rule(), "bad-handle");
    assert_eq!(service.call(borrow(ticket)), Err(Refusal::BadTicket));
    assert_eq!(tables.holds(), 0);
    assert!(service.call(borrow(holder.call(LendQueuePair { queue_pair }))).is_ok());
}

#[test]
fn the_holder_may_die_while_its_queue_pair_is_lent() {
    for destroys_first in [false, true] {
        let Loan { service, holder, queue_pair, tables, rig, .. } = loan();
        if destroys_first {
            holder.destroy(queue_pair).unwrap();
        }
        drop(holder);
        service.hears_that_the_lender_is_gone();
        wait_until(|| tables.1.records.is_empty());
        assert!(service.events.pop().unwrap().is_none());
        service.leave();
        tables.assert_all_freed(&rig);
    }
}

#[test]
fn a_borrower_that_leaves_has_given_back() {
    let Loan { service, holder, queue_pair, tables, rig: _rig, .. } = loan();
    service.leave();
    wait_until(|| holder.try_call(initialise(queue_pair)).is_ok());
    assert_eq!(tables.holds(), 0);
}
