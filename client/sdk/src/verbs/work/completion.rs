//! How work ended.

use std::fmt;

use softib_hca_protocol::queues::{self, Cause, CompletionFlags, CompletionOpcode, Status};
use softib_wire::{Lid, Qpn};

use super::ledger::Entry;
use super::{Part, Parts};
use crate::Buffer;

/// A finished request, with the memory that it owned.
#[derive(Debug)]
#[must_use = "the request may have failed"]
#[non_exhaustive]
pub struct Completion {
    pub id: u64,
    pub queue_pair: Qpn,
    pub opcode: CompletionOpcode,
    /// The bytes that were received or read. A datagram's include the 40 of its header.
    pub length: u32,
    pub immediate: Option<u32>,
    /// The key that the sender withdrew.
    pub invalidated: Option<u32>,
    pub source: Source,
    /// Nanoseconds on the monotonic clock, if the queue was made with timestamps; else 0.
    pub timestamp: u64,
    pub failure: Option<Failure>,
    pub parts: Parts,
}

/// Where a received datagram came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    pub queue_pair: Qpn,
    pub lid: Lid,
    pub service_level: u8,
    pub destination_path_bits: u8,
    pub pkey_index: u16,
    /// Whether the buffer's first 40 bytes hold a global route header.
    pub has_global_header: bool,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// What hardware would report.
    pub status: Status,
    pub cause: Option<Cause>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (status {})", self.status, self.status as u8)?;
        self.cause.map_or(Ok(()), |cause| write!(f, ": {cause}; {}", cause.fix()))
    }
}

impl std::error::Error for Failure {}

impl Completion {
    #[inline]
    pub(crate) fn new(raw: &queues::Completion, cause: Option<Cause>, entry: Entry) -> Self {
        let word_if = |flag| raw.flags.contains(flag).then_some(raw.immediate);
        Self {
            id: entry.id,
            queue_pair: raw.queue_pair,
            opcode: raw.opcode(),
            length: raw.length,
            immediate: word_if(CompletionFlags::IMMEDIATE),
            invalidated: word_if(CompletionFlags::INVALIDATED),
            source: Source {
                queue_pair: raw.source_queue_pair,
                lid: raw.source_lid,
                service_level: raw.service_level,
                destination_path_bits: raw.destination_path_bits,
                pkey_index: raw.partition_index,
                has_global_header: raw.flags.contains(CompletionFlags::GRH),
            },
            timestamp: raw.timestamp,
            failure: (raw.status() != Status::Success)
                .then(|| Failure { status: raw.status(), cause }),
            parts: entry.parts,
        }
    }

    pub fn status(&self) -> Status {
        self.failure.map_or(Status::Success, |failure| failure.status)
    }

    /// The completion if it succeeded. Otherwise the failure, and the buffers are dropped.
    #[inline]
    pub fn ok(self) -> Result<Self, Failure> {
        self.failure.map_or(Ok(self), Err)
    }

    /// What a receive or a read brought into its first part, if that is a buffer; else nothing.
    pub fn bytes(&self) -> &[u8] {
        match self.parts.iter().next() {
            Some(Part::Buffer(buffer))
                if self.opcode != CompletionOpcode::ReceiveWriteWithImmediate =>
            {
                &buffer[..buffer.len().min(self.length as usize)]
            }
            _ => &[],
        }
    }

    /// The request's first buffer.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.parts.into_buffers().next()
    }
}
