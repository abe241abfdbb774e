//! An application's end of an event queue.

use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::EventError;
use crate::channel::Garbage;
use crate::memory::clock;
use crate::ring::Ring;
use crate::{Message, Received, Trace, lock, socket};

/// How long to wait for the byte of a sender that has raised the flag: time enough to restart it.
const LATE_BYTE: Duration = Duration::from_secs(1);

pub(super) struct Queued<E> {
    pub event: Received<E>,
    pub trace: Trace,
    /// The position after it.
    pub end: u64,
}

/// What both kinds of receiver do, given their position.
pub(super) struct Outlet {
    pub ring: Ring,
    pub socket: OwnedFd,
}

impl Outlet {
    pub fn open(file: &OwnedFd, socket: OwnedFd) -> Result<Self, EventError> {
        Ok(Self { ring: super::map(file)?.1, socket })
    }

    /// The event at `head`.
    pub fn read<E: Message>(&self, head: u64) -> Result<Option<Queued<E>>, EventError> {
        let Some(frame) = self.ring.read(head)? else { return Ok(None) };
        let event = Received::check(frame.payload).ok_or(Garbage::Archive)?;
        Ok(Some(Queued { event, trace: frame.label.trace, end: frame.end }))
    }

    /// Frees the events before `head`, and makes the socket unreadable if none follows.
    pub fn release(&self, head: u64) {
        self.ring.release(head);
        if self.ring.lower(head) && self.take_byte(RecvFlags::empty()) == Err(Errno::AGAIN) {
            let _ = socket::wait_for(&self.socket, PollFlags::IN, Some(LATE_BYTE));
            let _ = self.take_byte(RecvFlags::empty());
        }
    }

    /// After finding no event at `head`: reports the sender's end, and clears a needless wake-up.
    pub fn check_idle(&self, head: u64) -> Result<(), EventError> {
        match self.take_byte(RecvFlags::PEEK) {
            Ok(0) if self.ring.tail() == head => return Err(EventError::Closed),
            // A byte is written after the flag goes up, so one seen before it is a leftover.
            Ok(1) if !self.ring.is_raised() => drop(self.take_byte(RecvFlags::empty())),
            _ => {}
        }
        Ok(())
    }

    fn take_byte(&self, flags: RecvFlags) -> Result<usize, Errno> {
        recv(&self.socket, &mut [0], flags | RecvFlags::DONTWAIT).map(|(length, _)| length)
    }
}

/// Pops events of type `E`. Any number of threads may share it.
///
/// Its descriptor is a stream socket that is readable while events wait, and after the sender's
/// end. Others may poll it, peek at it, duplicate it and make it non-blocking, but not read it.
pub struct EventReceiver<E> {
    outlet: Outlet,
    head: Mutex<u64>,
    event: PhantomData<fn() -> E>,
}

impl<E: Message> EventReceiver<E> {
    /// Opens the queue whose two descriptors the sender made.
    pub fn open(descriptors: impl TryInto<[OwnedFd; 2]>) -> Result<Self, EventError> {
        let [file, socket] = descriptors.try_into().map_err(|_| EventError::Missing)?;
        Ok(Self { outlet: Outlet::open(&file, socket)?, head: Mutex::new(0), event: PhantomData })
    }

    /// Takes the oldest event, if there is one. It fails with `Closed` only after the last.
    pub fn pop(&self) -> Result<Option<Received<E>>, EventError> {
        let mut head = lock(&self.head);
        let Some(Queued { event, end, .. }) = self.outlet.read(*head)? else {
            return self.outlet.check_idle(*head).map(|()| None);
        };
        *head = end;
        self.outlet.release(end);
        Ok(Some(event))
    }

    /// A copy of the oldest event, which stays in the queue.
    pub fn peek(&self) -> Result<Option<Received<E>>, EventError> {
        Ok(self.outlet.read(*lock(&self.head))?.map(|queued| queued.event))
    }

    /// Whether no event waits. Unlike an empty [`pop`](Self::pop), it makes no system call.
    pub fn is_empty(&self) -> bool {
        self.outlet.ring.tail() == *lock(&self.head)
    }

    /// Takes the oldest event, waiting for one until `timeout` passes or a signal handler runs.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Received<E>, EventError> {
        let deadline = timeout.map(clock::after);
        loop {
            self.wait_until_readable(deadline.map(clock::until))?;
            if let Some(event) = self.pop()? {
                return Ok(event);
            }
        }
    }

    /// Like [`wait`](Self::wait), but takes nothing. A pop may still find the queue empty.
    pub fn wait_until_readable(&self, timeout: Option<Duration>) -> Result<(), EventError> {
        if !self.is_empty() {
            return Ok(());
        }
        match socket::wait_for(self, PollFlags::IN, timeout) {
            Ok(events) if events.is_empty() => Err(EventError::TimedOut),
            Ok(events) if events.contains(PollFlags::NVAL) => Err(Errno::BADF.into()),
            Ok(_) => Ok(()),
            Err(Errno::INTR) => Err(EventError::Interrupted),
            Err(error) => Err(error.into()),
        }
    }
}

impl<E> AsFd for EventReceiver<E> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.outlet.socket.as_fd()
    }
}

impl<E> std::fmt::Debug for EventReceiver<E> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("EventReceiver").field(&self.outlet.socket).finish()
    }
}
