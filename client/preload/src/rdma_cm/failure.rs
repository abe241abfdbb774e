//! Why a command fails.

use crate::Errno;

pub type Result<T> = std::result::Result<T, Failure>;

pub enum Failure {
    /// The server has explained it, or there is nothing to explain.
    Plain(Errno),
    /// The command is wrong in a way that only this library can see.
    Malformed(Errno, String),
}

impl Failure {
    pub fn invalid(text: String) -> Self {
        Self::Malformed(Errno::INVAL, text)
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Plain(errno)
    }
}

impl From<softib_sdk::Error> for Failure {
    fn from(error: softib_sdk::Error) -> Self {
        Self::Plain(error.errno())
    }
}
