//! Work completions as they lie in the ring.

use softib_wire::{Lid, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// How a work request ended, with libibverbs' values.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    num_enum::TryFromPrimitive,
    thiserror::Error,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
#[repr(u8)]
pub enum Status {
    #[error("success")]
    Success = 0,
    #[error("local length error")]
    LocalLength = 1,
    #[error("local queue pair operation error")]
    LocalOperation = 2,
    #[error("local end-to-end context operation error")]
    LocalContextOperation = 3,
    #[error("local protection error")]
    LocalProtection = 4,
    #[error("work request flushed")]
    Flushed = 5,
    #[error("memory window bind error")]
    WindowBind = 6,
    #[error("bad response")]
    BadResponse = 7,
    #[error("local access error")]
    LocalAccess = 8,
    #[error("remote invalid request")]
    RemoteInvalidRequest = 9,
    #[error("remote access error")]
    RemoteAccess = 10,
    #[error("remote operation error")]
    RemoteOperation = 11,
    #[error("transport retries exceeded")]
    RetriesExceeded = 12,
    #[error("receiver-not-ready retries exceeded")]
    NotReadyRetriesExceeded = 13,
    #[error("local reliable datagram domain violation")]
    LocalDomainViolation = 14,
    #[error("remote invalid reliable datagram request")]
    RemoteInvalidDatagram = 15,
    #[error("remote abort")]
    RemoteAborted = 16,
    #[error("invalid end-to-end context number")]
    InvalidContext = 17,
    #[error("invalid end-to-end context state")]
    InvalidContextState = 18,
    #[error("fatal error")]
    Fatal = 19,
    #[error("response timeout")]
    ResponseTimeout = 20,
    #[error("general error")]
    General = 21,
}

/// What a completed request did, with libibverbs' values where it has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, num_enum::TryFromPrimitive)]
#[repr(u8)]
pub enum CompletionOpcode {
    Send = 0,
    Write = 1,
    Read = 2,
    CompareAndSwap = 3,
    FetchAndAdd = 4,
    BindWindow = 5,
    LocalInvalidate = 6,
    AtomicWrite = 9,
    FastRegister = 32,
    Receive = 128,
    ReceiveWriteWithImmediate = 129,
}

/// What else a completion tells, with libibverbs' values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct CompletionFlags(u8);

bitflags::bitflags! {
    impl CompletionFlags: u8 {
        const GRH = 1;
        const IMMEDIATE = 1 << 1;
        const INVALIDATED = 1 << 3;
    }
}

/// The fixed part of a completion. A small message, or an error's cause, follows it in the ring.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Completion {
    pub id: u64,
    pub status: u8,
    /// Set in error completions too, so that sends can be told from receives.
    pub opcode: u8,
    pub flags: CompletionFlags,
    pub service_level: u8,
    pub length: u32,
    /// Immediate data (in host byte order), or the key that was invalidated.
    pub immediate: u32,
    pub queue_pair: Qpn,
    pub source_queue_pair: Qpn,
    pub source_lid: Lid,
    pub partition_index: u16,
    /// Nanoseconds on the monotonic clock, if the queue was made with timestamps.
    pub timestamp: u64,
    /// A send: the queue pair's slot. A receive: the local key of `carry_to`.
    pub slot_or_key: u32,
    /// A send: the position in the send ring up to which entries are free again.
    pub released: u32,
    /// Where the poller must put the `carried` bytes that follow.
    pub carry_to: u64,
    pub carried: u8,
    pub destination_path_bits: u8,
    /// The desk of the engine that wrote this.
    pub desk: u8,
    /// Nonzero once the client has purged the entry.
    pub purged: u8,
    /// A special queue pair: the subnet's number of the port that received.
    pub port: u32,
}

impl Completion {
    pub const BYTES: usize = size_of::<Self>();

    #[inline]
    pub fn status(&self) -> Status {
        Status::try_from(self.status).unwrap_or(Status::General)
    }

    #[inline]
    pub fn opcode(&self) -> CompletionOpcode {
        CompletionOpcode::try_from(self.opcode).unwrap_or(CompletionOpcode::Send)
    }

    #[inline]
    pub fn is_receive(&self) -> bool {
        self.opcode >= CompletionOpcode::Receive as u8
    }
}
