//! Between the engine's requests, bursts and answers, and packets' headers.

use softib_hca_protocol::QueuePairKind;
use softib_hca_protocol::queues::{ATOMIC_BYTES, SendFlags, SendHeader, SendOpcode};
use softib_transport::{Answer, Burst, Rejection, Target, packets_for};
use softib_wire::Qpn;
use softib_wire::packet::{Headers, Kind, Opcode, Syndrome, Transport};

use super::Frame;
use crate::engine::queues::Request;

#[inline]
pub fn transport_of(kind: QueuePairKind) -> Transport {
    match kind {
        QueuePairKind::ReliableConnected => Transport::ReliableConnection,
        QueuePairKind::UnreliableConnected => Transport::UnreliableConnection,
        QueuePairKind::XrcSend | QueuePairKind::XrcReceive => Transport::ExtendedReliableConnection,
        QueuePairKind::ReliableDatagram | QueuePairKind::EndToEndContext => {
            Transport::ReliableDatagram
        }
        _ => Transport::UnreliableDatagram,
    }
}

/// The number of what takes a packet: its queue pair, or a reliable datagram's context, which
/// answers even for a queue pair that is not there.
#[inline]
pub fn taker(headers: &Headers) -> Qpn {
    let opcode = headers.opcode;
    if opcode.names_context() && !opcode.kind.is_answer() {
        headers.context
    } else {
        headers.destination
    }
}

/// The headers of a request's packet. `common` has those that all packets of its way share.
#[inline]
pub fn request_headers(
    common: Headers,
    request: &Request,
    target: Target,
    first: bool,
    last: bool,
) -> Headers {
    use Kind::*;
    let [begins, continues, ends, whole] = match request.opcode {
        SendOpcode::Write => [WriteFirst, WriteMiddle, WriteLast, WriteOnly],
        SendOpcode::WriteWithImmediate => {
            [WriteFirst, WriteMiddle, WriteLastWithImmediate, WriteOnlyWithImmediate]
        }
        SendOpcode::SendWithImmediate => {
            [SendFirst, SendMiddle, SendLastWithImmediate, SendOnlyWithImmediate]
        }
        SendOpcode::SendWithInvalidate => {
            [SendFirst, SendMiddle, SendLastWithInvalidate, SendOnlyWithInvalidate]
        }
        SendOpcode::Read => [ReadRequest; 4],
        SendOpcode::CompareAndSwap => [CompareAndSwap; 4],
        SendOpcode::FetchAndAdd => [FetchAndAdd; 4],
        SendOpcode::AtomicWrite => [AtomicWrite; 4],
        _ => [SendFirst, SendMiddle, SendLast, SendOnly],
    };
    let (kind, header) = (
        [[continues, ends], [begins, whole]][usize::from(first)][usize::from(last)],
        &request.header,
    );
    let (swap_or_add, compare) = if kind == CompareAndSwap {
        (header.swap, header.compare_or_add)
    } else {
        (header.compare_or_add, 0)
    };
    Headers {
        opcode: Opcode { kind, ..common.opcode },
        solicited: kind.completes_a_receive() && header.flags.contains(SendFlags::SOLICITED),
        shared_queue: header.destination.0,
        address: target.address,
        key: target.key,
        length: target.length,
        swap_or_add,
        compare,
        immediate: header.immediate,
        ..common
    }
}

/// The request and the burst that a frame stands for.
#[inline]
pub fn read_request(Frame { headers, payloads, .. }: &Frame<'_>, mtu: u32) -> (Request, Burst) {
    let kind = headers.opcode.kind;
    let opcode = match kind {
        Kind::ReadRequest => SendOpcode::Read,
        Kind::CompareAndSwap => SendOpcode::CompareAndSwap,
        Kind::FetchAndAdd => SendOpcode::FetchAndAdd,
        Kind::AtomicWrite => SendOpcode::AtomicWrite,
        _ if kind.invalidates() => SendOpcode::SendWithInvalidate,
        _ if kind.is_send() && kind.has_immediate() => SendOpcode::SendWithImmediate,
        _ if kind.is_send() => SendOpcode::Send,
        _ if kind.has_immediate() => SendOpcode::WriteWithImmediate,
        _ => SendOpcode::Write,
    };
    let flags = if headers.solicited { SendFlags::SOLICITED } else { SendFlags::empty() };
    let (compare_or_add, swap) = if kind == Kind::CompareAndSwap {
        (headers.compare, headers.swap_or_add)
    } else {
        (headers.swap_or_add, 0)
    };
    let mut header = SendHeader::new(0, opcode, flags)
        .immediate(headers.immediate)
        .operands(compare_or_add, swap)
        .shared_queue(headers.shared_queue);
    if headers.opcode.names_context() {
        header.destination = headers.destination;
    }
    let (length, announced, packet_mtu) = match kind {
        Kind::ReadRequest => (headers.length, headers.length, mtu),
        _ if kind.is_atomic() => (ATOMIC_BYTES, ATOMIC_BYTES, mtu),
        _ => (payloads.bytes(), headers.length, payloads.bytes() / payloads.count()),
    };
    let request = Request { position: 0, header, opcode, length };
    let burst = Burst {
        operation: request.operation(),
        psn: headers.psn,
        packets: if kind == Kind::ReadRequest {
            packets_for(length, mtu)
        } else {
            payloads.count()
        },
        first: kind.begins_message(),
        last: kind.ends_message(),
        length,
        mtu: packet_mtu,
        target: Target { address: headers.address, key: headers.key, length: announced },
    };
    (request, burst)
}

pub fn response_kind(first: bool, last: bool) -> Kind {
    match (first, last) {
        (true, true) => Kind::ReadResponseOnly,
        (true, false) => Kind::ReadResponseFirst,
        (false, false) => Kind::ReadResponseMiddle,
        (false, true) => Kind::ReadResponseLast,
    }
}

/// The headers of an answer other than a read's. `result` is an atomic's.
#[inline]
pub fn answer_headers(common: Headers, answer: Answer, result: u64) -> Headers {
    let (psn, syndrome) = match answer {
        Answer::Acknowledge(psn) | Answer::Response { psn, .. } => (psn, Syndrome::Acknowledge),
        Answer::OutOfSequence(psn) => (psn, Syndrome::OutOfSequence),
        Answer::NotReady { psn, timer } => (psn, Syndrome::NotReady { timer }),
        Answer::Rejected { psn, why: Rejection::Access } => (psn, Syndrome::Access),
        Answer::Rejected { psn, why: Rejection::Operation } => (psn, Syndrome::Operation),
        Answer::Rejected { psn, why: Rejection::InvalidRequest } => (psn, Syndrome::InvalidRequest),
        Answer::Rejected { psn, why: Rejection::InvalidDatagram } => {
            (psn, Syndrome::InvalidDatagram)
        }
    };
    let kind = if let Answer::Response { .. } = answer {
        Kind::AtomicAcknowledge
    } else {
        Kind::Acknowledge
    };
    Headers {
        opcode: Opcode { kind, ..common.opcode },
        psn,
        syndrome,
        swap_or_add: result,
        ..common
    }
}

#[inline]
pub fn read_answer(Frame { headers, payloads, .. }: &Frame<'_>) -> Answer {
    let psn = headers.psn;
    match headers.syndrome {
        Syndrome::Acknowledge if headers.opcode.kind == Kind::Acknowledge => {
            Answer::Acknowledge(psn)
        }
        Syndrome::Acknowledge => Answer::Response { psn, packets: payloads.count() },
        Syndrome::NotReady { timer } => Answer::NotReady { psn, timer },
        Syndrome::OutOfSequence => Answer::OutOfSequence(psn),
        Syndrome::InvalidRequest => Answer::Rejected { psn, why: Rejection::InvalidRequest },
        Syndrome::InvalidDatagram => Answer::Rejected { psn, why: Rejection::InvalidDatagram },
        Syndrome::Access => Answer::Rejected { psn, why: Rejection::Access },
        Syndrome::Operation => Answer::Rejected { psn, why: Rejection::Operation },
    }
}
