//! What can go wrong, with its cause.

use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use softib_hca_protocol::{QueuePairState, Refusal, queues};
use softib_ipc::channel::{CallError, ConnectError};
use softib_ipc::event::EventError;
use softib_ipc::memory::MemoryError;
use softib_runtime::FabricError;

use crate::Failure;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The adapter refused a verb, and nothing has changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Post(#[from] PostError),
    /// The MAD server refused a request, and nothing has changed.
    #[error(transparent)]
    MadRefused(#[from] crate::mad::Refusal),
    #[error(transparent)]
    Mad(#[from] crate::mad::Failure),
    /// A work request completed with an error.
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("nothing came within {0:?}")]
    TimedOut(Duration),
    /// The connection manager refused a request.
    #[error(transparent)]
    CmRefused(#[from] softib_cm_protocol::Refusal),
    #[error(transparent)]
    Connection(#[from] crate::cm::ConnectionError),
    #[error(transparent)]
    Fabric(#[from] FabricError),
    #[error("cannot start a fabric with `{program}`: {reason}")]
    Start { program: String, reason: String },
    #[error("the fabric has ended, or the server has failed for good")]
    FabricGone,
    #[error("the adapter was opened by the process that forked this one; open it again")]
    Forked,
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Call(CallError),
    #[error(transparent)]
    Events(EventError),
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error(transparent)]
    System(#[from] io::Error),
}

impl Error {
    /// The adapter's reason, if it is the adapter that refused.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// What Linux answers in this case.
    pub fn errno(&self) -> Errno {
        match self {
            Self::Refused(refusal) => refusal.errno(),
            Self::Post(error) => error.errno(),
            Self::MadRefused(refusal) => crate::mad::errno_of(refusal),
            Self::Mad(failure) => failure.errno(),
            Self::CmRefused(refusal) => refusal.errno(),
            Self::Connection(error) => error.errno(),
            Self::Connect(ConnectError::System(errno)) | Self::Call(CallError::System(errno)) => {
                *errno
            }
            Self::Call(CallError::TooLarge { .. }) => Errno::INVAL,
            Self::Fabric(_) | Self::Connect(_) => Errno::NODEV,
            Self::Forked => Errno::ACCESS,
            Self::TimedOut(_) => Errno::TIMEDOUT,
            Self::Memory(MemoryError::System(errno)) => *errno,
            Self::Memory(_) => Errno::INVAL,
            Self::System(error) => Errno::from_io_error(error).unwrap_or(Errno::IO),
            _ => Errno::IO,
        }
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Closed { .. } => Self::FabricGone,
            CallError::Forked { .. } => Self::Forked,
            error => Self::Call(error),
        }
    }
}

impl From<EventError> for Error {
    fn from(error: EventError) -> Self {
        match error {
            EventError::Closed => Self::FabricGone,
            EventError::Interrupted => Errno::INTR.into(),
            error => Self::Events(error),
        }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::System(errno.into())
    }
}

/// One of a queue pair's two work queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    Send,
    Receive,
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Send { "send" } else { "receive" })
    }
}

/// Why a work request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PostError {
    /// The request does not fit its queue.
    #[error(transparent)]
    Capacity(#[from] queues::PostError),
    #[error("a {queue} cannot be posted while the queue pair is in {state}")]
    TooEarly { queue: Queue, state: QueuePairState },
    #[error("the queue pair has no {0} queue of its own")]
    NoSuchQueue(Queue),
    #[error("the request names memory or an object of another context")]
    OtherContext,
    #[error("the queue pair or its fabric is gone")]
    Gone,
}

impl PostError {
    /// Whether the request would be taken after some completions have been polled.
    pub fn is_full(&self) -> bool {
        use queues::PostError::{Full, NoneSignalled};
        matches!(self, Self::Capacity(Full { .. } | NoneSignalled { .. }))
    }

    /// What libibverbs answers in this case.
    pub fn errno(&self) -> Errno {
        if self.is_full() { Errno::NOMEM } else { Errno::INVAL }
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
        use queues::PostError::*;
        match self {
            Self::Capacity(NoneSignalled { .. }) => (
                "none-signalled",
                "signal a request before the queue fills, and poll its completion",
            ),
            Self::Capacity(Full { .. }) => {
                ("queue-full", "poll before posting more, or make the queue deeper")
            }
            Self::Capacity(TooManyPieces { .. }) => {
                ("too-many-pieces", "raise max_send_sge or max_recv_sge")
            }
            Self::Capacity(TooMuchInline { .. }) => {
                ("inline-length", "raise max_inline_data, or send from registered memory")
            }
            Self::TooEarly { .. } => {
                ("post-state", "post receives from INIT on, and sends from RTS on")
            }
            Self::NoSuchQueue(_) => {
                ("no-such-queue", "post to the shared receive queue, or to the sending end")
            }
            Self::OtherContext => {
                ("other-context", "make the objects of a request through one open adapter")
            }
            Self::Gone => ("queue-pair-gone", "stop posting once the queue pair is destroyed"),
        }
    }
}
