//! Completion channels.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use softib_hca_protocol::CompletionQueueHandle;

use super::completion_queue::WeakCompletionQueue;
use super::object::resource;
use super::{CompletionQueue, Context};
use crate::raw::{self, lock};
use crate::{Error, Result};

/// Where armed completion queues announce completions. Its descriptor is readable while an
/// announcement waits, and suits `poll` and `epoll`.
#[derive(Clone, Debug)]
pub struct CompletionChannel(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    raw: raw::CompletionChannel,
    queues: Mutex<FxHashMap<CompletionQueueHandle, WeakCompletionQueue>>,
    context: Context,
}

resource!(CompletionChannel, |this| &this.0.context, this.0.raw.handle());

impl Context {
    pub fn completion_channel(&self) -> Result<CompletionChannel> {
        let raw = self.raw().create_completion_channel()?;
        rustix::io::ioctl_fionbio(&raw, true)?;
        Ok(CompletionChannel(Arc::new(Shared {
            raw,
            queues: Mutex::default(),
            context: self.clone(),
        })))
    }
}

impl CompletionChannel {
    /// Takes an announcement, if one waits, and returns its queue.
    pub fn try_next(&self) -> Result<Option<CompletionQueue>> {
        loop {
            let announced = match self.0.raw.next_event() {
                Err(error) if error.errno() == Errno::AGAIN => return Ok(None),
                announced => announced?.handle(),
            };
            let queue = lock(&self.0.queues).get(&announced).and_then(WeakCompletionQueue::upgrade);
            if queue.is_some() {
                return Ok(queue);
            }
        }
    }

    /// Sleeps until there is an announcement, and returns its queue.
    pub fn wait(&self, timeout: Duration) -> Result<CompletionQueue> {
        let start = Instant::now();
        loop {
            if let Some(queue) = self.try_next()? {
                return Ok(queue);
            }
            let left = timeout.checked_sub(start.elapsed()).ok_or(Error::TimedOut(timeout))?;
            let left = Timespec::try_from(left).ok();
            match rustix::event::poll(&mut [PollFd::new(self, PollFlags::IN)], left.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    pub(super) fn raw(&self) -> &raw::CompletionChannel {
        &self.0.raw
    }

    pub(super) fn admit(&self, handle: CompletionQueueHandle, queue: WeakCompletionQueue) {
        lock(&self.0.queues).insert(handle, queue);
    }

    pub(super) fn dismiss(&self, handle: CompletionQueueHandle) {
        lock(&self.0.queues).remove(&handle);
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.raw.as_fd()
    }
}
