//! Completion queues, and the groups that spread them over vectors.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use softib_hca_protocol::queues::Status;
use softib_hca_protocol::{
    CompletionQueueAttributes, CompletionQueueFlags, CreateSchedulingGroup, Moderation,
    ModifyCompletionQueue, QueryCompletionQueue, SchedulingGroupHandle, Vector,
};

use super::object::{Owned, resource};
use super::work::Ledger;
use super::{Completion, CompletionChannel, Context, Resource};
use crate::raw::{self, CompletionQueueOptions, lock};
use crate::{Error, Result};

/// How long [`CompletionQueue::wait`] polls without a pause, and its longest pause after that.
const SPIN: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// Reading the clock takes longer than an empty poll.
const POLLS_BETWEEN_CLOCKS: u32 = 8;

#[derive(Clone, Debug)]
pub struct CompletionQueue(Arc<Shared>);

#[derive(Debug)]
pub(super) struct WeakCompletionQueue(Weak<Shared>);

#[derive(Debug)]
struct Shared {
    raw: raw::CompletionQueue,
    /// The ledgers of the work queues that complete here, each with the count of its users. It is
    /// locked throughout a poll, so that requests are settled in order.
    feeders: Mutex<FxHashMap<u32, (Arc<Ledger>, usize)>>,
    strays: AtomicU64,
    channel: Option<CompletionChannel>,
    _group: Option<SchedulingGroup>,
    context: Context,
}

resource!(CompletionQueue, |this| &this.0.context, this.0.raw.handle());

/// A run of completion vectors, which its queues get in turn.
#[derive(Clone, Debug)]
pub struct SchedulingGroup(Arc<Owned<SchedulingGroupHandle>>);

resource!(SchedulingGroup, |this| &this.0.context, this.0.handle);

#[derive(Clone, Debug)]
#[must_use]
pub struct CompletionQueueBuilder<'a> {
    context: &'a Context,
    options: CompletionQueueOptions<'a>,
    channel: Option<&'a CompletionChannel>,
    group: Option<&'a SchedulingGroup>,
}

impl Context {
    /// A plain queue that holds `entries` completions.
    pub fn completion_queue(&self, entries: u32) -> Result<CompletionQueue> {
        self.completion_queue_builder(entries).build()
    }

    pub fn completion_queue_builder(&self, entries: u32) -> CompletionQueueBuilder<'_> {
        let options = CompletionQueueOptions::new(entries);
        CompletionQueueBuilder { context: self, options, channel: None, group: None }
    }

    pub fn scheduling_group(&self, first_vector: u32, vectors: u32) -> Result<SchedulingGroup> {
        let handle = self.raw().call(CreateSchedulingGroup { first_vector, vectors })?;
        Ok(SchedulingGroup(Arc::new(Owned::new(self, handle))))
    }
}

impl<'a> CompletionQueueBuilder<'a> {
    /// Where the queue announces completions once it is [armed](CompletionQueue::arm).
    pub fn channel(mut self, channel: &'a CompletionChannel) -> Self {
        (self.channel, self.options.channel) = (Some(channel), Some(channel.raw()));
        self
    }

    pub fn vector(mut self, vector: u32) -> Self {
        (self.group, self.options.vector) = (None, Vector::Number(vector));
        self
    }

    pub fn group(mut self, group: &'a SchedulingGroup) -> Self {
        (self.group, self.options.vector) = (Some(group), Vector::Group(group.0.handle));
        self
    }

    pub fn flags(mut self, flags: CompletionQueueFlags) -> Self {
        self.options.flags = flags;
        self
    }

    pub fn build(self) -> Result<CompletionQueue> {
        self.group.map(|group| self.context.check_holds(group)).transpose()?;
        let shared = Arc::new(Shared {
            raw: self.context.raw().create_completion_queue(self.options)?,
            feeders: Mutex::default(),
            strays: AtomicU64::new(0),
            channel: self.channel.cloned(),
            _group: self.group.cloned(),
            context: self.context.clone(),
        });
        if let Some(channel) = self.channel {
            channel.admit(shared.raw.handle(), WeakCompletionQueue(Arc::downgrade(&shared)));
        }
        Ok(CompletionQueue(shared))
    }
}

impl CompletionQueue {
    /// Takes the oldest completion. If there is none, the thread may give its processor to the
    /// adapter for a moment.
    #[inline]
    pub fn poll(&self) -> Option<Completion> {
        let completion = self.take();
        if completion.is_none() {
            self.0.raw.idle();
        }
        completion
    }

    /// Polls until there is a completion: hard at first, then with naps. To sleep until the very
    /// moment, use a [`CompletionChannel`].
    pub fn wait(&self, timeout: Duration) -> Result<Completion> {
        let mut start = None;
        loop {
            if let Some(completion) = (0..POLLS_BETWEEN_CLOCKS).find_map(|_| self.poll()) {
                return Ok(completion);
            }
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            if waited >= timeout {
                return self.take().ok_or(Error::TimedOut(timeout));
            } else if waited > SPIN {
                self.context().raw().connection().check_alive()?;
                std::thread::sleep((waited / 16).min(LONGEST_NAP));
            }
        }
    }

    /// Asks for one announcement on the channel: of the next completion, or of the next solicited
    /// or failed one. Poll once more afterwards, for those that came before.
    pub fn arm(&self, solicited_only: bool) {
        self.0.raw.arm(solicited_only);
    }

    pub fn query(&self) -> Result<CompletionQueueAttributes> {
        self.context().raw().call(QueryCompletionQueue { queue: self.0.raw.handle() })
    }

    /// Changes its size. It keeps its completions, and transfers go on meanwhile.
    pub fn resize(&self, entries: u32) -> Result<()> {
        self.0.raw.resize(entries).map(drop)
    }

    /// Holds announcements back until enough completions or enough time have come.
    pub fn moderate(&self, moderation: Moderation) -> Result<()> {
        self.modify(Some(moderation), None)
    }

    pub fn set_vector(&self, vector: u32) -> Result<()> {
        self.modify(None, Some(vector))
    }

    /// Completions of requests that were posted through the raw layer must be polled through it.
    pub fn raw(&self) -> &raw::CompletionQueue {
        &self.0.raw
    }

    /// How many completions polling has passed over, because no request of this layer was
    /// waiting for them.
    pub fn strays(&self) -> u64 {
        self.0.strays.load(Relaxed)
    }

    fn modify(&self, moderation: Option<Moderation>, vector: Option<u32>) -> Result<()> {
        self.context().raw().call(ModifyCompletionQueue {
            queue: self.0.raw.handle(),
            moderation,
            vector,
        })
    }

    /// Like [`poll`](Self::poll), but keeps the processor.
    #[inline]
    pub(super) fn take(&self) -> Option<Completion> {
        let feeders = lock(&self.0.feeders);
        loop {
            let mut polled = None;
            self.0.raw.take(1, |completion, cause| polled = Some((*completion, cause)));
            let (raw, cause) = polled?;
            let ledger = feeders.get(&Ledger::number_in(raw.id));
            let succeeded = raw.status() == Status::Success;
            if let Some(entry) = ledger.and_then(|(ledger, _)| ledger.settle(raw.id, succeeded)) {
                return Some(Completion::new(&raw, cause, entry));
            }
            self.0.strays.fetch_add(1, Relaxed);
        }
    }

    /// Lets a work queue's requests complete here, while the result lives.
    pub(super) fn feed(&self, ledger: &Arc<Ledger>) -> Feed {
        lock(&self.0.feeders).entry(ledger.number()).or_insert_with(|| (ledger.clone(), 0)).1 += 1;
        Feed { ledger: ledger.clone(), queue: self.clone() }
    }
}

/// A work queue's tie to its completion queue.
#[derive(Debug)]
pub(super) struct Feed {
    pub ledger: Arc<Ledger>,
    queue: CompletionQueue,
}

impl Drop for Feed {
    fn drop(&mut self) {
        let mut feeders = lock(&self.queue.0.feeders);
        if let Some((_, users)) = feeders.get_mut(&self.ledger.number()) {
            *users -= 1;
            if *users == 0 {
                feeders.remove(&self.ledger.number());
            }
        }
    }
}

impl WeakCompletionQueue {
    pub fn upgrade(&self) -> Option<CompletionQueue> {
        self.0.upgrade().map(CompletionQueue)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.channel.iter().for_each(|channel| channel.dismiss(self.raw.handle()));
    }
}
