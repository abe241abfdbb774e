//! Shared receive queues, plain and XRC.

use std::sync::{Arc, Mutex};

use softib_hca_protocol::queues::{Geometry, ReceiveRing};
use softib_hca_protocol::{
    CreateSharedReceiveQueue, ModifySharedReceiveQueue, ProtectionDomainHandle,
    QuerySharedReceiveQueue, Resize, SharedReceiveQueueAttributes, SharedReceiveQueueHandle,
    XrcDomainHandle, XrcReceiver,
};

use super::lifetime::Lifetime;
use super::refusals::Refusals;
use super::{Block, CompletionQueue, Context, ReceiveBatch, lock};
use crate::Result;

#[derive(Clone, Copy, Debug)]
pub struct SharedReceiveQueueOptions<'a> {
    pub domain: ProtectionDomainHandle,
    pub work_requests: u32,
    pub pieces: u32,
    /// Makes it a queue that XRC senders name by number.
    pub xrc: Option<(XrcDomainHandle, &'a CompletionQueue)>,
    /// Comes back in the queue's events.
    pub user_data: u64,
}

#[derive(Clone, Debug)]
pub struct SharedReceiveQueue(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    ring: Mutex<ReceiveRing>,
    refusals: Refusals,
    created: SharedReceiveQueueAttributes,
    lifetime: Lifetime,
    /// After `lifetime`: it cannot be destroyed sooner.
    _completion_queue: Option<CompletionQueue>,
}

impl Context {
    pub fn create_shared_receive_queue(
        &self,
        options: SharedReceiveQueueOptions<'_>,
    ) -> Result<SharedReceiveQueue> {
        let SharedReceiveQueueOptions { domain, work_requests, pieces, xrc, user_data } = options;
        xrc.map(|(_, queue)| self.check_holds(queue.context(), queue.handle())).transpose()?;
        let (block, geometry) = self.allocate_shared_ring(work_requests, pieces)?;
        let ring = ReceiveRing::new(&block, geometry, self.doorbell().clone())?;
        let created = self.connection().ask(CreateSharedReceiveQueue {
            domain,
            work_requests,
            pieces,
            ring: block.placement(),
            xrc: xrc
                .map(|(domain, queue)| XrcReceiver { domain, completion_queue: queue.handle() }),
            user_data,
        })?;
        Ok(SharedReceiveQueue(Arc::new(Shared {
            ring: Mutex::new(ring),
            refusals: Refusals::new(self.host(), None),
            created,
            lifetime: Lifetime::new(self, created.handle, vec![block]),
            _completion_queue: xrc.map(|(_, queue)| queue.clone()),
        })))
    }

    fn allocate_shared_ring(&self, work_requests: u32, pieces: u32) -> Result<(Block, Geometry)> {
        let limit = self.attributes().limits.shared_work_requests;
        self.allocate_ring(work_requests, limit, |depth| Geometry::receive(depth, pieces))
    }
}

impl SharedReceiveQueue {
    pub fn handle(&self) -> SharedReceiveQueueHandle {
        self.0.created.handle
    }

    pub fn context(&self) -> &Context {
        &self.0.lifetime.context
    }

    /// What XRC senders call the queue.
    pub fn number(&self) -> u32 {
        self.0.created.number
    }

    /// Begins posting receives.
    #[inline]
    pub fn receives(&self) -> ReceiveBatch<'_> {
        ReceiveBatch::new(self.context(), &self.0.ring, &self.0.refusals)
    }

    pub fn query(&self) -> Result<SharedReceiveQueueAttributes> {
        self.context().call(QuerySharedReceiveQueue { queue: self.handle() })
    }

    /// Resizes the queue, which keeps its receives; or arms the limit event, which 0 disarms.
    pub fn modify(
        &self,
        work_requests: Option<u32>,
        limit: Option<u32>,
    ) -> Result<SharedReceiveQueueAttributes> {
        let (context, queue) = (self.context(), self.handle());
        let Some(work_requests) = work_requests else {
            return context.connection().ask(ModifySharedReceiveQueue {
                queue,
                resize: None,
                limit,
            });
        };
        let (block, geometry) =
            context.allocate_shared_ring(work_requests, self.0.created.pieces)?;
        let mut ring = lock(&self.0.ring);
        let resize = Some(Resize { work_requests, ring: block.placement() });
        let attributes =
            context.connection().ask(ModifySharedReceiveQueue { queue, resize, limit })?;
        ring.moved_to(&block, geometry)?;
        self.0.lifetime.moved_to(block);
        Ok(attributes)
    }

    /// Refused while a queue pair uses the queue.
    pub fn destroy(&self) -> Result<()> {
        self.0.lifetime.destroy()
    }
}
