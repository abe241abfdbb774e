//! What an open file of the emulated kernel can do.

use std::any::Any;
use std::os::fd::OwnedFd;

use crate::user_memory::UserAddress;
use crate::{Errno, Result};

/// An open device file. It is dropped when the program closes its last descriptor for it, and
/// never in a forked child, where every call on an inherited device gives `EACCES`.
///
/// No method waits for an event. `read` and `write` return `EAGAIN` instead; unless the program
/// has set `O_NONBLOCK`, the hook then waits until the descriptor is readable and calls again.
/// Signals and thread cancellation thus find no lock held.
pub trait Device: Any + Send + Sync {
    /// A new real descriptor for the program to hold, so that `poll` and `epoll` need no hook.
    /// It is readable while the device has something to deliver, and should be a socket: only
    /// then is a wait restarted after a signal handler with `SA_RESTART`.
    fn descriptor(&self) -> std::io::Result<OwnedFd>;

    /// If not zero, the hook itself first reads a token of this size from the descriptor into the
    /// program's buffer, blocking as that descriptor does, and `read` only translates it.
    fn token_bytes(&self) -> usize {
        0
    }

    fn read(&self, _buffer: &mut [u8]) -> Result<usize> {
        Err(Errno::INVAL)
    }

    fn write(&self, _bytes: &[u8]) -> Result<usize> {
        Err(Errno::INVAL)
    }

    fn ioctl(&self, _request: u32, _argument: UserAddress) -> Result<()> {
        Err(Errno::NOTTY)
    }

    /// Whether this holds nothing of the fabric, so that a forked child may go on using it.
    fn survives_fork(&self) -> bool {
        false
    }
}

/// A descriptor that is never readable, for a device without events.
pub fn silent_descriptor() -> std::io::Result<OwnedFd> {
    Ok(rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?)
}

/// The errno of a failed system call.
pub fn errno_of(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
