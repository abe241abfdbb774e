//! Queues of events from a server to a client.
//!
//! An event is pushed within a step and appears when the step commits, so it arrives exactly once
//! and in order, however often the server is killed. Beside the ring there is a socket that holds
//! one byte while events wait, and reports end of file when the queue or the fabric is gone.
//!
//! The sender writes the byte when it raises the ring's flag. The receiver reads it when it lowers
//! the flag, which it can do only while the ring is empty. A sender that dies around that write
//! may cause one needless wake-up; the next pop that finds nothing clears it.

mod readiness;
mod receiver;
mod sender;
mod stored;

use std::os::fd::AsFd;
use std::sync::atomic::AtomicU32;

pub use readiness::Readiness;
pub use receiver::EventReceiver;
pub use sender::EventSender;
pub use stored::StoredEventReceiver;

use crate::channel::Garbage;
use crate::memory::{MemoryError, SharedMemory, View};
use crate::ring::{Ring, SharedRing};

/// Why an event was not pushed or popped, or a queue not opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventError {
    #[error("the event queue's {size} bytes are full")]
    Full { size: u64 },
    #[error("the event has {size} bytes; the maximum is {max}")]
    TooLarge { size: usize, max: usize },
    #[error("the event queue's sender is gone")]
    Closed,
    #[error("a signal interrupted the wait for an event")]
    Interrupted,
    #[error("no event came in time")]
    TimedOut,
    #[error("the event queue's two descriptors are missing")]
    Missing,
    #[error("the event queue is corrupt: {0}")]
    Garbage(#[from] Garbage),
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error("the event queue: {0}")]
    System(#[from] rustix::io::Errno),
}

crate::shared_struct! {
    #[repr(align(64))]
    struct Control {
        /// Nonzero while the sender may have raised the flag and not yet written the byte.
        signalling: AtomicU32,
    }
}

fn map(file: impl AsFd) -> Result<(View<Control>, Ring), MemoryError> {
    let memory = SharedMemory::map(file)?;
    let control = memory.owned_view(0)?;
    Ok((
        control,
        SharedRing::at(&memory, size_of::<Control>(), memory.len() - size_of::<Control>())?,
    ))
}
