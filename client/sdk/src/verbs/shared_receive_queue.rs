//! Shared receive queues.

use std::sync::Arc;

use softib_hca_protocol::SharedReceiveQueueAttributes;

use super::completion_queue::Feed;
use super::object::resource;
use super::work::{Ledger, post_receives};
use super::{CompletionQueue, ProtectionDomain, Receive, Rejected, Resource, XrcDomain};
use crate::raw::{self, SharedReceiveQueueOptions};
use crate::{Queue, Result};

/// Receives that several queue pairs draw on.
///
/// A queue pair that is dropped or reset takes its unpolled completions with it, and their buffers
/// then stay with this queue until its own end. To get them back, move the queue pair to the error
/// state, wait for its last-receive event, and poll.
#[derive(Clone, Debug)]
pub struct SharedReceiveQueue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// First, so that the adapter lets go of the buffers before they are dropped.
    raw: raw::SharedReceiveQueue,
    ledger: Arc<Ledger>,
    _xrc: Option<(Feed, XrcDomain)>,
    domain: ProtectionDomain,
}

resource!(SharedReceiveQueue, |this| this.0.domain.context(), this.0.raw.handle());

impl ProtectionDomain {
    /// A queue of `work_requests` receives, each of up to `pieces` parts.
    pub fn shared_receive_queue(
        &self,
        work_requests: u32,
        pieces: u32,
    ) -> Result<SharedReceiveQueue> {
        SharedReceiveQueue::new(self, work_requests, pieces, None)
    }

    /// A queue that XRC senders name by its [`number`](SharedReceiveQueue::number).
    pub fn xrc_receive_queue(
        &self,
        domain: &XrcDomain,
        completions: &CompletionQueue,
        work_requests: u32,
        pieces: u32,
    ) -> Result<SharedReceiveQueue> {
        self.context().check_holds(domain)?;
        SharedReceiveQueue::new(self, work_requests, pieces, Some((domain, completions)))
    }
}

impl SharedReceiveQueue {
    fn new(
        domain: &ProtectionDomain,
        work_requests: u32,
        pieces: u32,
        xrc: Option<(&XrcDomain, &CompletionQueue)>,
    ) -> Result<Self> {
        let raw =
            domain.context().raw().create_shared_receive_queue(SharedReceiveQueueOptions {
                domain: domain.handle(),
                work_requests,
                pieces,
                xrc: xrc.map(|(domain, completions)| (domain.handle(), completions.raw())),
                user_data: 0,
            })?;
        let ledger = Ledger::new(Queue::Receive);
        let _xrc = xrc.map(|(domain, completions)| (completions.feed(&ledger), domain.clone()));
        Ok(Self(Arc::new(Shared { raw, ledger, _xrc, domain: domain.clone() })))
    }

    pub fn number(&self) -> u32 {
        self.0.raw.number()
    }

    pub fn post_receive(&self, receive: impl Into<Receive>) -> Result<(), Rejected<Receive>> {
        self.post_receives([receive]).map(drop)
    }

    /// Posts receives up to the first that is refused, and counts them.
    pub fn post_receives(
        &self,
        receives: impl IntoIterator<Item = impl Into<Receive>>,
    ) -> Result<usize, Rejected<Receive>> {
        post_receives(self.context(), || Ok(self.0.raw.receives()), &self.0.ledger, receives)
    }

    pub fn query(&self) -> Result<SharedReceiveQueueAttributes> {
        self.0.raw.query()
    }

    /// Changes its size. It keeps its receives.
    pub fn resize(&self, work_requests: u32) -> Result<()> {
        self.0.raw.modify(Some(work_requests), None).map(drop)
    }

    /// Asks for one event when fewer than `limit` receives are left; 0 takes that back.
    pub fn arm_limit(&self, limit: u32) -> Result<()> {
        self.0.raw.modify(None, Some(limit)).map(drop)
    }

    pub(super) fn raw(&self) -> &raw::SharedReceiveQueue {
        &self.0.raw
    }

    pub(super) fn ledger(&self) -> &Arc<Ledger> {
        &self.0.ledger
    }
}
