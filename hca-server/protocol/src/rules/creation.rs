//! The parts and the sizes that a new queue or queue pair may have.

use super::require;
use crate::queues::Geometry;
use crate::{
    Capacity, CompletionQueueFlags, CreateQueuePair, Features, Limits, QueuePairFlags,
    QueuePairKind as Kind, Receives, Refusal,
};

/// Checks the size and the flags of a completion queue, and returns the shape of its ring.
pub fn completion_geometry(
    features: Features,
    limits: &Limits,
    entries: u32,
    flags: CompletionQueueFlags,
) -> Result<Geometry, Refusal> {
    Refusal::check_range("cqe", entries, 1..=limits.completions)?;
    if flags.contains(CompletionQueueFlags::TIMESTAMPS) {
        require(features, Features::TIMESTAMPS)?;
    }
    match flags - CompletionQueueFlags::all() {
        unknown if unknown.is_empty() => Ok(Geometry::completion(entries)),
        unknown => Err(Refusal::unsupported(format!("the completion-queue flags {unknown}"))),
    }
}

/// Checks the size of a shared receive queue, and returns the shape of its ring.
pub fn shared_geometry(
    limits: &Limits,
    work_requests: u32,
    pieces: u32,
) -> Result<Geometry, Refusal> {
    if limits.shared_receive_queues == 0 {
        return Err(Refusal::unsupported("shared receive queues"));
    }
    Refusal::check_range("max_wr", work_requests, 1..=limits.shared_work_requests)?;
    Refusal::check_range("max_sge", pieces, 0..=limits.shared_pieces)?;
    Ok(Geometry::receive(work_requests, pieces))
}

/// Checks a request, and returns the capacity that it is granted.
pub fn check_creation(
    features: Features,
    limits: &Limits,
    call: &CreateQueuePair,
) -> Result<Capacity, Refusal> {
    match call.kind {
        Kind::XrcSend | Kind::XrcReceive => require(features, Features::XRC)?,
        Kind::EndToEndContext => return Err(Refusal::unsupported("queue pairs of that kind")),
        _ => {}
    }
    let unknown = call.flags - QueuePairFlags::all();
    if !unknown.is_empty() {
        return Err(Refusal::unsupported(format!("the queue-pair flags {unknown}")));
    }
    if let Some(requirement) = missing_part(call) {
        return Err(Refusal::WrongParts { kind: call.kind, requirement: requirement.into() });
    }
    let mut capacity = call.capacity;
    if call.sends.is_none() {
        (capacity.sends, capacity.send_pieces, capacity.inline_bytes) = (0, 0, 0);
    }
    if !matches!(call.receives, Receives::Own(_)) {
        (capacity.receives, capacity.receive_pieces) = (0, 0);
    }
    Refusal::check_range("max_send_wr", capacity.sends, 0..=limits.work_requests)?;
    Refusal::check_range("max_recv_wr", capacity.receives, 0..=limits.work_requests)?;
    Refusal::check_range("max_send_sge", capacity.send_pieces, 0..=limits.pieces)?;
    Refusal::check_range("max_recv_sge", capacity.receive_pieces, 0..=limits.pieces)?;
    Refusal::check_range("max_inline_data", capacity.inline_bytes, 0..=limits.inline_bytes)?;
    Ok(capacity)
}

fn missing_part(call: &CreateQueuePair) -> Option<&'static str> {
    let sends = call.kind != Kind::XrcReceive;
    if (call.domain.is_some(), call.sends.is_some()) != (sends, sends) {
        return Some(match sends {
            true => "have a protection domain and a send queue",
            false => "have no protection domain and no send queue",
        });
    }
    if call.datagram_domain.is_some() != (call.kind == Kind::ReliableDatagram) {
        return Some("have a reliable-datagram domain if, and only if, it is RD");
    }
    match (call.kind, call.receives) {
        (Kind::XrcReceive, Receives::Xrc(_)) | (Kind::XrcSend, Receives::None) => None,
        (Kind::XrcReceive, _) => Some("receive through an XRC domain"),
        (Kind::XrcSend, _) => Some("have no receive queue"),
        (_, Receives::Own(_) | Receives::Shared { .. }) => None,
        _ => Some("have a receive queue, its own or a shared one"),
    }
}
