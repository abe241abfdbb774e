//! Asynchronous events.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use softib_hca_protocol::Event;
use softib_ipc::event::{EventError, EventReceiver};

use crate::Result;

/// A queue of events, each delivered once. Its descriptor is readable while some wait: poll it,
/// but do not read it. Once the fabric has ended, the error is [`FabricGone`].
///
/// [`FabricGone`]: crate::Error::FabricGone
#[derive(Debug)]
pub struct Events(EventReceiver<Event>);

impl Events {
    pub(super) fn new(receiver: EventReceiver<Event>) -> Self {
        Self(receiver)
    }

    /// Whether no event waits. It makes no system call.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn try_next(&self) -> Result<Option<Event>> {
        Ok(self.0.pop()?.map(|event| event.decode()))
    }

    /// Waits for an event; `None` if `timeout` passes first. A signal ends the wait with `EINTR`.
    pub fn next_within(&self, timeout: Option<Duration>) -> Result<Option<Event>> {
        match self.0.wait(timeout) {
            Err(EventError::TimedOut) => Ok(None),
            event => Ok(Some(event?.decode())),
        }
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
