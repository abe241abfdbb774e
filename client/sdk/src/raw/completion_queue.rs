//! Completion queues.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, Weak};

use softib_hca_protocol::queues::{
    Cause, Completion, CompletionRing, EventToken, Geometry, Polled, Side, Status,
};
use softib_hca_protocol::{
    CompletionQueueAttributes, CompletionQueueFlags, CompletionQueueHandle, CreateCompletionQueue,
    ResizeCompletionQueue, Vector,
};
use softib_runtime::Explanation;
use softib_wire::Qpn;

use super::lifetime::Lifetime;
use super::{Block, CompletionChannel, Context, lock};
use crate::Result;

#[derive(Clone, Copy, Debug)]
pub struct CompletionQueueOptions<'a> {
    pub entries: u32,
    pub channel: Option<&'a CompletionChannel>,
    pub vector: Vector,
    pub flags: CompletionQueueFlags,
    /// Comes back in the queue's asynchronous events, and from [`CompletionQueue::user_data`].
    pub user_data: u64,
}

impl CompletionQueueOptions<'_> {
    pub fn new(entries: u32) -> Self {
        let flags = CompletionQueueFlags::empty();
        Self { entries, channel: None, vector: Vector::Number(0), flags, user_data: 0 }
    }
}

#[derive(Clone, Debug)]
pub struct CompletionQueue(Arc<Shared>);

#[derive(Debug)]
pub(super) struct WeakCompletionQueue(Weak<Shared>);

#[derive(Debug)]
struct Shared {
    ring: Mutex<CompletionRing>,
    /// Before `channel`, which cannot be destroyed sooner than the queue.
    lifetime: Lifetime,
    channel: Option<(CompletionChannel, EventToken)>,
    handle: CompletionQueueHandle,
    user_data: u64,
}

impl Context {
    pub fn create_completion_queue(
        &self,
        options: CompletionQueueOptions<'_>,
    ) -> Result<CompletionQueue> {
        let CompletionQueueOptions { entries, channel, vector, flags, user_data } = options;
        channel.map(|channel| self.check_holds(channel.context(), channel.handle())).transpose()?;
        let (block, geometry) = self.allocate_completion_ring(entries)?;
        let ring = Mutex::new(CompletionRing::new(&block, geometry, self.doorbell().clone())?);
        let channel = channel.map(|channel| (channel.clone(), channel.new_token()));
        let CompletionQueueAttributes { handle, .. } =
            self.connection().ask(CreateCompletionQueue {
                entries,
                ring: block.placement(),
                channel: channel.as_ref().map(|(channel, _)| channel.handle()),
                token: channel.as_ref().map_or(0, |(_, token)| *token),
                vector,
                flags,
                user_data,
            })?;
        let lifetime = Lifetime::new(self, handle, vec![block]);
        let shared = Arc::new(Shared { ring, lifetime, channel, handle, user_data });
        if let Some((channel, token)) = &shared.channel {
            channel.admit(*token, WeakCompletionQueue(Arc::downgrade(&shared)));
        }
        Ok(CompletionQueue(shared))
    }

    fn allocate_completion_ring(&self, entries: u32) -> Result<(Block, Geometry)> {
        self.allocate_ring(entries, self.attributes().limits.completions, Geometry::completion)
    }
}

impl CompletionQueue {
    pub fn handle(&self) -> CompletionQueueHandle {
        self.0.handle
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.lifetime.context
    }

    pub fn user_data(&self) -> u64 {
        self.0.user_data
    }

    /// How many completions the queue holds.
    pub fn entries(&self) -> u32 {
        lock(&self.0.ring).geometry().depth
    }

    /// Hands up to `most` completions to `each`, a failed one with its cause, and counts them.
    /// When there are none, the thread may give its processor to the adapter for a moment.
    /// `each` runs under the queue's lock.
    #[inline]
    pub fn poll(&self, most: usize, each: impl FnMut(&Completion, Option<Cause>)) -> usize {
        let taken = self.take(most, each);
        if taken == 0 {
            self.idle();
        }
        taken
    }

    /// Like [`poll`](Self::poll), but keeps the processor. A loop of these alone can starve the
    /// adapter: call [`idle`](Self::idle) after an empty round.
    #[inline]
    pub fn take(&self, most: usize, mut each: impl FnMut(&Completion, Option<Cause>)) -> usize {
        lock(&self.0.ring).poll(most, |polled| {
            if self.context().attributes().strict {
                self.context().report_changed_buffers();
            }
            if polled.completion.status != Status::Success as u8 {
                each(&polled.completion, polled.cause());
            } else if self.deliver(&polled) {
                each(&polled.completion, None);
            } else {
                let (failed, cause) = self.undeliverable(polled.completion);
                each(&failed, Some(cause));
            }
        })
    }

    /// Says that the thread found nothing to do.
    #[inline]
    pub fn idle(&self) {
        self.context().doorbell().idle();
    }

    /// Asks for one announcement on the channel: of the next completion, or of the next solicited
    /// or failed one.
    pub fn arm(&self, solicited_only: bool) {
        lock(&self.0.ring).arm(solicited_only);
    }

    /// How many announcements the channel has given out for this queue.
    #[doc(hidden)]
    pub fn events_taken(&self) -> u32 {
        lock(&self.0.ring).events_taken()
    }

    /// Changes the queue's size. It keeps its completions, and transfers go on meanwhile.
    pub fn resize(&self, entries: u32) -> Result<CompletionQueueAttributes> {
        let (block, geometry) = self.context().allocate_completion_ring(entries)?;
        if entries < self.entries() {
            // Programs expect what they have just posted to count, as it would with hardware.
            self.context().doorbell().settle();
        }
        let mut ring = lock(&self.0.ring);
        let resize =
            ResizeCompletionQueue { queue: self.handle(), entries, ring: block.placement() };
        let attributes = self.context().connection().ask(resize)?;
        ring.moved_to(&block, geometry)?;
        self.0.lifetime.moved_to(block);
        Ok(attributes)
    }

    /// Refused while a queue pair or a shared receive queue uses the queue.
    pub fn destroy(&self) -> Result<()> {
        self.0.lifetime.destroy()
    }

    /// Whether both are the same queue.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn take_event(&self) -> bool {
        !self.0.lifetime.has_ended() && lock(&self.0.ring).take_event()
    }

    pub(super) fn purge(&self, queue_pair: Qpn) {
        lock(&self.0.ring).purge(queue_pair);
        self.context().stop_watching(queue_pair);
    }

    /// Copies a message that came in the completion to its buffer. False if that is unmapped.
    #[inline]
    fn deliver(&self, polled: &Polled<'_>) -> bool {
        let Completion { slot_or_key: key, carry_to: address, .. } = polled.completion;
        polled.carried().is_none_or(|(bytes, length)| {
            // SAFETY: the server wrote this completion, for a receive that it had checked.
            unsafe { self.context().regions().place(key, address, &bytes[..length]) }
        })
    }

    #[cold]
    fn undeliverable(&self, completion: Completion) -> (Completion, Cause) {
        let cause = Cause::Unmapped { side: Side::Local, address: completion.carry_to };
        let explanation = Explanation::new(cause.rule(), cause).fix(cause.fix());
        let explanation = explanation.queue_pair(completion.queue_pair).work_request(completion.id);
        self.context().host().explain(explanation);
        (Completion { status: Status::LocalProtection as u8, ..completion }, cause)
    }
}

impl WeakCompletionQueue {
    pub fn upgrade(&self) -> Option<CompletionQueue> {
        self.0.upgrade().map(CompletionQueue)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some((channel, token)) = &self.channel {
            channel.dismiss(*token);
        }
    }
}
