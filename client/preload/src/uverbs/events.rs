//! The two kinds of file from which libibverbs reads events.

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use softib_sdk::protocol::queues::EventToken;
use softib_sdk::protocol::{Event, Object};
use softib_sdk::{Error, EventKind, Guid, raw};
use zerocopy::{FromBytes, IntoBytes};

use super::{Command, Verbs};
use crate::abi::kernel::AsyncEvent;
use crate::descriptors::{self, OpenFile};
use crate::device::Device;
use crate::fabric::OrErrno;
use crate::{Errno, Result, lock};

/// For each living queue, how many asynchronous events the program has read. Destroying a queue
/// waits until exactly so many are acknowledged.
#[derive(Default)]
pub struct Subjects(Mutex<FxHashMap<Object, u32>>);

impl Subjects {
    pub fn add(&self, queue: impl Into<Object>) {
        lock(&self.0).insert(queue.into(), 0);
    }

    /// Returns the final count. Events that still wait are never delivered.
    pub fn remove(&self, queue: impl Into<Object>) -> u32 {
        lock(&self.0).remove(&queue.into()).unwrap_or(0)
    }

    fn report(&self, event: &Event) -> Option<AsyncEvent> {
        let event_type = event.kind()?.verbs_number()?;
        let element = match event.object() {
            Some(queue) => {
                *lock(&self.0).get_mut(&queue)? += 1;
                event.user_data
            }
            None => event.port.into(),
        };
        Some(AsyncEvent { element, event_type, reserved: 0 })
    }
}

struct AsyncEvents {
    events: raw::Events,
    subjects: Arc<Subjects>,
    has_told_of_end: AtomicBool,
}

impl AsyncEvents {
    /// To a program, the end of the fabric is its adapter's death. No server is left to say so.
    fn next(&self) -> Result<Event> {
        match self.events.try_next() {
            Err(Error::FabricGone) if !self.has_told_of_end.swap(true, Relaxed) => {
                Ok(Event::of_adapter(EventKind::AdapterFatal, Guid::default()))
            }
            next => next.or_errno()?.ok_or(Errno::AGAIN),
        }
    }
}

impl Device for AsyncEvents {
    fn descriptor(&self) -> std::io::Result<OwnedFd> {
        self.events.as_fd().try_clone_to_owned()
    }

    fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        let buffer = buffer.get_mut(..size_of::<AsyncEvent>()).ok_or(Errno::INVAL)?;
        loop {
            if let Some(report) = self.subjects.report(&self.next()?) {
                buffer.copy_from_slice(report.as_bytes());
                return Ok(buffer.len());
            }
        }
    }
}

pub struct CompletionChannel(pub raw::CompletionChannel);

impl Device for CompletionChannel {
    fn descriptor(&self) -> std::io::Result<OwnedFd> {
        self.0.as_fd().try_clone_to_owned()
    }

    fn token_bytes(&self) -> usize {
        size_of::<EventToken>()
    }

    /// Replaces a token with the address of its `ibv_cq`.
    fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        let buffer = buffer.get_mut(..size_of::<u64>()).ok_or(Errno::INVAL)?;
        let (token, _) = EventToken::read_from_prefix(buffer).map_err(|_| Errno::INVAL)?;
        let queue = self.0.redeem(token).ok_or(Errno::AGAIN)?;
        buffer.copy_from_slice(queue.user_data().as_bytes());
        Ok(buffer.len())
    }
}

fn install(device: impl Device) -> Result<RawFd> {
    descriptors::install(OpenFile { device: Arc::new(device), status: None }, OFlags::CLOEXEC)
}

impl Verbs {
    pub(super) fn open_async_events(&self) -> Result<RawFd> {
        install(AsyncEvents {
            events: self.context.subscribe().or_errno()?,
            subjects: self.subjects.clone(),
            has_told_of_end: AtomicBool::new(false),
        })
    }

    pub(super) fn create_completion_channel(&self, command: &Command<'_>) -> Result<()> {
        command.respond(install(CompletionChannel(
            self.context.create_completion_channel().or_errno()?,
        ))?)
    }
}
