//! What the consumer can do with a connection.

use softib_cm_protocol::{Parameters, Path};
use softib_wire::cm::{
    DisconnectReply, DisconnectRequest, LoadAlternatePath, LookupReply, LookupStatus, Message,
    ReadyToUse, Reject, RejectReason, Reply, Subject,
};
use softib_wire::{QKey, Qpn};

use crate::timer::RESPONSE_TIMEOUT;
use crate::{Alternate, Connection, Error, Event, Instant, Outcome, State, private_data};

impl Connection {
    /// Answers a request with a REP, or a lookup with a SIDR_REP.
    pub fn accept(
        &mut self,
        now: Instant,
        parameters: Parameters,
        data: &[u8],
    ) -> Result<Outcome, Error> {
        let parameters = parameters.clamped();
        if self.state() == State::LookupReceived {
            let found = (parameters.queue_pair, parameters.qkey);
            return self.answer_lookup(now, LookupStatus::FOUND, found, data);
        }
        self.expect("accept", State::RequestReceived)?;
        let mut reply = Reply {
            local_id: self.local_id,
            remote_id: self.remote_id,
            local_qkey: parameters.qkey,
            starting_psn: self.terms.receive_psn,
            responder_resources: parameters.responder_resources,
            initiator_depth: parameters.initiator_depth,
            flow_control: parameters.flow_control,
            rnr_retry_count: parameters.rnr_retry_count,
            shared_receive_queue: parameters.shared_receive_queue,
            local_adapter: self.local_adapter,
            private_data: private_data("a connection reply", data)?,
            ..Reply::default()
        };
        reply.set_queue_pair(parameters.queue_pair, self.transport().is_extended());
        self.terms.local_queue_pair = parameters.queue_pair;
        self.terms.responder_resources = parameters.responder_resources;
        self.terms.initiator_depth = parameters.initiator_depth;
        self.enter(State::ReplySent);
        Ok(self.send_until_answered(now, Message::Reply(reply)))
    }

    /// Answers a reply with an RTU.
    pub fn confirm(&mut self) -> Result<Outcome, Error> {
        self.expect("confirm a reply", State::ReplyReceived)?;
        self.enter(State::Established);
        Ok(Outcome::transmit(self.packet(self.ready_to_use())))
    }

    pub(crate) fn ready_to_use(&self) -> Message {
        let (local_id, remote_id) = (self.local_id, self.remote_id);
        Message::ReadyToUse(ReadyToUse { local_id, remote_id, ..ReadyToUse::default() })
    }

    pub fn reject(
        &mut self,
        now: Instant,
        reason: RejectReason,
        data: &[u8],
    ) -> Result<Outcome, Error> {
        let subject = match self.state() {
            State::LookupReceived => {
                return self.answer_lookup(now, LookupStatus::REJECTED, Default::default(), data);
            }
            State::RequestReceived => Subject::REQUEST,
            State::ReplyReceived => Subject::REPLY,
            State::RequestSent | State::ReplySent => Subject::OTHER,
            _ => return Err(self.cannot("reject")),
        };
        let mut reject = Reject {
            local_id: self.local_id,
            remote_id: self.remote_id,
            subject,
            reason,
            private_data: private_data("a reject", data)?,
            ..Reject::default()
        };
        if reason == RejectReason::TIMEOUT {
            reject.set_adapter(self.local_adapter);
        }
        if self.state() == State::ReplySent {
            self.enter(State::ReplyWithdrawn);
            return Ok(self.send_until_answered(now, Message::Reject(reject)));
        }
        Ok(self.send_last_answer(now, Message::Reject(reject)))
    }

    fn answer_lookup(
        &mut self,
        now: Instant,
        status: LookupStatus,
        (queue_pair, qkey): (Qpn, QKey),
        data: &[u8],
    ) -> Result<Outcome, Error> {
        let reply = LookupReply {
            request_id: self.remote_id,
            status,
            queue_pair,
            service: self.service,
            qkey,
            private_data: private_data("a datagram service reply", data)?,
        };
        Ok(self.send_last_answer(now, Message::LookupReply(reply)))
    }

    /// Asks to disconnect, or agrees to the peer's request. In other states it does nothing.
    pub fn disconnect(&mut self, now: Instant) -> Outcome {
        match self.state() {
            State::Established => {
                let request = DisconnectRequest {
                    local_id: self.local_id,
                    remote_id: self.remote_id,
                    remote_queue_pair: self.terms.remote_queue_pair,
                    ..DisconnectRequest::default()
                };
                self.enter(State::DisconnectSent);
                self.begin_transaction();
                self.send_until_answered(now, Message::DisconnectRequest(request))
            }
            State::DisconnectReceived => {
                self.enter_time_wait(now);
                Outcome::transmit(self.packet(self.disconnect_reply()))
            }
            _ => Outcome::default(),
        }
    }

    pub(crate) fn disconnect_reply(&self) -> Message {
        let (local_id, remote_id) = (self.local_id, self.remote_id);
        Message::DisconnectReply(DisconnectReply { local_id, remote_id, ..Default::default() })
    }

    /// The consumer is gone. Tells the peer, and goes on doing so until the state is `Closed`.
    pub fn abandon(&mut self, now: Instant) -> Outcome {
        let reason = match self.state() {
            State::RequestSent => RejectReason::TIMEOUT,
            _ => RejectReason::CONSUMER,
        };
        let outcome = self.reject(now, reason, &[]).unwrap_or_else(|_| self.disconnect(now));
        // Time-wait only serves to tell the consumer when its queue pair is free.
        if matches!(self.state(), State::TimeWait | State::LookupSent) {
            self.enter(State::Closed);
        }
        outcome
    }

    /// Data has arrived on the queue pair before the RTU, which it replaces.
    pub fn data_arrived(&mut self) -> Result<Outcome, Error> {
        self.expect("establish", State::ReplySent)?;
        self.enter(State::Established);
        Ok(Outcome::event(Event::Established))
    }

    /// The queue pair has moved to its alternate path; later packets follow it.
    pub fn path_migrated(&mut self) -> Result<(), Error> {
        self.expect("migrate", State::Established)?;
        self.path = *self.alternate_path().ok_or(self.cannot("migrate without a second path"))?;
        self.alternate = Alternate::None as u8;
        Ok(())
    }

    /// Sends a LAP.
    pub fn propose_alternate_path(&mut self, now: Instant, path: Path) -> Result<Outcome, Error> {
        self.expect("propose a path", State::Established)?;
        if Alternate::from(self.alternate) == Alternate::Proposed {
            return Err(self.cannot("propose two paths at once"));
        }
        let proposal = LoadAlternatePath {
            local_id: self.local_id,
            remote_id: self.remote_id,
            remote_queue_pair: self.terms.remote_queue_pair,
            remote_response_timeout: RESPONSE_TIMEOUT,
            ..LoadAlternatePath::with_path(&path.describe())
        };
        (self.alternate, self.alternate_path) = (Alternate::Proposed as u8, path);
        self.begin_transaction();
        Ok(self.send_until_answered(now, Message::LoadAlternatePath(proposal)))
    }
}
