//! Making queue pairs: their rings are laid out first, and tied to them once the server agrees.

use std::sync::atomic::AtomicU8;
use std::sync::{Arc, Mutex};

use softib_hca_protocol::queues::{Geometry, ReceiveRing, Ring, SendRing};
use softib_hca_protocol::{
    self as protocol, Capacity, CompletionQueueHandle, CreateQueuePair, CreateQueuePairRange,
    CreatedQueuePair, DatagramDomainHandle, OpenQueuePair, ProtectionDomainHandle, QueuePairFlags,
    QueuePairKind, QueuePairState, WorkQueue, XrcDomainHandle,
};

use super::{QueuePair, Shared};
use crate::Result;
use crate::raw::lifetime::Lifetime;
use crate::raw::refusals::Refusals;
use crate::raw::{Block, CompletionQueue, Context, SharedReceiveQueue};

#[derive(Clone, Copy, Debug)]
pub struct QueuePairOptions<'a> {
    pub kind: QueuePairKind,
    /// Absent only for an XRC receive queue pair, as is `sends`.
    pub domain: Option<ProtectionDomainHandle>,
    /// Where sends complete.
    pub sends: Option<&'a CompletionQueue>,
    pub receives: Receives<'a>,
    /// Present only for a reliable-datagram queue pair.
    pub datagram_domain: Option<DatagramDomainHandle>,
    pub capacity: Capacity,
    pub flags: QueuePairFlags,
    /// Comes back in the queue pair's events.
    pub user_data: u64,
}

/// Where a queue pair's receives come from, and where they complete.
#[derive(Clone, Copy, Debug)]
pub enum Receives<'a> {
    None,
    Own(&'a CompletionQueue),
    Shared(&'a SharedReceiveQueue, &'a CompletionQueue),
    Xrc(XrcDomainHandle),
}

impl<'a> QueuePairOptions<'a> {
    /// A queue pair whose sends and receives both complete in `completions`.
    pub fn new(
        kind: QueuePairKind,
        domain: ProtectionDomainHandle,
        completions: &'a CompletionQueue,
        capacity: Capacity,
    ) -> Self {
        Self {
            kind,
            domain: Some(domain),
            sends: Some(completions),
            receives: Receives::Own(completions),
            datagram_domain: None,
            capacity,
            flags: QueuePairFlags::empty(),
            user_data: 0,
        }
    }
}

/// The client's parts of a queue pair that the server has yet to make.
#[derive(Default)]
struct Parts {
    blocks: Vec<Block>,
    sends: Option<Ring>,
    receives: Option<ReceiveRing>,
    completion_queues: Vec<CompletionQueue>,
    shared_receives: Option<SharedReceiveQueue>,
}

impl Context {
    pub fn create_queue_pair(&self, options: QueuePairOptions<'_>) -> Result<QueuePair> {
        let (parts, request) = Parts::prepare(self, options)?;
        Ok(parts.finish(self, &request, self.connection().ask(request)?))
    }

    /// Makes a power of two of queue pairs, whose numbers run on from a multiple of their count.
    pub fn create_queue_pair_range(
        &self,
        options: &[QueuePairOptions<'_>],
    ) -> Result<Vec<QueuePair>> {
        let prepared = options.iter().map(|options| Parts::prepare(self, *options));
        let (parts, requests): (Vec<_>, Vec<_>) = prepared.collect::<Result<_>>()?;
        let created =
            self.connection().ask(CreateQueuePairRange { queue_pairs: requests.clone() })?;
        let all = parts.into_iter().zip(&requests).zip(created);
        Ok(all.map(|((parts, request), created)| parts.finish(self, request, created)).collect())
    }

    /// Takes hold of an XRC receive queue pair that exists in the domain.
    pub fn open_queue_pair(&self, request: OpenQueuePair) -> Result<QueuePair> {
        let equivalent = CreateQueuePair {
            kind: QueuePairKind::XrcReceive,
            domain: None,
            sends: None,
            receives: protocol::Receives::Xrc(request.domain),
            datagram_domain: None,
            capacity: Capacity::default(),
            flags: QueuePairFlags::empty(),
            user_data: request.user_data,
        };
        Ok(Parts::default().finish(self, &equivalent, self.connection().ask(request)?))
    }
}

impl Parts {
    fn prepare(
        context: &Context,
        options: QueuePairOptions<'_>,
    ) -> Result<(Self, CreateQueuePair)> {
        let QueuePairOptions { kind, domain, datagram_domain, capacity, flags, user_data, .. } =
            options;
        let mut parts = Self::default();
        let sends =
            options.sends.map(|queue| parts.add_sends(context, queue, capacity)).transpose()?;
        let receives = match options.receives {
            Receives::None => protocol::Receives::None,
            Receives::Own(queue) => {
                protocol::Receives::Own(parts.add_receives(context, queue, capacity)?)
            }
            Receives::Shared(shared, queue) => {
                let completion_queue = parts.feed(context, queue)?;
                context.check_holds(shared.context(), shared.handle())?;
                parts.shared_receives = Some(shared.clone());
                protocol::Receives::Shared { queue: shared.handle(), completion_queue }
            }
            Receives::Xrc(domain) => protocol::Receives::Xrc(domain),
        };
        let request = CreateQueuePair {
            kind,
            domain,
            sends,
            receives,
            datagram_domain,
            capacity,
            flags,
            user_data,
        };
        Ok((parts, request))
    }

    fn add_sends(
        &mut self,
        context: &Context,
        queue: &CompletionQueue,
        room: Capacity,
    ) -> Result<WorkQueue> {
        let shape = |depth| Geometry::send(depth, room.send_pieces, room.inline_bytes);
        let limit = context.attributes().limits.work_requests;
        let (block, geometry) = context.allocate_ring(room.sends, limit, shape)?;
        self.sends = Some(SendRing::prepare(&block, geometry)?);
        self.work_queue(context, queue, block)
    }

    fn add_receives(
        &mut self,
        context: &Context,
        queue: &CompletionQueue,
        room: Capacity,
    ) -> Result<WorkQueue> {
        let shape = |depth| Geometry::receive(depth, room.receive_pieces);
        let limit = context.attributes().limits.work_requests;
        let (block, geometry) = context.allocate_ring(room.receives, limit, shape)?;
        self.receives = Some(ReceiveRing::new(&block, geometry, context.doorbell().clone())?);
        self.work_queue(context, queue, block)
    }

    fn work_queue(
        &mut self,
        context: &Context,
        queue: &CompletionQueue,
        block: Block,
    ) -> Result<WorkQueue> {
        let ring = block.placement();
        self.blocks.push(block);
        Ok(WorkQueue { ring, completion_queue: self.feed(context, queue)? })
    }

    fn feed(
        &mut self,
        context: &Context,
        queue: &CompletionQueue,
    ) -> Result<CompletionQueueHandle> {
        context.check_holds(queue.context(), queue.handle())?;
        if !self.completion_queues.iter().any(|known| known.is(queue)) {
            self.completion_queues.push(queue.clone());
        }
        Ok(queue.handle())
    }

    fn finish(
        self,
        context: &Context,
        request: &CreateQueuePair,
        created: CreatedQueuePair,
    ) -> QueuePair {
        let signals_all = request.flags.contains(QueuePairFlags::SIGNAL_ALL);
        let send_ring =
            |ring| SendRing::new(ring, context.doorbell().clone(), created.slot, signals_all);
        QueuePair(Arc::new(Shared {
            sends: request.domain.zip(self.sends.map(send_ring).map(Mutex::new)),
            receives: self.receives.map(Mutex::new),
            known_state: AtomicU8::new(QueuePairState::Reset as u8),
            resets: 0.into(),
            refusals: Refusals::new(context.host(), Some(created.number)),
            created,
            kind: request.kind,
            capacity: request.capacity,
            lifetime: Lifetime::new(context, created.handle, self.blocks),
            completion_queues: self.completion_queues,
            _shared_receives: self.shared_receives,
        }))
    }
}
