//! What is said on the broker's sockets, one message to a datagram.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rkyv::util::AlignedVec;
use rkyv::{Archive, Deserialize, Serialize};
use rustix::io::{Errno, Result};
use rustix::net::{RecvFlags, SendFlags};

use crate::{Message, Received, message, socket};

const MAX_DATAGRAM: usize = 1024;

/// Both sides of a channel must be the same release, since messages carry no schema.
pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Asks for a channel.
#[derive(Archive, Serialize, Deserialize)]
pub(super) struct Hello {
    pub version: String,
    pub service: String,
    pub host: u32,
    pub ring_size: u32,
}

/// Answers a [`Hello`]. Success comes with the memory file and the doorbell.
pub(super) type Welcome = std::result::Result<(), Refusal>;

/// Why the broker makes no channel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
pub enum Refusal {
    #[error("the supervisor is version {supervisor}, and this client is version {client}")]
    Version { supervisor: String, client: String },
    #[error("there is no `{0}` service")]
    UnknownService(String),
    #[error("the `{0}` service is gone for good")]
    Retired(String),
    #[error("`host` is {host}; there are {count} hosts")]
    UnknownHost { host: u32, count: u32 },
    #[error("the supervisor is out of descriptors or memory; raise its `ulimit -n`")]
    Exhausted,
}

/// A server's own name for a deposit: a kind of object, and one object of that kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Archive, Serialize, Deserialize)]
pub struct DepositKey {
    pub kind: u32,
    pub id: u64,
}

impl DepositKey {
    pub const fn new(kind: u32, id: u64) -> Self {
        Self { kind, id }
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub(super) struct Identity {
    /// Names the connection for as long as the broker lives. Never zero.
    pub serial: u64,
    pub host: u32,
    pub pid: u32,
    pub service: Option<String>,
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) enum ToServer {
    /// With the socket, the memory file, the doorbell, and perhaps a pidfd.
    Client(Identity),
    /// With the descriptors that a predecessor deposited.
    Deposit(DepositKey),
    /// Ends what a new server inherits. With the store's file and the heartbeat's.
    Start,
    /// Only wakes the server, so that its heart beats.
    Ping,
}

#[derive(Archive, Serialize, Deserialize)]
pub(super) enum ToBroker {
    /// With the descriptors.
    Deposit(DepositKey),
    Withdraw(DepositKey),
    /// The server has forgotten this client.
    Release {
        serial: u64,
    },
    /// With the client's socket, the memory file, the doorbell, and the server's socket. The
    /// first three become a deposit.
    Connect {
        key: DepositKey,
        service: String,
        host: u32,
    },
}

pub(super) fn send(
    socket: impl AsFd,
    message: &impl Message,
    descriptors: &[BorrowedFd<'_>],
    flags: SendFlags,
) -> Result<()> {
    socket::send(socket, &message::encode(message), descriptors, flags)
}

pub(super) fn receive<T: Message>(
    socket: impl AsFd,
    flags: RecvFlags,
) -> Result<(T, Vec<OwnedFd>)> {
    let mut bytes = AlignedVec::new();
    bytes.resize(MAX_DATAGRAM, 0);
    let (length, descriptors) = socket::receive(socket, &mut bytes, flags)?;
    bytes.resize(length, 0);
    Ok((Received::<T>::check(bytes).ok_or(Errno::PROTO)?.decode(), descriptors))
}

pub(super) fn borrow_all(descriptors: &[OwnedFd]) -> Vec<BorrowedFd<'_>> {
    descriptors.iter().map(AsFd::as_fd).collect()
}
