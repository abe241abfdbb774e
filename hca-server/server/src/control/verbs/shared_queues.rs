//! Shared receive queues.

use softib_hca_protocol::{
    CreateSharedReceiveQueue, Features, ModifySharedReceiveQueue, ObjectKind,
    QuerySharedReceiveQueue, Refusal, Resize, SharedReceiveQueueAttributes as Attributes,
    SharedReceiveQueueHandle, rules,
};
use softib_ipc::store::Key;

use crate::control::ledger::{Uses, number_of};
use crate::control::objects::Held;
use crate::control::turn::{Change, Turn};
use crate::state::{SharedQueue, StoredRing};

impl Turn<'_> {
    pub fn create_shared_queue(
        &mut self,
        call: &CreateSharedReceiveQueue,
    ) -> Result<Attributes, Refusal> {
        let geometry = rules::shared_geometry(self.limits(), call.work_requests, call.pieces)?;
        let domain = self.owned(call.domain)?.key;
        let xrc_domain = self.owned_if(call.xrc.map(|xrc| xrc.domain))?;
        let completions = call.xrc.map(|xrc| self.owned(xrc.completion_queue)).transpose()?;
        let (segment, _) = self.place_ring(call.ring, geometry)?;
        let row = SharedQueue {
            ring: StoredRing::new(call.ring, geometry),
            domain: domain.to_bits(),
            xrc_domain: xrc_domain.to_bits(),
            context: self.client().context,
            completion_queue: completions.map_or(Key::NONE, |queue| queue.row()),
            ..SharedQueue::default()
        };
        let key = self.insert(&self.state.shared_queues, &row, "shared receive queues")?;
        self.state.begin_shared_queue(self.step, key);
        let uses = Uses { segment, ..Uses::domain(domain) }
            .and(xrc_domain)
            .and(completions.map_or(Key::NONE, |queue| queue.key));
        let held = self.make(ObjectKind::SharedReceiveQueue, key, uses)?;
        self.listen(held.key, held.handle, call.user_data)?;
        self.ledger.shared_queues.set(self.step, key.index(), &held.key);
        self.changes.push(Change::SharedQueue(key.index()));
        Ok(self.shared_attributes(&held))
    }

    pub fn query_shared_queue(
        &mut self,
        call: &QuerySharedReceiveQueue,
    ) -> Result<Attributes, Refusal> {
        Ok(self.shared_attributes(&self.owned(call.queue)?))
    }

    pub fn modify_shared_queue(
        &mut self,
        call: &ModifySharedReceiveQueue,
    ) -> Result<Attributes, Refusal> {
        self.open_adapter()?;
        let held = self.owned(call.queue)?;
        let key = held.row();
        let mut row = self.state.shared_queues.get(key).unwrap_or_default();
        if let Some(Resize { work_requests, ring }) = call.resize {
            self.require(Features::RESIZE_SHARED_RECEIVE_QUEUE)?;
            let geometry = rules::shared_geometry(
                self.limits(),
                work_requests,
                row.ring.geometry.max_pieces.into(),
            )?;
            row.ring = StoredRing::new(ring, geometry);
        }
        row.limit = call.limit.unwrap_or(row.limit);
        Refusal::check_range("srq_limit", row.limit, 0..=row.ring.geometry.depth)?;
        if call.resize.is_some() {
            self.move_ring(
                &held,
                self.world.shared_ring(key.index()).cloned(),
                row.ring,
                "max_wr",
            )?;
        }
        self.state.shared_queues.set(self.step, key, &row);
        self.changes.push(Change::SharedQueue(key.index()));
        Ok(self.shared_attributes(&held))
    }

    pub fn free_shared_queue(&mut self, key: Key<SharedQueue>) {
        self.state.shared_queues.remove(self.step, key);
        self.changes.push(Change::SharedQueue(key.index()));
    }

    fn shared_attributes(&self, held: &Held) -> Attributes {
        let key = held.row();
        let row = self.state.shared_queues.get(key).unwrap_or_default();
        Attributes {
            handle: SharedReceiveQueueHandle(held.handle.to_bits()),
            domain: self.domain_of(&held.record),
            number: number_of(key),
            work_requests: row.ring.geometry.depth,
            pieces: row.ring.geometry.max_pieces.into(),
            limit: row.limit,
        }
    }
}
