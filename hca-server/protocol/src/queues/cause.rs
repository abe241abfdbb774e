//! Why a work request failed or a packet was dropped.

use std::fmt;

use rkyv::rancor;
use rkyv::util::AlignedVec;
use softib_wire::{Gid, Lid, PKey, Psn, QKey, Qpn};

use super::{Access, CARRIED_BYTES, SendOpcode};

/// Whose memory a check was about, seen from the request that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Side {
    Local,
    Remote,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Local { "local" } else { "remote" })
    }
}

/// The check that a key failed.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    thiserror::Error,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
pub enum KeyProblem {
    #[error("names no region or window: it was never valid, or has been deregistered")]
    Unknown,
    #[error("is not valid now: it has been invalidated, or not yet bound or registered")]
    Invalid,
    #[error("belongs to another protection domain than the queue pair")]
    OtherDomain,
    #[error("grants {granted}, but the request needs {needed}")]
    Denied { needed: Access, granted: Access },
    #[error(
        "covers {size} bytes at {start:#x}, but the request is for {length} bytes at {address:#x}"
    )]
    OutOfBounds { address: u64, length: u64, start: u64, size: u64 },
    #[error("is a window that is bound to another queue pair")]
    OtherQueuePair,
    #[error("is the region's lkey; its rkey is {remote_key:#x}")]
    IsLocalKey { remote_key: u32 },
    #[error("is an rkey where an lkey is needed")]
    IsRemoteKey,
    #[error("is of a kind that this operation does not apply to")]
    WrongKind,
    #[error("is still valid, and must be invalidated first")]
    StillValid,
    #[error("has {windows} windows bound to it")]
    HasWindows { windows: u32 },
    #[error("has a buffer list that does not cover the region")]
    BadList,
}

/// Why a packet got no answer.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    thiserror::Error,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
pub enum Discard {
    #[error("the packets or their answers were lost")]
    Lost,
    #[error("the subnet dropped the packets{} on the way", by_lid("to", .0))]
    NoPath(Lid),
    #[error("the subnet dropped the answers{} on the way back", by_lid("to", .0))]
    NoPathBack(Lid),
    #[error("injected fault {fault} lost the packets or their answers")]
    Injected {
        fault: u32,
        /// The subnet's number of the port where it did.
        port: Option<u32>,
    },
    #[error("the destination has no queue pair {0} of the same transport")]
    NoQueuePair(Qpn),
    #[error("the destination queue pair {0} is not ready to receive: it is in RESET, INIT or ERR")]
    NotReceiving(Qpn),
    #[error(
        "the destination queue pair is connected to queue pair {queue_pair}{}, not to the sender",
        by_lid("at", .lid)
    )]
    OtherPeer { queue_pair: Qpn, lid: Lid },
    #[error("the destination port does not have the GID {0}")]
    WrongGid(Gid),
    #[error("the packet's P_Key {sent} does not match the destination's {expected}")]
    Partition { sent: PKey, expected: PKey },
    #[error("the datagram's Q_Key {sent} does not match the destination's {expected}")]
    QueueKey { sent: QKey, expected: QKey },
    #[error("the packet's sequence number is {sent}, but the destination expects {expected}")]
    Sequence { sent: Psn, expected: Psn },
    #[error("packets of {bytes} bytes do not fit a link on the path whose MTU is {mtu}")]
    LinkMtu { bytes: u32, mtu: u32 },
    #[error("the destination's receive queue is empty")]
    NoReceive,
}

/// Nothing on RoCE, which has no LIDs.
fn by_lid(preposition: &str, lid: &Lid) -> String {
    if lid.0 == 0 { String::new() } else { format!(" {preposition} LID {lid}") }
}

/// Why a work request failed. It travels in the error completion.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    thiserror::Error,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
#[non_exhaustive]
pub enum Cause {
    #[error("the queue pair is in an error state, so its requests are flushed")]
    Flushed,
    #[error("the work request in the ring is malformed")]
    Malformed,
    #[error("the queue pair's transport, or its adapter, has no {0:?} operation")]
    Unsupported(SendOpcode),
    #[error("the message has {length} bytes; the most is {limit}")]
    TooLong { length: u64, limit: u32 },
    #[error(
        "an atomic operation takes 8 bytes at an address aligned to 8, not {length} at {address:#x}"
    )]
    BadAtomic { address: u64, length: u64 },
    #[error("the {side} key {key:#x} {problem}")]
    Key { side: Side, key: u32, problem: KeyProblem },
    #[error("the {side} memory at {address:#x} is registered, but no longer mapped for this use")]
    Unmapped { side: Side, address: u64 },
    #[error("the message needs a receive buffer of {needed} bytes, but the one posted has {room}")]
    ReceiveTooShort { needed: u64, room: u64 },
    #[error(
        "the datagram needs a receive buffer of {needed} bytes with its 40-byte header, but the one posted has {room}"
    )]
    DatagramTooLong { needed: u64, room: u64 },
    #[error(
        "the peer's receive queue is empty, and has been for at least {milliseconds} ms (rnr_retry is {retries})"
    )]
    NotReady { retries: u8, milliseconds: u64 },
    #[error("no answer after {attempts} attempts: {why}")]
    NoAnswer { attempts: u8, why: Discard },
    #[error("the sender's path MTU is {sender} and the receiver's is {receiver}")]
    MtuMismatch { sender: u32, receiver: u32 },
    #[error("the peer's queue pair allows {granted}, but the request needs {needed}")]
    Disabled { needed: Access, granted: Access },
    #[error("a response has {length} bytes where {expected} are due, or is of the wrong kind")]
    BadResponse { length: u32, expected: u32 },
    #[error("the packets of the message do not belong together")]
    BrokenMessage,
    #[error("{0} is not an address handle of the queue pair's protection domain")]
    BadAddressHandle(u32),
    #[error("{0} is not a shared receive queue of the peer's XRC domain")]
    BadSharedQueue(u32),
    #[error("{0} is not a connected end-to-end context of the queue pair's domain")]
    BadContext(u32),
    #[error("the peer refused the reliable datagram: {0}")]
    BadDatagram(Discard),
    #[error("the peer refused the request, and did not say why")]
    Refused,
    #[error("{0}")]
    Discarded(Discard),
    #[error("an injected fault chose this status")]
    Injected,
    #[error("the real adapter gives no reason but its vendor error, {vendor_error:#x}")]
    Adapter { vendor_error: u32 },
}

const _: () = assert!(size_of::<ArchivedCause>() <= CARRIED_BYTES);

impl Cause {
    /// The bytes that follow an error completion.
    pub fn encode(&self) -> [u8; CARRIED_BYTES] {
        let mut bytes = [0; CARRIED_BYTES];
        if let Ok(archive) = rkyv::to_bytes::<rancor::Failure>(self) {
            bytes[..archive.len()].copy_from_slice(&archive);
        }
        bytes
    }

    pub fn decode(bytes: &[u8; CARRIED_BYTES]) -> Option<Self> {
        let mut archive = AlignedVec::<16>::new();
        archive.extend_from_slice(&bytes[..size_of::<ArchivedCause>()]);
        rkyv::from_bytes::<Self, rancor::Failure>(&archive).ok()
    }

    /// A short, stable name for the rule that was broken.
    pub fn rule(&self) -> &'static str {
        self.advice().0
    }

    /// What most likely puts it right.
    pub fn fix(&self) -> &'static str {
        self.advice().1
    }

    fn advice(&self) -> (&'static str, &'static str) {
        match self {
            Self::Flushed => ("flushed", "look at the first error on this queue pair"),
            Self::Malformed => ("malformed-request", "look for a stray write in the program"),
            Self::Unsupported(_) => {
                ("unsupported-opcode", "use an RC queue pair; for atomics, check `atomic_cap`")
            }
            Self::TooLong { .. } => {
                ("message-length", "split the message; a datagram must fit one MTU")
            }
            Self::BadAtomic { .. } => {
                ("atomic-operand", "give one piece of 8 bytes and an aligned address")
            }
            Self::Key { problem, .. } => ("key-check", problem.fix()),
            Self::Unmapped { .. } => ("unmapped-memory", "deregister memory before freeing it"),
            Self::ReceiveTooShort { .. } => ("receive-length", "post longer receive buffers"),
            Self::DatagramTooLong { .. } => {
                ("receive-length", "leave 40 bytes for the header in each receive buffer")
            }
            Self::NotReady { .. } => (
                "receiver-not-ready",
                "post receives before the peer sends, and again after a RESET; or set rnr_retry to 7",
            ),
            Self::NoAnswer { why, .. } => ("retry-exceeded", why.fix()),
            Self::MtuMismatch { .. } => ("path-mtu", "give both ends the same path_mtu"),
            Self::Disabled { .. } => {
                ("queue-pair-access", "add the right to the peer's qp_access_flags")
            }
            Self::BadResponse { .. } => ("bad-response", "give both ends the same path_mtu"),
            Self::BrokenMessage => {
                ("opcode-sequence", "check that only one queue pair sends to this one")
            }
            Self::BadAddressHandle(_) => {
                ("address-handle", "keep the address handle until the send completes")
            }
            Self::BadSharedQueue(_) => {
                ("xrc-queue", "send the peer's ibv_get_srq_num as remote_srqn")
            }
            Self::BadContext(_) => {
                ("end-to-end-context", "move the context to RTS, in the queue pair's domain")
            }
            Self::BadDatagram(why) => ("reliable-datagram", why.fix()),
            Self::Refused => ("remote-refusal", "look at the explanations on the peer's machine"),
            Self::Discarded(why) => ("packet-dropped", why.fix()),
            Self::Injected => ("injected-fault", "clear the fault"),
            Self::Adapter { .. } => {
                ("adapter-failure", "run the program on a simulated fabric, which says why")
            }
        }
    }
}

impl KeyProblem {
    fn fix(&self) -> &'static str {
        match self {
            Self::Unknown | Self::Invalid => {
                "keep the key valid until every request that uses it has completed"
            }
            Self::OtherDomain => "register the memory in the queue pair's protection domain",
            Self::Denied { .. } => "register the memory with the missing right",
            Self::OutOfBounds { .. } => "check the address and length against the registration",
            Self::OtherQueuePair => "use a window of type 2 through the queue pair that bound it",
            Self::IsLocalKey { .. } => "give the peer the region's rkey",
            Self::IsRemoteKey => "put the region's lkey in the scatter or gather list",
            Self::WrongKind => {
                "only windows of type 2 and fast registrations are invalidated; only windows are bound"
            }
            Self::StillValid => "invalidate the key first",
            Self::HasWindows { .. } => "unbind the windows first",
            Self::BadList => "keep the buffer list unchanged while the region is valid",
        }
    }
}

impl Discard {
    fn fix(&self) -> &'static str {
        match self {
            Self::Lost => "check that the peer is alive; raise timeout or retry_cnt",
            Self::NoPath(_) | Self::NoPathBack(_) => {
                "check the address, the link and the switches' tables"
            }
            Self::Injected { .. } => "clear the fault, or raise timeout or retry_cnt",
            Self::NoQueuePair(_) => {
                "check the destination's queue-pair number, and that its process is alive"
            }
            Self::NotReceiving(_) => {
                "move the peer to RTR before sending, or look at its first error"
            }
            Self::OtherPeer { .. } => "connect both ends to each other",
            Self::WrongGid(_) => "use one of the destination port's GIDs",
            Self::Partition { .. } => {
                "put both ends in one partition, at least one as a full member"
            }
            Self::QueueKey { .. } => "send with the destination's Q_Key",
            Self::Sequence { .. } => "set the peer's rq_psn to this end's sq_psn",
            Self::LinkMtu { .. } => "lower path_mtu to the smallest MTU on the path",
            Self::NoReceive => "post receives before the peer sends",
        }
    }
}
