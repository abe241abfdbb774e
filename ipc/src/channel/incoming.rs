//! What an endpoint hands to its server.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Garbage, Protocol};
use crate::Received;
use crate::store::Key;

/// What a [`ClientId`] names.
pub enum Client {}

/// Names one connection, also across restarts. Its index is below
/// [`MAX_CLIENTS`](super::MAX_CLIENTS), and is reused after its `Disconnected`.
pub type ClientId = Key<Client>;

/// Who a client is, on the word of the kernel and the broker.
#[derive(Clone, Debug)]
pub struct Badge {
    pub host: u32,
    /// The process that connected. Zero if it has no PID in the supervisor's namespace, and for a
    /// [`StoredConnection`](super::StoredConnection), which outlives its process.
    pub pid: u32,
    /// Readable once that process has ended. Absent without a PID, or if the system forbids it.
    pub pidfd: Option<Arc<OwnedFd>>,
    /// The service that the client is, if it is one.
    pub service: Option<String>,
}

/// The next thing for a server to deal with.
pub enum Incoming<P: Protocol> {
    /// A new client. Those from before a restart are not announced again.
    Connected(ClientId),
    Request(Request<P>),
    /// The client is gone, and all it holds must be freed. A restart may repeat this.
    Disconnected(ClientId, Departure),
    /// The descriptor watched under this token may be readable.
    Ready(u64),
    /// The deadline may have passed.
    Timeout,
    /// The supervisor is gone or has dismissed this server, which should now exit.
    Shutdown,
}

/// Why a client is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Departure {
    #[error("it closed the connection or ended")]
    Left,
    #[error("the server ended the connection")]
    Dismissed,
    #[error("it does not read its replies")]
    Deaf,
    #[error("a reply has {size} bytes; the maximum is {max}")]
    ReplyTooLarge { size: usize, max: usize },
    #[error(transparent)]
    Garbage(#[from] Garbage),
}

/// A checked private copy of what a client sent.
pub struct Request<P: Protocol> {
    pub client: ClientId,
    pub message: Received<P::Request>,
    pub descriptors: Vec<OwnedFd>,
    pub reply_to: ReplyTo,
}

/// The right to answer one call, once. For a posted request, answering does nothing.
#[derive(Debug)]
pub struct ReplyTo(pub(super) DeferredReply);

impl ReplyTo {
    /// Makes it plain data, to be stored and answered in a later step.
    pub fn defer(self) -> DeferredReply {
        self.0
    }
}

/// A [`ReplyTo`] in the store: 16 bytes, aligned to 8. All zero answers nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct DeferredReply {
    pub(super) client: ClientId,
    pub(super) call: u64,
}

impl DeferredReply {
    pub fn client(self) -> ClientId {
        self.client
    }

    pub fn is_none(self) -> bool {
        self.call == 0
    }
}

impl From<DeferredReply> for ReplyTo {
    fn from(deferred: DeferredReply) -> Self {
        Self(deferred)
    }
}
