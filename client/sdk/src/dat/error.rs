//! What can go wrong, and the DAT status for it.

use rustix::io::Errno;
use softib_dapl_protocol::{Failure, Refusal, Status, Subtype};
use softib_hca_protocol::queues;
use softib_ipc::channel::CallError;

use crate::PostError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call breaks a rule of DAT, and nothing has changed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// It has failed in the verbs beneath, or the fabric is gone.
    #[error(transparent)]
    Verbs(#[from] crate::Error),
}

impl Error {
    /// What the DAT function returns.
    pub fn status(&self) -> Status {
        let error = match self {
            Self::Refused(refusal) => return refusal.status(),
            Self::Verbs(error) => error,
        };
        match (error, error.errno()) {
            (
                crate::Error::Post(PostError::Capacity(queues::PostError::TooManyPieces {
                    ..
                })),
                _,
            ) => Status(Failure::INVALID_PARAMETER, Subtype::argument(2)),
            (_, Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
                Status(Failure::INSUFFICIENT_RESOURCES, Subtype::RESOURCE_MEMORY)
            }
            (crate::Error::Post(_), _) => Status(Failure::INVALID_STATE, Subtype::NONE),
            (_, Errno::INVAL | Errno::FAULT) => Status(Failure::INVALID_PARAMETER, Subtype::NONE),
            (_, Errno::OPNOTSUPP) => Status(Failure::MODEL_NOT_SUPPORTED, Subtype::NONE),
            (_, Errno::NODEV) => Status(Failure::PROVIDER_NOT_FOUND, Subtype::NONE),
            _ => Status(Failure::INTERNAL_ERROR, Subtype::NONE),
        }
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        Self::Verbs(error.into())
    }
}

impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        Self::Verbs(error.into())
    }
}
