//! Completion channels.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use softib_hca_protocol::queues::EventToken;
use softib_hca_protocol::{CompletionChannelHandle, CreateCompletionChannel};

use super::completion_queue::WeakCompletionQueue;
use super::lifetime::Lifetime;
use super::{CompletionQueue, Context, lock};
use crate::{Error, Result};

/// Where armed completion queues announce completions. Its descriptor is readable while an
/// announcement waits, and blocks unless it is made non-blocking.
#[derive(Clone, Debug)]
pub struct CompletionChannel(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    lifetime: Lifetime,
    handle: CompletionChannelHandle,
    pipe: OwnedFd,
    members: Mutex<Members>,
}

#[derive(Debug, Default)]
struct Members {
    queues: FxHashMap<EventToken, WeakCompletionQueue>,
    last_token: EventToken,
}

impl Context {
    pub fn create_completion_channel(&self) -> Result<CompletionChannel> {
        let (handle, pipe) = self.connection().fetch(CreateCompletionChannel)?;
        let lifetime = Lifetime::new(self, handle, Vec::new());
        Ok(CompletionChannel(Arc::new(Shared {
            lifetime,
            handle,
            pipe,
            members: Mutex::default(),
        })))
    }
}

impl CompletionChannel {
    pub fn handle(&self) -> CompletionChannelHandle {
        self.0.handle
    }

    pub fn context(&self) -> &Context {
        &self.0.lifetime.context
    }

    /// Takes the next announcement, and returns its queue. As with `read`, the error is `EAGAIN`
    /// if the descriptor does not block, and `EINTR` after a signal.
    pub fn next_event(&self) -> Result<CompletionQueue> {
        loop {
            let mut token = [0; size_of::<EventToken>()];
            if rustix::io::read(self, &mut token)? != token.len() {
                return Err(Error::FabricGone);
            }
            if let Some(queue) = self.redeem(EventToken::from_ne_bytes(token)) {
                return Ok(queue);
            }
        }
    }

    /// For those who read the descriptor themselves: the queue whose announcement `token` is.
    /// `None` if the token is a repeat, or its queue is gone.
    #[doc(hidden)]
    pub fn redeem(&self, token: EventToken) -> Option<CompletionQueue> {
        let queue = lock(&self.0.members).queues.get(&token)?.upgrade();
        queue.filter(CompletionQueue::take_event)
    }

    /// Refused while a completion queue uses the channel.
    pub fn destroy(&self) -> Result<()> {
        self.0.lifetime.destroy()
    }

    pub(super) fn new_token(&self) -> EventToken {
        let mut members = lock(&self.0.members);
        loop {
            members.last_token = members.last_token.wrapping_add(1);
            if !members.queues.contains_key(&members.last_token) {
                return members.last_token;
            }
        }
    }

    pub(super) fn admit(&self, token: EventToken, queue: WeakCompletionQueue) {
        lock(&self.0.members).queues.insert(token, queue);
    }

    pub(super) fn dismiss(&self, token: EventToken) {
        lock(&self.0.members).queues.remove(&token);
    }
}

impl AsFd for CompletionChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.pipe.as_fd()
    }
}
