//! Connections by host name and port, as with `std::net`.
//!
//! ```no_run
//! use softib_sdk::Fabric;
//! use softib_sdk::cm::{Connection, Listener};
//!
//! let fabric = Fabric::private()?;
//! let listener = Listener::bind_on(&fabric.host("host1")?, 7471)?;
//! std::thread::spawn(move || listener.accept()?.send(b"hello"));
//!
//! let connection = Connection::connect_from(&fabric.host("host2")?, "host1:7471")?;
//! assert_eq!(connection.receive()?.as_deref(), Some(&b"hello"[..]));
//! assert_eq!(connection.receive()?, None);
//! # Ok::<(), softib_sdk::Error>(())
//! ```
//!
//! These are ordinary `rdma_cm` connections, so the other end can be any librdmacm program.
//! [`raw`] has the rest: datagrams, multicast, queue pairs of one's own, many connections on one
//! channel.

#[cfg(feature = "tokio")]
mod asynchronous;
mod connection;
mod handshake;
mod listener;
mod options;
pub mod raw;

use std::os::fd::AsFd;

#[cfg(feature = "tokio")]
pub use asynchronous::{AsyncConnection, AsyncListener};
pub use connection::Connection;
pub use listener::{ConnectionRequest, Listener};
pub use options::Options;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
pub use softib_cm_protocol::{Address, RejectReason};

use crate::Result;

/// Why there is no connection. [`Fabric::explanations`](crate::Fabric::explanations) has more.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectionError {
    #[error("`{0}` is not of the form HOST:PORT")]
    NotAnAddress(String),
    #[error("no host of the fabric has the address {0}")]
    UnknownAddress(Address),
    #[error("there is no path to {0}")]
    NoPath(Address),
    #[error("nobody listens at {0}")]
    NoListener(Address),
    /// `private_data` is the whole field, padded with zeros.
    #[error("{peer} has rejected the connection with reason {} ({reason})", reason.0)]
    Rejected { peer: Address, reason: RejectReason, private_data: Vec<u8> },
    #[error("{0} does not answer")]
    Unreachable(Address),
    #[error("the queue pair cannot be made ready for {0}")]
    NotReady(Address),
    #[error("the adapter has been removed")]
    AdapterRemoved,
    #[error("the message has {length} bytes; this connection's may have {limit}")]
    MessageTooLong { length: usize, limit: usize },
}

impl ConnectionError {
    /// What a socket would answer in this case.
    pub fn errno(&self) -> Errno {
        match self {
            Self::NotAnAddress(_) | Self::NotReady(_) => Errno::INVAL,
            Self::UnknownAddress(_) | Self::NoPath(_) => Errno::HOSTUNREACH,
            Self::NoListener(_) | Self::Rejected { .. } => Errno::CONNREFUSED,
            Self::Unreachable(_) => Errno::TIMEDOUT,
            Self::AdapterRemoved => Errno::NODEV,
            Self::MessageTooLong { .. } => Errno::MSGSIZE,
        }
    }
}

/// Calls `attempt` now and each time `source` is readable, until it yields something.
fn block_on<T>(source: impl AsFd, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        match poll(&mut [PollFd::new(&source, PollFlags::IN)], None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
}
