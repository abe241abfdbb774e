//! Answers that need no connection.

use softib_wire::cm::{
    AlternatePathResponse, AlternatePathStatus, DisconnectReply, LookupReply, LookupStatus,
    Message, Packet, Reject, RejectReason, Subject,
};

/// Turns down a request, a reply or a lookup, and keeps no state.
pub fn refuse(packet: &Packet, reason: RejectReason) -> Option<Packet> {
    let reject = |subject, local_id, remote_id| {
        Message::Reject(Reject { local_id, remote_id, subject, reason, ..Reject::default() })
    };
    let answer = match &packet.message {
        Message::Request(request) => reject(Subject::REQUEST, 0, request.local_id),
        Message::Reply(reply) => reject(Subject::REPLY, reply.remote_id, reply.local_id),
        Message::LookupRequest(request) => Message::LookupReply(LookupReply {
            request_id: request.request_id,
            service: request.service,
            status: match reason {
                RejectReason::INVALID_SERVICE => LookupStatus::UNSUPPORTED,
                _ => LookupStatus::REJECTED,
            },
            ..LookupReply::default()
        }),
        _ => return None,
    };
    Some(packet.answer(answer))
}

/// The answer to a packet whose connection is unknown, so that its sender need not wait.
pub fn answer_stray(packet: &Packet) -> Option<Packet> {
    let answer = match &packet.message {
        Message::Reply(_) => return refuse(packet, RejectReason::INVALID_ID),
        Message::DisconnectRequest(request) => Message::DisconnectReply(DisconnectReply {
            local_id: request.remote_id,
            remote_id: request.local_id,
            ..DisconnectReply::default()
        }),
        Message::LoadAlternatePath(proposal) => {
            Message::AlternatePathResponse(AlternatePathResponse {
                local_id: proposal.remote_id,
                remote_id: proposal.local_id,
                status: AlternatePathStatus::INVALID_ID,
            })
        }
        _ => return None,
    };
    Some(packet.answer(answer))
}
