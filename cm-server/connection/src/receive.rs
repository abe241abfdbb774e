//! What each packet means in each state.

use softib_cm_protocol::Path;
use softib_wire::cm::{
    AlternatePathResponse, AlternatePathStatus, LoadAlternatePath, Message, Packet, Receipt, Reply,
    Subject,
};

use crate::{Alternate, Connection, Event, Instant, Outcome, State, answer_stray};

impl Connection {
    /// Whether a packet that names this end also comes from its peer.
    pub fn is_from_peer(&self, message: &Message) -> bool {
        let names_other_queue_pair = matches!(message, Message::DisconnectRequest(request)
            if request.remote_queue_pair != self.terms.local_queue_pair);
        // A peer that rejects a request need not choose an ID first.
        let sender = message.sender_id().filter(|&id| id != 0);
        !names_other_queue_pair
            && (self.remote_id == 0 || sender.is_none_or(|id| id == self.remote_id))
    }

    /// Takes a packet from the peer. Repeated requests come here too.
    pub fn handle_packet(&mut self, now: Instant, packet: &Packet) -> Outcome {
        use State::*;
        let answer = |message| Outcome::transmit(packet.answer(message));
        match (&packet.message, self.state()) {
            (Message::Request(_), RequestReceived) => answer(self.receipt(Subject::REQUEST)),
            (Message::Request(_), ReplySent | Answered) | (Message::LookupRequest(_), Answered) => {
                self.send_again()
            }

            (Message::Request(_) | Message::ReadyToUse(_), ReplyWithdrawn) => self.send_again(),

            (Message::Reply(reply), RequestSent) => self.replied(reply),
            (Message::Reply(_), ReplyReceived) => answer(self.receipt(Subject::REPLY)),
            (Message::Reply(_), Established | DisconnectSent) => answer(self.ready_to_use()),
            (Message::Reply(_), Answered) if self.remote_id != 0 => self.send_again(),
            (Message::Reply(_), Answered | Closed) | (Message::DisconnectRequest(_), Answered) => {
                Outcome { transmit: answer_stray(packet), event: None }
            }

            (Message::ReadyToUse(_), ReplySent) => self.reach(Established, Event::Established),
            (Message::Receipt(receipt), _) => self.acknowledged(now, receipt),

            (Message::Reject(_), RequestSent | RequestReceived) => {
                self.reach(Closed, Event::Rejected)
            }
            (Message::Reject(_), ReplySent | ReplyReceived | Established) => {
                self.end(now, Event::Rejected)
            }
            (Message::Reject(_) | Message::DisconnectReply(_), DisconnectSent) => {
                self.end(now, Event::Disconnected)
            }

            (Message::DisconnectRequest(_), ReplySent | ReplyReceived | Established) => {
                self.transaction = packet.transaction;
                self.reach(DisconnectReceived, Event::Disconnected)
            }
            // The two requests have crossed: each is the answer to the other.
            (Message::DisconnectRequest(_), DisconnectSent) => Outcome {
                transmit: Some(packet.answer(self.disconnect_reply())),
                ..self.end(now, Event::Disconnected)
            },
            (Message::DisconnectRequest(_), TimeWait | ReplyWithdrawn | Closed) => {
                answer(self.disconnect_reply())
            }

            (Message::LookupReply(_), LookupSent) => self.reach(Closed, Event::LookupAnswered),
            (Message::LoadAlternatePath(proposal), Established) => self.proposed(packet, proposal),
            (Message::AlternatePathResponse(response), Established)
                if packet.transaction == self.transaction =>
            {
                self.proposal_answered(response.status)
            }
            _ => Outcome::default(),
        }
    }

    pub(crate) fn packet(&self, message: Message) -> Packet {
        Packet { transaction: self.transaction, message }
    }

    fn reach(&mut self, state: State, event: Event) -> Outcome {
        self.enter(state);
        Outcome::event(event)
    }

    fn end(&mut self, now: Instant, event: Event) -> Outcome {
        self.enter_time_wait(now);
        Outcome::event(event)
    }

    /// An MRA: the message has arrived, and the consumer has not answered yet.
    fn receipt(&mut self, subject: Subject) -> Message {
        self.receipts_sent = self.receipts_sent.saturating_add(1);
        Message::Receipt(Receipt {
            local_id: self.local_id,
            remote_id: self.remote_id,
            subject,
            service_timeout: self.service_timeout(),
        })
    }

    fn acknowledged(&mut self, now: Instant, receipt: &Receipt) -> Outcome {
        let awaited = match self.state() {
            State::RequestSent => Some(Subject::REQUEST),
            State::ReplySent => Some(Subject::REPLY),
            State::Established if self.is_proposing() => Some(Subject::OTHER),
            _ => None,
        };
        if awaited == Some(receipt.subject) {
            self.timer.be_patient(now, receipt.service_timeout);
        }
        Outcome::default()
    }

    fn replied(&mut self, reply: &Reply) -> Outcome {
        self.remote_id = reply.local_id;
        self.remote_adapter = reply.local_adapter;
        self.terms.remote_queue_pair = reply.queue_pair(self.transport().is_extended());
        self.terms.send_psn = reply.starting_psn;
        self.terms.responder_resources = reply.initiator_depth;
        self.terms.initiator_depth = reply.responder_resources;
        self.terms.rnr_retry_count = reply.rnr_retry_count;
        if reply.failover_refused != 0 {
            self.alternate = Alternate::None as u8;
        }
        self.reach(State::ReplyReceived, Event::Replied)
    }

    fn is_proposing(&self) -> bool {
        Alternate::from(self.alternate) == Alternate::Proposed
    }

    fn proposed(&mut self, packet: &Packet, proposal: &LoadAlternatePath) -> Outcome {
        let path = Path::from_peer(&proposal.path(), self.path.pkey, self.path.mtu);
        let status = if proposal.remote_queue_pair != self.terms.local_queue_pair {
            AlternatePathStatus::WRONG_QUEUE_PAIR
        } else if path.has_same_ends(&self.path) {
            AlternatePathStatus::SAME_AS_PRIMARY
        } else if self.is_proposing() {
            AlternatePathStatus::REJECTED
        } else {
            AlternatePathStatus::LOADED
        };
        let is_new = status == AlternatePathStatus::LOADED && self.alternate_path() != Some(&path);
        if is_new {
            (self.alternate, self.alternate_path) = (Alternate::Loaded as u8, path);
        }
        let (local_id, remote_id) = (self.local_id, self.remote_id);
        let response = AlternatePathResponse { local_id, remote_id, status };
        Outcome {
            transmit: Some(packet.answer(Message::AlternatePathResponse(response))),
            event: is_new.then_some(Event::AlternatePathLoaded),
        }
    }

    fn proposal_answered(&mut self, status: AlternatePathStatus) -> Outcome {
        if !self.is_proposing() {
            return Outcome::default();
        }
        let (alternate, event) = match status {
            AlternatePathStatus::LOADED => (Alternate::Loaded, Event::AlternatePathLoaded),
            _ => (Alternate::None, Event::AlternatePathRefused),
        };
        self.alternate = alternate as u8;
        self.reach(State::Established, event)
    }
}
