//! Transfers on their way in, and the terminating list of those that have finished.

use std::time::Duration;

use softib_ipc::field;
use softib_ipc::memory::clock;
use softib_ipc::store::Key;
use softib_mad_protocol::{Event, EventKind, limits};
use softib_wire::mad::rmpp::{RmppHeader, RmppStatus, RmppType};
use zerocopy::FromZeros;

use super::receiving::Incoming;
use super::transfers::LONGEST_TRANSFER;
use super::{Agent, Server, Timer};
use crate::rmpp::{self, Progress};
use crate::state::{Identity, Phase, Reception, Standing, Transaction};

/// How long a silent sender is waited for, and a finished transfer remembered. A sender like ours
/// has given up by then.
const PATIENCE: Duration = Duration::from_secs(15);

impl Server<'_> {
    /// Deals with any MAD of a transfer, for an agent that has RMPP or had it.
    pub(super) fn receive_rmpp(
        &mut self,
        incoming: &Incoming<'_>,
        header: &RmppHeader,
        agent: Option<Agent>,
    ) {
        let reception = self.receptions.get(&incoming.identity()).copied();
        let transaction = self.transaction_answered_by(incoming);
        if let Err(status) = rmpp::check(header) {
            self.count(incoming.port(), agent.map(|agent| agent.client), |counts| {
                &mut counts.malformed
            });
            self.end_transfers(reception, transaction, status);
            return self.answer_rmpp(incoming, &rmpp::termination(status));
        }
        match (header.kind, reception, transaction, agent) {
            (RmppType::DATA, Some(reception), ..) => {
                self.receive_segment(reception, incoming, header)
            }
            (RmppType::DATA, None, _, Some(agent)) if header.first => {
                match self.start_reception(&agent, incoming, transaction) {
                    Some(reception) => self.receive_segment(reception, incoming, header),
                    None => self
                        .answer_rmpp(incoming, &rmpp::termination(RmppStatus::RESOURCES_EXHAUSTED)),
                }
            }
            (RmppType::ACK, Some(reception), ..) if header.segment == 0 => {
                self.state.receptions.set_field(
                    self.step,
                    reception,
                    field!(Reception, response_window),
                    &header.length_or_window,
                );
            }
            (RmppType::ACK, _, Some(transaction), _) => {
                self.handle_acknowledgement(transaction, header)
            }
            (RmppType::STOP | RmppType::ABORT, ..) => {
                self.end_transfers(reception, transaction, header.status)
            }
            _ => self.count(incoming.port(), None, |counts| &mut counts.unclaimed),
        }
    }

    /// Ends whichever of a transaction's two transfers is under way.
    fn end_transfers(
        &mut self,
        reception: Option<Key<Reception>>,
        transaction: Option<Key<Transaction>>,
        status: RmppStatus,
    ) {
        let unfinished = |key: &Key<Reception>| {
            self.state.receptions.get(*key).is_some_and(|row| !row.receiver.is_complete())
        };
        if let Some(reception) = reception.filter(unfinished) {
            self.fail_reception(reception, status);
        } else if let Some(transaction) = transaction {
            self.fail_transfer(transaction, status);
        }
    }

    fn answer_rmpp(&mut self, incoming: &Incoming<'_>, control: &RmppHeader) {
        self.answer_mad(incoming, rmpp::control_against(incoming.mad, control));
    }

    /// `None` if there is no room.
    fn start_reception(
        &mut self,
        agent: &Agent,
        incoming: &Incoming<'_>,
        transaction: Option<Key<Transaction>>,
    ) -> Option<Key<Reception>> {
        if self.usage(agent.client).receptions >= limits::RECEPTIONS {
            return None;
        }
        if self.state.receptions.len() == self.state.receptions.capacity() {
            self.remove_reception(self.state.terminating().first()?);
        }
        let row = Reception {
            identity: incoming.identity(),
            agent: agent.key,
            transaction: transaction.filter(|_| incoming.header.is_response()).unwrap_or(Key::NONE),
            give_up: clock::after(LONGEST_TRANSFER),
            ..Reception::new_zeroed()
        };
        let key = self.state.receptions.insert(self.step, &row).ok()?;
        self.state.receptions_of(agent.key).push_back(self.step, key);
        self.change_usage(agent.client, |usage| usage.receptions += 1);
        self.receptions.insert(row.identity, key);
        if let Some(request) = self.state.transactions.get(row.transaction) {
            self.set_standing(
                row.transaction,
                Standing { phase: Phase::RECEIVING_RESPONSE, deadline: 0, ..request.standing },
            );
        }
        Some(key)
    }

    fn receive_segment(
        &mut self,
        key: Key<Reception>,
        incoming: &Incoming<'_>,
        header: &RmppHeader,
    ) {
        let Some(mut row) = self.state.receptions.get(key) else { return };
        if row.receiver.is_complete() {
            self.count(
                incoming.port(),
                self.agent(row.agent).map(|agent| agent.client),
                |counts| &mut counts.late_duplicates,
            );
        }
        let progress = row.receiver.handle_data(incoming.header.class, header, limits::MESSAGE);
        let acknowledgement = row.receiver.poll_acknowledgement();
        match progress.and_then(|progress| self.keep_segment(key, row, incoming, progress)) {
            Ok(()) => acknowledgement
                .into_iter()
                .for_each(|acknowledgement| self.answer_rmpp(incoming, &acknowledgement)),
            Err(status) => {
                self.fail_reception(key, status);
                self.answer_rmpp(incoming, &rmpp::termination(status));
            }
        }
    }

    /// Stores the reception's new state, with the segment if it brought progress.
    fn keep_segment(
        &mut self,
        key: Key<Reception>,
        mut row: Reception,
        incoming: &Incoming<'_>,
        progress: Progress,
    ) -> Result<(), RmppStatus> {
        let Some(agent) = self.agent(row.agent).filter(|_| progress != Progress::None) else {
            self.state.receptions.set(self.step, key, &row);
            return Ok(());
        };
        let kind =
            if row.transaction.is_none() { EventKind::UNSOLICITED } else { EventKind::RESPONSE };
        let length = if let Progress::Message(length) = progress { length as u32 } else { 0 };
        let segment = Event { length, ..agent.event(kind, incoming.address, *incoming.mad) };
        // No query that the administrator serves is long, so the last segment stands for one that is,
        // and no sender can use up the room for its answers. The first is kept to address an abort.
        let comes_in_turn = agent.senders_take_turns != 0;
        if !comes_in_turn || row.segments.is_empty() {
            self.hold(agent.client, &mut row.segments, &segment)
                .map_err(|_| RmppStatus::RESOURCES_EXHAUSTED)?;
        }
        let deadline = clock::after(PATIENCE).min(row.give_up);
        self.timers.change(Timer::Reception(key.to_bits()), row.deadline, deadline);
        let message = row.receiver.is_complete().then(|| std::mem::take(&mut row.segments));
        self.state.receptions.set(self.step, key, &Reception { deadline, ..row });
        if let Some(message) = message {
            self.state.receptions_of(agent.key).remove(self.step, key);
            self.state.terminating().push_back(self.step, key);
            self.change_usage(agent.client, |usage| usage.receptions -= 1);
            self.remove_transaction(row.transaction);
            if comes_in_turn {
                self.release(agent.client, message);
                self.deliver_in_turn(agent.client, incoming.sender, &segment);
            } else {
                self.deliver_held(agent.client, message);
            }
        }
        Ok(())
    }

    pub(super) fn handle_reception_timer(&mut self, key: Key<Reception>) {
        let Some(row) = self.state.receptions.get(key) else { return };
        let Some((agent, first)) =
            self.agent(row.agent).zip(self.state.packets.front(row.segments))
        else {
            return self.remove_reception(key);
        };
        let status = RmppStatus::TOTAL_TIME_TOO_LONG;
        self.count(first.address.port, Some(agent.client), |counts| &mut counts.failures);
        self.fail_reception(key, status);
        let abort = rmpp::control_against(&first.mad, &rmpp::termination(status));
        self.transmit(None, &agent.queue_pair, &first.address, abort);
    }

    fn fail_reception(&mut self, key: Key<Reception>, status: RmppStatus) {
        let Some(row) = self.state.receptions.get(key) else { return };
        self.remove_reception(key);
        self.fail_transfer(row.transaction, status);
    }

    pub(super) fn remove_reception(&mut self, key: Key<Reception>) {
        let Some(row) = self.state.receptions.get(key) else { return };
        match self.agent(row.agent).filter(|_| !row.receiver.is_complete()) {
            Some(agent) => {
                self.state.receptions_of(agent.key).remove(self.step, key);
                self.release(agent.client, row.segments);
                self.change_usage(agent.client, |usage| usage.receptions -= 1);
            }
            None => self.state.terminating().remove(self.step, key),
        }
        self.state.receptions.remove(self.step, key);
        self.receptions.remove(&row.identity);
        self.timers.change(Timer::Reception(key.to_bits()), row.deadline, 0);
    }

    pub(super) fn remove_terminating(&mut self, identity: &Identity) {
        if let Some(&key) = self.receptions.get(identity) {
            self.remove_reception(key);
        }
    }

    /// The window that the sender of `request` has opened for its response.
    pub(super) fn response_window(&self, request: &Identity) -> u32 {
        let reception =
            self.receptions.get(request).and_then(|key| self.state.receptions.get(*key));
        reception.map_or(1, |row| row.response_window)
    }
}
