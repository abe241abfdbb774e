//! Events that the relay raises, on their way to the control thread.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};
use softib_hca_protocol::EventKind;

use crate::Id;

/// Its descriptor is readable while some wait.
pub struct Notices {
    waiting: Vec<(Id, EventKind)>,
    signal: OwnedFd,
}

impl Notices {
    pub(super) fn new() -> rustix::io::Result<Self> {
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { waiting: Vec::new(), signal })
    }

    pub(super) fn raise(&mut self, subject: Id, kind: EventKind) {
        self.waiting.push((subject, kind));
        let _it_is_readable_already = rustix::io::write(&self.signal, &1u64.to_ne_bytes());
    }

    pub fn take(&mut self) -> Vec<(Id, EventKind)> {
        let _there_were_none = rustix::io::read(&self.signal, &mut [0; 8]);
        std::mem::take(&mut self.waiting)
    }
}

impl AsFd for Notices {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }
}
