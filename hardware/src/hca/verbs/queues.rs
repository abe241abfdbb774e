//! Completion queues, their channels, and shared receive queues.

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, pipe_with};
use softib_hca_protocol::queues::Geometry;
use softib_hca_protocol::{
    CompletionChannelHandle, CompletionQueueAttributes, CompletionQueueFlags,
    CompletionQueueHandle, CreateCompletionChannel, CreateCompletionQueue,
    CreateSharedReceiveQueue, Moderation, ModifySharedReceiveQueue, ObjectKind,
    ProtectionDomainHandle, QueryCompletionQueue, QuerySharedReceiveQueue, Refusal,
    ResizeCompletionQueue, SharedReceiveQueueAttributes, SharedReceiveQueueHandle, Vector, rules,
};

use crate::hca::Turn;
use crate::hca::dispatch::only_simulated;
use crate::hca::ledger::Draft;
use crate::hca::relay::{CompletionQueue, Receives, SharedQueue};
use crate::hca::turn::no_descriptors;
use crate::{Id, system};

impl Turn<'_> {
    pub fn create_completion_channel(
        &mut self,
        _: &CreateCompletionChannel,
    ) -> Result<CompletionChannelHandle, Refusal> {
        let id = self.ledger.new_id();
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).map_err(no_descriptors)?;
        fcntl_setfl(&writer, OFlags::NONBLOCK).map_err(no_descriptors)?;
        let handle = self.admit(id, ObjectKind::CompletionChannel, Draft::default())?;
        self.relay.completions.channels.insert(id, writer);
        self.enclosures.push(reader);
        Ok(CompletionChannelHandle(handle))
    }

    pub fn create_completion_queue(
        &mut self,
        call: &CreateCompletionQueue,
    ) -> Result<CompletionQueueAttributes, Refusal> {
        let geometry = self.completion_geometry(call.entries, call.flags)?;
        let Vector::Number(vector) = call.vector else {
            return Err(only_simulated("scheduling groups"));
        };
        Refusal::check_range("comp_vector", vector, 0..=0)?;
        let channel = call.channel.map(|channel| self.owned(channel)).transpose()?;
        let (id, ring) = (self.ledger.new_id(), self.place_ring(call.ring, geometry)?);
        let draft = Draft {
            user_data: call.user_data,
            uses: Vec::from_iter(channel),
            rings: vec![call.ring],
        };
        self.admit(id, ObjectKind::CompletionQueue, draft)?;
        let queue = CompletionQueue::new(
            ring,
            call.flags,
            channel.map(|channel| (channel, call.token)),
            self.client().owner,
        );
        self.relay.completions.queues.insert(id, queue);
        Ok(self.completion_attributes(id))
    }

    pub fn query_completion_queue(
        &mut self,
        call: &QueryCompletionQueue,
    ) -> Result<CompletionQueueAttributes, Refusal> {
        Ok(self.completion_attributes(self.owned(call.queue)?))
    }

    pub fn resize_completion_queue(
        &mut self,
        call: &ResizeCompletionQueue,
    ) -> Result<CompletionQueueAttributes, Refusal> {
        let (id, value) = (self.owned(call.queue)?, call.entries);
        let ring = self.place_ring(
            call.ring,
            self.completion_geometry(value, CompletionQueueFlags::empty())?,
        )?;
        if let Some(queue) = self.relay.completions.queues.get_mut(&id) {
            let waiting = queue.ring.waiting();
            if value < waiting {
                return Err(Refusal::TooSmall { field: "cqe".into(), value, waiting });
            }
            ring.take_over(&queue.ring);
            queue.ring = ring;
        }
        self.ledger.revise(id, |record| record.rings = vec![call.ring]);
        Ok(self.completion_attributes(id))
    }

    pub fn create_shared_queue(
        &mut self,
        call: &CreateSharedReceiveQueue,
    ) -> Result<SharedReceiveQueueAttributes, Refusal> {
        let CreateSharedReceiveQueue { work_requests, pieces, user_data, .. } = *call;
        if call.xrc.is_some() {
            return Err(only_simulated("XRC"));
        }
        let geometry = rules::shared_geometry(self.around.model.limits(), work_requests, pieces)?;
        let (domain, ring) = (self.owned(call.domain)?, self.place_ring(call.ring, geometry)?);
        let id = self.ledger.new_id();
        let slot = self.relay.slots.vacant()?;
        let room = self.relay.pool.reserve(work_requests)?;
        let device = system::SharedQueue::new(
            id,
            &self.relay.targets.domains[&domain].device,
            work_requests,
            pieces,
        )?;
        self.admit(
            id,
            ObjectKind::SharedReceiveQueue,
            Draft { user_data, uses: vec![domain], rings: vec![call.ring] },
        )?;
        let queue = SharedQueue {
            device,
            domain,
            slot,
            receives: Receives::new(ring),
            room,
            owner: self.client().owner,
        };
        self.relay.insert_shared_queue(id, queue);
        Ok(self.shared_attributes(id, 0))
    }

    pub fn query_shared_queue(
        &mut self,
        call: &QuerySharedReceiveQueue,
    ) -> Result<SharedReceiveQueueAttributes, Refusal> {
        let id = self.owned(call.queue)?;
        Ok(self.shared_attributes(id, self.relay.shared_queues[&id].device.limit()?))
    }

    pub fn modify_shared_queue(
        &mut self,
        call: &ModifySharedReceiveQueue,
    ) -> Result<SharedReceiveQueueAttributes, Refusal> {
        let queue = &self.relay.shared_queues[&self.owned(call.queue)?];
        if call.resize.is_some() {
            return Err(only_simulated("resizing a shared receive queue"));
        }
        if let Some(limit) = call.limit {
            Refusal::check_range("srq_limit", limit, 0..=queue.receives.geometry().depth)?;
            queue.device.set_limit(limit)?;
        }
        self.query_shared_queue(&QuerySharedReceiveQueue { queue: call.queue })
    }

    fn completion_geometry(
        &self,
        entries: u32,
        flags: CompletionQueueFlags,
    ) -> Result<Geometry, Refusal> {
        let model = &self.around.model;
        rules::completion_geometry(model.attributes.features, model.limits(), entries, flags)
    }

    fn completion_attributes(&self, id: Id) -> CompletionQueueAttributes {
        CompletionQueueAttributes {
            handle: CompletionQueueHandle(self.handle_of(id)),
            number: id,
            entries: self.relay.completions.queues[&id].ring.geometry().depth,
            vector: 0,
            moderation: Moderation::default(),
        }
    }

    fn shared_attributes(&self, id: Id, limit: u32) -> SharedReceiveQueueAttributes {
        let queue = &self.relay.shared_queues[&id];
        SharedReceiveQueueAttributes {
            handle: SharedReceiveQueueHandle(self.handle_of(id)),
            domain: ProtectionDomainHandle(self.handle_of(queue.domain)),
            number: id,
            work_requests: queue.receives.geometry().depth,
            pieces: queue.receives.geometry().max_pieces.into(),
            limit,
        }
    }
}
