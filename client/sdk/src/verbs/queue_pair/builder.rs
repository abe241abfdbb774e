//! Making queue pairs.

use std::sync::Arc;

use softib_hca_protocol::queues::CARRIED_BYTES;
use softib_hca_protocol::{Capacity, OpenQueuePair, QueuePairFlags, QueuePairKind};
use softib_wire::Qpn;

use super::{Parents, QueuePair, Shared};
use crate::raw::{self, QueuePairOptions, Receives};
use crate::verbs::work::Ledger;
use crate::{
    CompletionQueue, Context, DatagramDomain, ProtectionDomain, Queue, Resource, Result,
    SharedReceiveQueue, XrcDomain,
};

const DEFAULT_DEPTH: u32 = 64;
const DEFAULT_PIECES: u32 = 4;

/// A queue pair that is yet to be made. Unless told otherwise, each of its queues holds 64
/// requests of 4 parts, and sends take 64 bytes inline.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueuePairBuilder {
    context: Context,
    kind: QueuePairKind,
    sends: Option<CompletionQueue>,
    receives: Option<CompletionQueue>,
    capacity: Capacity,
    flags: QueuePairFlags,
    parents: Parents,
}

impl ProtectionDomain {
    /// Begins a queue pair whose requests complete in `completions`.
    pub fn queue_pair(
        &self,
        kind: QueuePairKind,
        completions: &CompletionQueue,
    ) -> QueuePairBuilder {
        let limits = &self.context().attributes().limits;
        let (depth, pieces) =
            (DEFAULT_DEPTH.min(limits.work_requests), DEFAULT_PIECES.min(limits.pieces));
        let parents = Parents { domain: Some(self.clone()), ..Parents::default() };
        let builder = QueuePairBuilder {
            sends: Some(completions.clone()),
            receives: (kind != QueuePairKind::XrcSend).then(|| completions.clone()),
            ..QueuePairBuilder::bare(self.context(), kind, parents)
        };
        builder
            .sends(depth, pieces)
            .receives(depth, pieces)
            .inline(limits.inline_bytes.min(CARRIED_BYTES as u32))
    }
}

impl XrcDomain {
    /// Makes the receiving end of an XRC connection.
    pub fn receive_queue_pair(&self) -> Result<QueuePair> {
        self.builder().build()
    }

    /// Takes hold of a receiving end that another user of the domain has made.
    pub fn open_queue_pair(&self, number: Qpn) -> Result<QueuePair> {
        let request = OpenQueuePair { domain: self.handle(), number, user_data: 0 };
        Ok(self.builder().finish(self.context().raw().open_queue_pair(request)?))
    }

    fn builder(&self) -> QueuePairBuilder {
        let parents = Parents { xrc_domain: Some(self.clone()), ..Parents::default() };
        QueuePairBuilder::bare(self.context(), QueuePairKind::XrcReceive, parents)
    }
}

impl QueuePairBuilder {
    /// How many requests the send queue holds, and how many parts each may have.
    pub fn sends(mut self, depth: u32, pieces: u32) -> Self {
        (self.capacity.sends, self.capacity.send_pieces) = (depth, pieces);
        self
    }

    /// How many receives the receive queue holds, and how many parts each may have.
    pub fn receives(mut self, depth: u32, pieces: u32) -> Self {
        (self.capacity.receives, self.capacity.receive_pieces) = (depth, pieces);
        self
    }

    /// How many requests each of the two queues holds.
    pub fn depth(mut self, depth: u32) -> Self {
        (self.capacity.sends, self.capacity.receives) = (depth, depth);
        self
    }

    /// The longest `&[u8]` that a request may carry.
    pub fn inline(mut self, bytes: u32) -> Self {
        self.capacity.inline_bytes = bytes;
        self
    }

    /// Gives the receives a completion queue of their own.
    pub fn receive_completions(self, completions: &CompletionQueue) -> Self {
        Self { receives: Some(completions.clone()), ..self }
    }

    /// Draws receives from `queue`, in place of a receive queue of its own.
    pub fn shared_receives(mut self, queue: &SharedReceiveQueue) -> Self {
        self.parents.shared_receives = Some(queue.clone());
        self
    }

    /// A reliable-datagram queue pair needs this.
    pub fn datagram_domain(mut self, domain: &DatagramDomain) -> Self {
        self.parents.datagram_domain = Some(domain.clone());
        self
    }

    pub fn flags(self, flags: QueuePairFlags) -> Self {
        Self { flags, ..self }
    }

    pub fn build(&self) -> Result<QueuePair> {
        Ok(self.finish(self.context.raw().create_queue_pair(self.options()?)?))
    }

    /// Makes a power of two of queue pairs, whose numbers run on from a multiple of `count`.
    pub fn build_range(&self, count: usize) -> Result<Vec<QueuePair>> {
        let range = self.context.raw().create_queue_pair_range(&vec![self.options()?; count])?;
        Ok(range.into_iter().map(|raw| self.finish(raw)).collect())
    }

    fn bare(context: &Context, kind: QueuePairKind, parents: Parents) -> Self {
        let (capacity, flags) = (Capacity::default(), QueuePairFlags::empty());
        Self {
            context: context.clone(),
            kind,
            sends: None,
            receives: None,
            capacity,
            flags,
            parents,
        }
    }

    fn options(&self) -> Result<QueuePairOptions<'_>> {
        let Parents { shared_receives, domain, xrc_domain, datagram_domain } = &self.parents;
        datagram_domain.iter().try_for_each(|domain| self.context.check_holds(domain))?;
        let receives = match (&self.receives, shared_receives, xrc_domain) {
            (Some(completions), Some(shared), _) => {
                Receives::Shared(shared.raw(), completions.raw())
            }
            (Some(completions), None, _) => Receives::Own(completions.raw()),
            (None, _, Some(domain)) => Receives::Xrc(domain.handle()),
            (None, _, None) => Receives::None,
        };
        let capacity = match receives {
            Receives::Own(_) => self.capacity,
            _ => Capacity { receives: 0, receive_pieces: 0, ..self.capacity },
        };
        Ok(QueuePairOptions {
            kind: self.kind,
            domain: domain.as_ref().map(ProtectionDomain::handle),
            sends: self.sends.as_ref().map(CompletionQueue::raw),
            receives,
            datagram_domain: datagram_domain.as_ref().map(DatagramDomain::handle),
            capacity,
            flags: self.flags,
            user_data: 0,
        })
    }

    fn finish(&self, raw: raw::QueuePair) -> QueuePair {
        let (sends, receives) = (Ledger::new(Queue::Send), Ledger::new(Queue::Receive));
        let drawn_on =
            self.parents.shared_receives.as_ref().map_or(&receives, SharedReceiveQueue::ledger);
        let feeds = [(&self.sends, &sends), (&self.receives, drawn_on)];
        let _feeds = feeds
            .into_iter()
            .filter_map(|(queue, ledger)| Some(queue.as_ref()?.feed(ledger)))
            .collect();
        let (_parents, context) = (self.parents.clone(), self.context.clone());
        QueuePair(Arc::new(Shared { raw, sends, receives, _feeds, _parents, context }))
    }
}
