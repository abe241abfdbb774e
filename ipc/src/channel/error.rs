//! Why a client gets no connection or no reply.

use std::path::PathBuf;

use rustix::io::Errno;

use super::Garbage;
use crate::broker::Refusal;
use crate::memory::MemoryError;

/// Why no channel was made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    #[error("no supervisor answers at {}: {cause}", path.display())]
    Unreachable { path: PathBuf, cause: Errno },
    #[error("the supervisor belongs to user {owner}, and this is user {user}")]
    OtherUser { owner: u32, user: u32 },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error("cannot make a channel: {0}")]
    System(#[from] Errno),
}

/// Why a request has no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the `{service}` service has ended this connection, or is gone for good")]
    Closed { service: &'static str },
    #[error("the `{service}` service did not answer in time; the request may yet take effect")]
    TimedOut { service: &'static str },
    #[error("the connection belongs to process {owner}, from which this one was forked")]
    Forked { owner: u32 },
    #[error("the request has {size} bytes; the maximum is {max}")]
    TooLarge { size: usize, max: usize },
    #[error("the channel is corrupt: {0}")]
    Garbage(#[from] Garbage),
    #[error("cannot pass descriptors: {0}")]
    System(#[from] Errno),
}
