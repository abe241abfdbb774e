//! Transfers on their way out.
//!
//! An acknowledgement only moves the window, and sets the transaction's timer to now. The segments
//! follow in a later turn, so a long transfer holds nobody up.

use std::time::Duration;

use softib_ipc::channel::ClientId;
use softib_ipc::field;
use softib_ipc::memory::clock;
use softib_ipc::store::Key;
use softib_mad_protocol::{EventKind, limits};
use softib_runtime::Explanation;
use softib_wire::mad::Header;
use softib_wire::mad::rmpp::{RmppHeader, RmppStatus, last_payload};

use super::Server;
use crate::rmpp::{self, Sender};
use crate::state::{Expectation, Identity, Phase, Standing, Transaction};

/// The transaction timer: no transfer may take longer, in either direction.
pub const LONGEST_TRANSFER: Duration = Duration::from_secs(120);

impl Server<'_> {
    pub(super) fn start_transfer(&mut self, key: Key<Transaction>, header: &Header, length: usize) {
        let Some((agent, row)) = self.transaction(key) else { return };
        let request = Identity::inbound(agent.queue_pair.qpn, &row.address, header).opposite();
        let window = if header.is_response() { self.response_window(&request) } else { 1 };
        let sender =
            Sender::new(row.standing.kept.len(), last_payload(header.class, length), window);
        self.state.transactions.set_field(
            self.step,
            key,
            field!(Transaction, give_up),
            &clock::after(LONGEST_TRANSFER),
        );
        self.send_window(
            key,
            Standing { sender, first_kept: 1, phase: Phase::SENDING, ..row.standing },
        );
    }

    /// An agent does not choose who asks it. So at its limit it gives up the response that has
    /// been stalled longest, or whoever asks and never acknowledges would shut out all others.
    pub(super) fn make_room_for_response(&mut self, client: ClientId) {
        let usage = self.usage(client);
        if (usage.transactions >= limits::TRANSACTIONS || usage.packets >= limits::PACKETS)
            && let Some(stalled) = self.state.responses_of(client).first()
        {
            self.abort_transfer(stalled, RmppStatus::TOTAL_TIME_TOO_LONG);
        }
    }

    pub(super) fn handle_transfer_timer(&mut self, key: Key<Transaction>) {
        let Some((agent, mut row)) = self.transaction(key) else { return };
        if clock::now() >= row.give_up {
            return self.abort_transfer(key, RmppStatus::TOTAL_TIME_TOO_LONG);
        }
        if !row.standing.sender.has_segment() {
            if let Err(status) = row.standing.sender.handle_timeout() {
                return self.abort_transfer(key, status);
            }
            self.count(row.address.port, Some(agent.client), |counts| &mut counts.retries);
        }
        self.send_window(key, row.standing);
    }

    /// Sends all the segments that the window has room for, and starts the wait for their ACK.
    fn send_window(&mut self, key: Key<Transaction>, mut standing: Standing) {
        let Some((agent, row)) = self.transaction(key) else { return };
        let headers: Vec<_> = std::iter::from_fn(|| standing.sender.poll_segment()).collect();
        let skipped = headers.first().map_or(0, |header| header.segment - standing.first_kept);
        // Copied first: an acknowledgement frees segments while later ones are still going out.
        let kept = self.state.packets.iter(standing.kept, skipped);
        let segments: Vec<_> = headers
            .iter()
            .zip(kept)
            .map(|(header, packet)| row.stamp(packet.mad).with(header))
            .collect();
        self.set_standing(
            key,
            Standing { deadline: clock::after(standing.sender.patience()), ..standing },
        );
        for segment in segments {
            self.transmit(Some(agent.client), &agent.queue_pair, &row.address, segment);
        }
    }

    pub(super) fn handle_acknowledgement(
        &mut self,
        key: Key<Transaction>,
        acknowledgement: &RmppHeader,
    ) {
        let Some((agent, row)) =
            self.transaction(key).filter(|(_, row)| row.standing.phase == Phase::SENDING)
        else {
            return;
        };
        let mut standing = row.standing;
        match standing.sender.handle_acknowledgement(acknowledgement) {
            Ok(true) => {}
            Ok(false) => return,
            Err(status) => return self.abort_transfer(key, status),
        }
        if row.is_response() {
            let responses = self.state.responses_of(agent.client);
            responses.remove(self.step, key);
            responses.push_back(self.step, key);
        }
        // The last acknowledged segment stays, to probe a window that is shut.
        let unneeded = standing.sender.acknowledged().saturating_sub(standing.first_kept);
        self.release(agent.client, self.state.packets.split_front(&mut standing.kept, unneeded));
        standing.first_kept += unneeded;
        let wait =
            if standing.sender.has_segment() { Duration::ZERO } else { standing.sender.patience() };
        self.set_standing(key, Standing { deadline: clock::after(wait), ..standing });
        if standing.sender.is_done() {
            self.finish_transfer(key);
        }
    }

    fn finish_transfer(&mut self, key: Key<Transaction>) {
        let Some((agent, row)) = self.transaction(key) else { return };
        if row.expectation != Expectation::RESPONSE {
            return self.finish_transaction(key, EventKind::ACKNOWLEDGED);
        }
        self.set_standing(
            key,
            Standing {
                deadline: row.response_deadline(),
                phase: Phase::AWAITING_RESPONSE,
                ..row.standing
            },
        );
        // This turns a double-sided transfer round, and opens the response's window.
        let turn =
            rmpp::control_along(&self.headers_of(&row), &rmpp::acknowledgement(0, rmpp::WINDOW));
        self.transmit(Some(agent.client), &agent.queue_pair, &row.address, turn);
    }

    /// Gives a transfer up, and tells the receiver.
    fn abort_transfer(&mut self, key: Key<Transaction>, status: RmppStatus) {
        let Some((agent, row)) = self.transaction(key) else { return };
        let abort = rmpp::control_along(&self.headers_of(&row), &rmpp::termination(status));
        self.fail_transfer(key, status);
        self.transmit(Some(agent.client), &agent.queue_pair, &row.address, abort);
    }

    pub(super) fn fail_transfer(&mut self, key: Key<Transaction>, status: RmppStatus) {
        let Some((_, row)) = self.transaction(key) else { return };
        let (port, lid) = (row.address.port, row.address.lid);
        let text = format!(
            "an RMPP transfer between {} and LID {lid} ended with {status}",
            self.port_name(port)
        );
        self.explain(port, Explanation::new("rmpp-aborted", text));
        let is_silence = status == RmppStatus::TOO_MANY_RETRIES;
        self.finish_transaction(
            key,
            if is_silence { EventKind::TIMED_OUT } else { EventKind::ABORTED },
        );
    }
}
