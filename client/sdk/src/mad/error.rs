//! Why a message brought no answer.

use rustix::io::Errno;
use softib_ipc::capability::CapabilityError;
use softib_mad_protocol::{EventKind, MadError, Refusal};

use crate::Error;

/// The fabric's logbook has the details of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    #[error("the other end did not answer, however often it was asked")]
    TimedOut,
    #[error("the transfer was stopped or aborted")]
    Aborted,
    #[error("the MAD server refused to send the message")]
    Refused,
    #[error("a callback that runs in line cannot wait for an answer; offload it")]
    WouldDeadlock,
    #[error("only a message with an active RMPP header, of an agent with RMPP, is acknowledged")]
    NotATransfer,
    #[error("a response cannot be sent as a request")]
    NotARequest,
}

impl Failure {
    /// What went wrong, if an event of this kind tells of a failure.
    pub fn of(kind: EventKind) -> Option<Self> {
        match kind {
            EventKind::TIMED_OUT => Some(Self::TimedOut),
            EventKind::ABORTED => Some(Self::Aborted),
            EventKind::REFUSED => Some(Self::Refused),
            _ => None,
        }
    }

    pub fn errno(self) -> Errno {
        match self {
            Self::TimedOut => Errno::TIMEDOUT,
            Self::Aborted => Errno::CONNABORTED,
            Self::WouldDeadlock => Errno::DEADLK,
            Self::Refused | Self::NotATransfer | Self::NotARequest => Errno::INVAL,
        }
    }
}

pub(crate) fn errno_of(refusal: &Refusal) -> Errno {
    match refusal {
        Refusal::ManagerPresent => Errno::AGAIN,
        Refusal::UnknownPort { .. } => Errno::NODEV,
        Refusal::NoSubnetManagement => Errno::PROTONOSUPPORT,
        Refusal::Limit { .. }
        | Refusal::NoEventQueue(_)
        | Refusal::Capability(CapabilityError::Quota { .. } | CapabilityError::Full { .. }) => {
            Errno::NOMEM
        }
        _ => Errno::INVAL,
    }
}

impl From<MadError> for Error {
    fn from(error: MadError) -> Self {
        match error {
            MadError::Refused(refusal) => refusal.into(),
            MadError::Connect(error) => error.into(),
            MadError::Call(error) => error.into(),
            MadError::Event(error) => error.into(),
            MadError::UnexpectedReply => Errno::PROTO.into(),
        }
    }
}
