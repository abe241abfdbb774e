//! Queue pairs of every kind.

mod create;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, Mutex};

pub use create::{QueuePairOptions, Receives};
use softib_hca_protocol::queues::{ReceiveRing, SendRing};
use softib_hca_protocol::{
    AttributeMask, Capacity, CreatedQueuePair, LendQueuePair, ModifyQueuePair,
    ProtectionDomainHandle, QueryQueuePair, QueuePairAttributes, QueuePairHandle, QueuePairKind,
    QueuePairState, QueuePairStatus, ReservedNumberHandle, RetireQueuePair, Ticket,
};
use softib_wire::Qpn;

use super::lifetime::Lifetime;
use super::refusals::Refusals;
use super::{CompletionQueue, Context, ReceiveBatch, SendBatch, SharedReceiveQueue, lock};
use crate::{PostError, Queue, Result};

#[derive(Clone, Debug)]
pub struct QueuePair(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    sends: Option<(ProtectionDomainHandle, Mutex<SendRing>)>,
    receives: Option<Mutex<ReceiveRing>>,
    /// The state when last set or asked for. A borrower may have moved it on since.
    known_state: AtomicU8,
    resets: AtomicU32,
    refusals: Refusals,
    created: CreatedQueuePair,
    kind: QueuePairKind,
    capacity: Capacity,
    lifetime: Lifetime,
    /// After `lifetime`: these cannot be destroyed sooner than the queue pair.
    completion_queues: Vec<CompletionQueue>,
    _shared_receives: Option<SharedReceiveQueue>,
}

impl QueuePair {
    pub fn handle(&self) -> QueuePairHandle {
        self.0.created.handle
    }

    #[inline]
    pub fn number(&self) -> Qpn {
        self.0.created.number
    }

    #[inline]
    pub fn kind(&self) -> QueuePairKind {
        self.0.kind
    }

    pub fn capacity(&self) -> Capacity {
        self.0.capacity
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.lifetime.context
    }

    /// Begins posting send requests. Refused before RTS.
    #[inline]
    pub fn sends(&self) -> Result<SendBatch<'_>, PostError> {
        let (domain, ring) = self.0.sends.as_ref().ok_or_else(|| self.lacks(Queue::Send))?;
        self.require(Queue::Send, QueuePairState::ReadyToSend)?;
        Ok(SendBatch::new(self.context(), *domain, ring, &self.0.refusals))
    }

    /// Begins posting receives. Refused in RESET.
    #[inline]
    pub fn receives(&self) -> Result<ReceiveBatch<'_>, PostError> {
        let ring = self.0.receives.as_ref().ok_or_else(|| self.lacks(Queue::Receive))?;
        self.require(Queue::Receive, QueuePairState::Init)?;
        Ok(ReceiveBatch::new(self.context(), ring, &self.0.refusals))
    }

    /// Sets the attributes that `mask` names. A move to RESET discards the queue pair's requests
    /// and its waiting completions.
    pub fn modify(&self, mask: AttributeMask, attributes: &QueuePairAttributes) -> Result<()> {
        let request = ModifyQueuePair { queue_pair: self.handle(), mask, attributes: *attributes };
        self.context().connection().ask(request)?;
        if mask.contains(AttributeMask::STATE) {
            self.0.learn_state(attributes.state);
        }
        Ok(())
    }

    /// Also the way to catch up after a borrower has moved the queue pair to RESET.
    pub fn query(&self) -> Result<QueuePairStatus> {
        let status = self.context().call(QueryQueuePair { queue_pair: self.handle() })?;
        self.0.learn_state(status.attributes.state);
        Ok(status)
    }

    /// The ticket with which a service borrows the queue pair.
    pub fn lend(&self) -> Result<Ticket> {
        self.context().call(LendQueuePair { queue_pair: self.handle() })
    }

    /// Destroys the queue pair and discards its waiting completions. Refused while it is attached
    /// to a multicast group.
    pub fn destroy(&self) -> Result<()> {
        self.0.destroy()
    }

    /// How often it is known to have moved to RESET.
    #[inline]
    pub(crate) fn resets(&self) -> u32 {
        self.0.resets.load(Relaxed)
    }

    /// What dropping the last clone does, whether or not this is the last.
    pub(crate) fn end(&self) {
        self.0.end();
    }

    /// Like [`destroy`](Self::destroy), but its number stays taken until the result is destroyed.
    pub fn retire(&self) -> Result<ReservedNumberHandle> {
        let retire =
            || self.context().connection().ask(RetireQueuePair { queue_pair: self.handle() });
        self.0.lifetime.end_by(retire).inspect(|_| self.0.forget())
    }

    /// States are numbered in the order in which a queue pair comes to them.
    #[inline]
    fn require(&self, queue: Queue, least: QueuePairState) -> Result<(), PostError> {
        if self.0.known_state.load(Relaxed) >= least as u8 {
            return Ok(());
        }
        self.ask_for_state(queue, least)
    }

    #[cold]
    fn ask_for_state(&self, queue: Queue, least: QueuePairState) -> Result<(), PostError> {
        match self.query().map(|status| status.attributes.state) {
            Ok(state) if state >= least => Ok(()),
            Ok(state) => Err(self.0.refusals.explain(PostError::TooEarly { queue, state }, None)),
            Err(_) => Err(PostError::Gone),
        }
    }

    #[cold]
    fn lacks(&self, queue: Queue) -> PostError {
        self.0.refusals.explain(PostError::NoSuchQueue(queue), None)
    }
}

impl Shared {
    fn learn_state(&self, state: QueuePairState) {
        let before = self.known_state.swap(state as u8, Relaxed);
        if state == QueuePairState::Reset && before != state as u8 {
            self.resets.fetch_add(1, Relaxed);
            self.purge();
            self.sends.iter().for_each(|(_, ring)| lock(ring).reset());
        }
    }

    fn destroy(&self) -> Result<()> {
        self.lifetime.destroy().inspect(|()| self.forget())
    }

    fn end(&self) {
        if !self.lifetime.has_ended() {
            let _ = self.destroy();
        }
    }

    /// After the end, every post asks the server, and is refused.
    fn forget(&self) {
        self.known_state.store(QueuePairState::Reset as u8, Relaxed);
        self.purge();
    }

    fn purge(&self) {
        self.completion_queues.iter().for_each(|queue| queue.purge(self.created.number));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.end();
    }
}
