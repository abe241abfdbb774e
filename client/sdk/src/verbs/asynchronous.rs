//! Verbs for tokio. Every future here is safe to cancel: a request that is under way keeps its
//! buffers until the adapter is done with them, and a message is never lost.
//!
//! There is no background task. These types must be made inside a runtime with I/O enabled.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use softib_hca_protocol::{Capacity, Event, QueuePairKind};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, oneshot};

use crate::raw::lock;
use crate::{
    Completion, CompletionChannel, CompletionQueue, Context, ProtectionDomain, QueuePair,
    QueuePairBuilder, Request, Resource, Result,
};

/// A completion queue that tasks can await.
#[derive(Debug)]
pub struct CompletionStream {
    queue: CompletionQueue,
    /// One task at a time waits, so that none takes the announcement that another waits for.
    channel: tokio::sync::Mutex<(AsyncFd<OwnedFd>, CompletionChannel)>,
}

/// A context's asynchronous events, for tasks to await.
#[derive(Debug)]
pub struct EventStream {
    readable: AsyncFd<OwnedFd>,
    context: Context,
}

/// A queue pair whose requests are futures.
#[derive(Debug)]
pub struct AsyncQueuePair {
    queue_pair: QueuePair,
    sends: CompletionStream,
    receives: CompletionStream,
    next_id: AtomicU64,
    slot_freed: Notify,
    waiters: Mutex<FxHashMap<u64, oneshot::Sender<Completion>>>,
}

#[allow(unsafe_code)]
pub(crate) fn watch(source: impl AsFd) -> Result<AsyncFd<OwnedFd>> {
    let own = source.as_fd().try_clone_to_owned()?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    let watched = unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) };
    Ok(watched.map_err(std::io::Error::from)?)
}

/// Calls `attempt` each time the descriptor is readable, until it yields something.
pub(crate) async fn when_readable<T>(
    source: &AsyncFd<OwnedFd>,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    loop {
        let mut ready = source.readable().await?;
        match attempt()? {
            Some(value) => return Ok(value),
            None => ready.clear_ready(),
        }
    }
}

impl Context {
    pub fn completion_stream(&self, entries: u32) -> Result<CompletionStream> {
        let channel = self.completion_channel()?;
        let queue = self.completion_queue_builder(entries).channel(&channel).build()?;
        Ok(CompletionStream { queue, channel: (watch(&channel)?, channel).into() })
    }

    pub fn event_stream(&self) -> Result<EventStream> {
        Ok(EventStream { readable: watch(self.events())?, context: self.clone() })
    }
}

impl CompletionStream {
    /// The queue, for making queue pairs.
    pub fn queue(&self) -> &CompletionQueue {
        &self.queue
    }

    pub async fn next(&self) -> Result<Completion> {
        let (readable, channel) = &*self.channel.lock().await;
        loop {
            let armed = || {
                self.queue.arm(false);
                self.queue.poll().or_else(|| self.queue.take())
            };
            if let Some(completion) = self.queue.take().or_else(armed) {
                return Ok(completion);
            }
            when_readable(readable, || channel.try_next()).await?;
        }
    }
}

impl EventStream {
    pub async fn next(&self) -> Result<Event> {
        when_readable(&self.readable, || self.context.events().try_next()).await
    }
}

impl ProtectionDomain {
    /// Makes a queue pair with completion queues of its own, each for `depth` requests.
    /// `configure` may set anything else.
    pub fn async_queue_pair(
        &self,
        kind: QueuePairKind,
        depth: u32,
        configure: impl FnOnce(QueuePairBuilder) -> QueuePairBuilder,
    ) -> Result<AsyncQueuePair> {
        let [sends, receives] = [(); 2].map(|()| self.context().completion_stream(depth));
        let (sends, receives) = (sends?, receives?);
        let builder = self.queue_pair(kind, sends.queue()).depth(depth);
        let builder = match kind {
            QueuePairKind::XrcSend => builder,
            _ => builder.receive_completions(receives.queue()),
        };
        let queue_pair = configure(builder).build()?;
        let Capacity { sends: send_depth, receives: receive_depth, .. } =
            queue_pair.raw().capacity();
        for (stream, needed) in [(&sends, send_depth), (&receives, receive_depth)] {
            if needed > depth {
                stream.queue().resize(needed)?;
            }
        }
        Ok(AsyncQueuePair {
            queue_pair,
            sends,
            receives,
            next_id: AtomicU64::new(1),
            slot_freed: Notify::new(),
            waiters: Mutex::default(),
        })
    }
}

impl AsyncQueuePair {
    /// For connecting it and posting receives. Its send queue belongs to [`run`](Self::run).
    pub fn queue_pair(&self) -> &QueuePair {
        &self.queue_pair
    }

    /// Posts a request, once the send queue has room, and waits for it to succeed. If the future
    /// is dropped after the post, the request goes on, and its buffers are freed later.
    pub async fn run(&self, mut request: Request<'_>) -> Result<Completion> {
        let waiter = Waiter { owner: self, id: self.next_id.fetch_add(1, Relaxed) };
        let (sender, mut outcome) = oneshot::channel();
        lock(&self.waiters).insert(waiter.id, sender);
        let id = request.track(waiter.id);
        self.post_when_room(request).await?;
        loop {
            tokio::select! {
                biased;
                Ok(completion) = &mut outcome => return Ok(Completion { id, ..completion }.ok()?),
                completion = self.sends.next() => self.pass_on(completion?),
            }
        }
    }

    /// Waits for the next posted receive to succeed.
    pub async fn receive(&self) -> Result<Completion> {
        Ok(self.receives.next().await?.ok()?)
    }

    async fn post_when_room(&self, mut request: Request<'_>) -> Result<()> {
        loop {
            let slot_freed = self.slot_freed.notified();
            match self.queue_pair.post(request) {
                Err(rejected) if rejected.error.is_full() => request = *rejected.request,
                outcome => return Ok(outcome?),
            }
            tokio::select! {
                biased;
                () = slot_freed => {}
                completion = self.sends.next() => self.pass_on(completion?),
            }
        }
    }

    fn pass_on(&self, completion: Completion) {
        self.slot_freed.notify_waiters();
        if let Some(waiter) = lock(&self.waiters).remove(&completion.id) {
            let _ = waiter.send(completion);
        }
    }
}

/// Takes a request off the list of those awaited, however its future ends.
struct Waiter<'a> {
    owner: &'a AsyncQueuePair,
    id: u64,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        lock(&self.owner.waiters).remove(&self.id);
    }
}
