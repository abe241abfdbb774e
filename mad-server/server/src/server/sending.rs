//! A client's messages, and the transactions that they begin.

use std::time::Duration;

use softib_ipc::capability::Rights;
use softib_ipc::channel::{Badge, ClientId};
use softib_ipc::field;
use softib_ipc::memory::clock;
use softib_ipc::store::Key;
use softib_mad_protocol::{Event, EventKind, Expect, Outgoing, Refusal, limits};

use softib_wire::mad::rmpp::{self, RmppHeader};
use softib_wire::mad::{Header, MAD_SIZE, Mad, Method};
use zerocopy::FromZeros;

use super::{Agent, Server, Timer};

use crate::state::{Chain, ClientRow, Expectation, Identity, Phase, Standing, Transaction};

/// An event about what a client sent.
fn event_about(outgoing: &Outgoing, kind: EventKind) -> Event {
    let Outgoing { agent, address, mad, .. } = *outgoing;
    Event { agent, address, kind, pauses: 0, length: MAD_SIZE as u32, mad }
}

impl Transaction {
    pub(super) fn response_deadline(&self) -> u64 {
        clock::after(Duration::from_millis(self.timeout_ms.max(1).into()))
    }
}

impl Server<'_> {
    pub(super) fn send(&mut self, client: ClientId, badge: &Badge, outgoing: &Outgoing) {
        if outgoing.mad.header().is_response() && RmppHeader::of(&outgoing.mad).is_some() {
            self.make_room_for_response(client);
        }
        if outgoing.length == 0 {
            let mut staged =
                self.state.clients.get_field(client.index(), field!(ClientRow, staged));
            // If there is no room, the last segment finds the message incomplete.
            let _ = self.hold(client, &mut staged, &event_about(outgoing, EventKind::default()));
            return self.state.clients.set_field(
                self.step,
                client.index(),
                field!(ClientRow, staged),
                &staged,
            );
        }
        let mut staged = self.take_staged(client);
        if let Err(refusal) = self.send_message(client, badge, outgoing, &mut staged) {
            self.release(client, staged);
            self.explain_refusal(badge, &refusal);
            if outgoing.expect != Expect::Nothing {
                self.deliver(client, &event_about(outgoing, EventKind::REFUSED));
            }
        }
    }

    /// Takes the segments so far of the message that the client is handing over.
    pub(super) fn take_staged(&self, client: ClientId) -> Chain {
        let staged = self.state.clients.get_field(client.index(), field!(ClientRow, staged));
        if !staged.is_empty() {
            let none = Chain::default();
            self.state.clients.set_field(
                self.step,
                client.index(),
                field!(ClientRow, staged),
                &none,
            );
        }
        staged
    }

    /// Sends the message that `last` ends. After a refusal, `segments` is the caller's to release.
    fn send_message(
        &mut self,
        client: ClientId,
        badge: &Badge,
        last: &Outgoing,
        segments: &mut Chain,
    ) -> Result<(), Refusal> {
        let agent = self.sending_agent(client, badge, last)?;
        let is_segment = RmppHeader::of(&last.mad).is_some();
        let is_transfer = is_segment && agent.has_rmpp();
        check_length(last, segments.len() + 1, is_transfer)?;
        let mut header = last.mad.header();
        if !header.is_response() && header.method != Method::SEND {
            header.transaction =
                u64::from(agent.tag()) << 32 | header.transaction & u64::from(u32::MAX);
        }
        let mad = last.mad.with(&header);
        let row = transaction_for(&agent, last, &header, is_transfer);
        let is_duplicate = self.transactions.contains_key(&row.identity);
        // An agent that runs RMPP by itself sends many segments in one transaction.
        if !is_transfer && (row.expectation != Expectation::RESPONSE || is_segment && is_duplicate)
        {
            self.transmit(Some(client), &agent.queue_pair, &last.address, mad);
            return Ok(());
        }
        if is_duplicate {
            return Err(Refusal::DuplicateTransaction(header.transaction));
        }
        self.hold(client, segments, &agent.event(EventKind::default(), last.address, mad))?;
        let key = self.insert_transaction(
            &agent,
            Transaction { standing: Standing { kept: *segments, ..row.standing }, ..row },
        )?;
        if is_transfer {
            self.start_transfer(key, &header, last.length as usize);
        } else {
            self.transmit(Some(client), &agent.queue_pair, &last.address, mad);
        }
        Ok(())
    }

    fn sending_agent(
        &self,
        client: ClientId,
        badge: &Badge,
        outgoing: &Outgoing,
    ) -> Result<Agent, Refusal> {
        let key = self.state.capabilities.check(client, outgoing.agent, Rights::ALL)?.key();
        let agent = Agent { key, row: self.state.agents.rows().get(key.index()) };
        let (port, class) = (outgoing.address.port, outgoing.mad.class());
        if !agent.is_on(port) {
            return Err(Refusal::ForeignPort(port));
        }
        self.port_for(badge, port)?;
        if class.is_subnet_management() != agent.queue_pair.is_subnet_management() {
            return Err(Refusal::WrongQueuePair(class));
        }
        Ok(agent)
    }

    fn insert_transaction(
        &mut self,
        agent: &Agent,
        row: Transaction,
    ) -> Result<Key<Transaction>, Refusal> {
        if self.usage(agent.client).transactions >= limits::TRANSACTIONS {
            return Err(Refusal::Limit {
                what: "transactions of this client".into(),
                max: limits::TRANSACTIONS,
            });
        }
        let key = self.state.transactions.insert(self.step, &row);
        let key = key.map_err(|full| Refusal::Limit {
            what: "transactions in the fabric".into(),
            max: full.capacity,
        })?;
        self.state.transactions_of(agent.key).push_back(self.step, key);
        if row.is_response() {
            self.state.responses_of(agent.client).push_back(self.step, key);
        }
        self.change_usage(agent.client, |usage| usage.transactions += 1);
        self.transactions.insert(row.identity, key);
        self.timers.change(Timer::Transaction(key.to_bits()), 0, row.standing.deadline);
        if row.expectation == Expectation::RESPONSE {
            // The transaction ID is in use again, so its next response is no late duplicate.
            self.remove_terminating(&row.response_identity());
        }
        Ok(key)
    }

    pub(super) fn handle_transaction_timer(&mut self, key: Key<Transaction>) {
        let Some((agent, row)) = self.transaction(key) else { return };
        if row.standing.phase == Phase::SENDING {
            return self.handle_transfer_timer(key);
        }
        let Some(retries_left) = row.standing.retries_left.checked_sub(1) else {
            return self.finish_transaction(key, EventKind::TIMED_OUT);
        };
        self.set_standing(
            key,
            Standing { retries_left, deadline: row.response_deadline(), ..row.standing },
        );
        // A transfer has been acknowledged, so its retries only prolong the wait.
        if let Some(request) =
            self.state.packets.front(row.standing.kept).filter(|_| row.is_transfer == 0)
        {
            self.count(row.address.port, Some(agent.client), |counts| &mut counts.retries);
            self.transmit(Some(agent.client), &agent.queue_pair, &row.address, request.mad);
        }
    }

    pub(super) fn transaction(&self, key: Key<Transaction>) -> Option<(Agent, Transaction)> {
        let row = self.state.transactions.get(key)?;
        Some((self.agent(row.agent)?, row))
    }

    pub(super) fn set_standing(&mut self, key: Key<Transaction>, new: Standing) {
        let replace = |standing: &mut Standing| std::mem::replace(standing, new);
        if let Some(old) = self.state.transactions.update_field(
            self.step,
            key,
            field!(Transaction, standing),
            replace,
        ) {
            self.timers.change(Timer::Transaction(key.to_bits()), old.deadline, new.deadline);
        }
    }

    /// Ends a transaction that has no response, and tells its client if that wants to know.
    pub(super) fn finish_transaction(&mut self, key: Key<Transaction>, kind: EventKind) {
        let Some((agent, row)) = self.transaction(key) else { return };
        let mad = self.headers_of(&row);
        self.remove_transaction(key);
        if kind != EventKind::ACKNOWLEDGED {
            self.count(row.address.port, Some(agent.client), |counts| &mut counts.failures);
        }
        if row.expectation != Expectation::NOTHING {
            self.deliver(agent.client, &agent.event(kind, row.address, mad));
        }
    }

    pub(super) fn remove_transaction(&mut self, key: Key<Transaction>) {
        let Some((agent, row)) = self.transaction(key) else { return };
        self.state.transactions_of(agent.key).remove(self.step, key);
        if row.is_response() {
            self.state.responses_of(agent.client).remove(self.step, key);
        }
        self.state.transactions.remove(self.step, key);
        self.release(agent.client, row.standing.kept);
        self.change_usage(agent.client, |usage| usage.transactions -= 1);
        self.transactions.remove(&row.identity);
        self.timers.change(Timer::Transaction(key.to_bits()), row.standing.deadline, 0);
    }

    /// One of the transaction's MADs, for its headers.
    pub(super) fn headers_of(&self, row: &Transaction) -> Mad {
        let kept = self.state.packets.front(row.standing.kept);
        row.stamp(kept.map_or(Mad::new_zeroed(), |packet| packet.mad))
    }
}

fn check_length(last: &Outgoing, segments: u32, is_transfer: bool) -> Result<(), Refusal> {
    let length = last.length;
    if length as usize > limits::MESSAGE {
        Err(Refusal::TooLong { length: length.into(), max: limits::MESSAGE as u64 })
    } else if length as usize > MAD_SIZE && !is_transfer {
        Err(Refusal::NeedsRmpp { length })
    } else if rmpp::segment_count(last.mad.class(), length as usize) != segments as usize {
        Err(Refusal::Segments { length, segments })
    } else {
        Ok(())
    }
}

/// The transaction that a message would begin, without its MADs.
fn transaction_for(
    agent: &Agent,
    outgoing: &Outgoing,
    header: &Header,
    is_transfer: bool,
) -> Transaction {
    let (expectation, timeout_ms, retries_left) = match outgoing.expect {
        Expect::Response { timeout_ms, retries } if !header.is_response() => {
            (Expectation::RESPONSE, timeout_ms, retries)
        }
        Expect::Acknowledgement => (Expectation::ACKNOWLEDGEMENT, 0, 0),
        _ => (Expectation::NOTHING, 0, 0),
    };
    let mut row = Transaction {
        identity: Identity::outbound(agent.queue_pair.qpn, &outgoing.address, header),
        agent: agent.key,
        address: outgoing.address,
        timeout_ms,
        method: header.method,
        expectation,
        is_transfer: is_transfer.into(),
        ..Transaction::new_zeroed()
    };
    let deadline = row.response_deadline();
    row.standing =
        Standing { deadline, retries_left, phase: Phase::AWAITING_RESPONSE, ..row.standing };
    row
}
