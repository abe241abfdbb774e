//! Completion queues, their channels and their vectors.

use std::os::fd::AsFd;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pipe::{PipeFlags, pipe_with};
use softib_hca_protocol::queues::Geometry;
use softib_hca_protocol::{
    CompletionChannelHandle, CompletionQueueAttributes, CompletionQueueFlags,
    CompletionQueueHandle, CreateCompletionChannel, CreateCompletionQueue, CreateSchedulingGroup,
    Features, Moderation, ModifyCompletionQueue, ObjectKind, QueryCompletionQueue, QueryVector,
    Refusal, ResizeCompletionQueue, SchedulingGroupHandle, Vector, VectorAttributes, rules,
};
use softib_ipc::field;
use softib_ipc::store::Key;

use crate::control::ledger::{CompletionQueueNote, Deposit, SchedulingGroup, Uses, number_of};
use crate::control::objects::Held;
use crate::control::turn::{Change, Turn, no_descriptors};
use crate::state::{CompletionQueue, StoredRing};

impl Turn<'_> {
    pub fn create_completion_channel(
        &mut self,
        _: &CreateCompletionChannel,
    ) -> Result<CompletionChannelHandle, Refusal> {
        let key = self.insert(&self.ledger.channels, &0, "completion channels")?;
        let held = self.make(ObjectKind::CompletionChannel, key, Uses::default())?;
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC).map_err(no_descriptors)?;
        fcntl_setfl(&writer, OFlags::NONBLOCK).map_err(no_descriptors)?;
        self.deposit(Deposit::Channel, key.to_bits(), writer.as_fd())?;
        self.changes.push(Change::ChannelAdded(number_of(key), writer));
        self.enclosures.push(reader);
        Ok(CompletionChannelHandle(held.handle.to_bits()))
    }

    pub fn free_channel(&mut self, key: Key<u32>) {
        self.ledger.channels.remove(self.step, key);
        self.withdraw(Deposit::Channel, key.to_bits());
        self.changes.push(Change::ChannelRemoved(number_of(key)));
    }

    pub fn create_completion_queue(
        &mut self,
        call: &CreateCompletionQueue,
    ) -> Result<CompletionQueueAttributes, Refusal> {
        let geometry = self.completion_geometry(call.entries, call.flags)?;
        let channel = call.channel.map(|channel| self.owned(channel)).transpose()?;
        let (vector, group) = self.choose_vector(call.vector)?;
        let (segment, _) = self.place_ring(call.ring, geometry)?;
        let row = CompletionQueue {
            ring: StoredRing::new(call.ring, geometry),
            context: self.client().context,
            flags: call.flags,
            channel: channel.map_or(0, |channel| number_of(channel.row::<u32>())),
            token: call.token,
            ..CompletionQueue::default()
        };
        let key = self.insert(&self.state.completion_queues, &row, "completion queues")?;
        self.state.begin_completion_queue(self.step, key);
        let others = [channel, group].into_iter().flatten();
        let uses =
            others.fold(Uses { segment, ..Uses::default() }, |uses, other| uses.and(other.key));
        let held = self.make(ObjectKind::CompletionQueue, key, uses)?;
        self.listen(held.key, held.handle, call.user_data)?;
        let note = CompletionQueueNote { record: held.key, vector, demand: 0 };
        self.ledger.completion_queues.set(self.step, key.index(), &note);
        self.changes.push(Change::CompletionQueue(key.index()));
        Ok(self.completion_attributes(&held))
    }

    pub fn query_completion_queue(
        &mut self,
        call: &QueryCompletionQueue,
    ) -> Result<CompletionQueueAttributes, Refusal> {
        Ok(self.completion_attributes(&self.owned(call.queue)?))
    }

    pub fn resize_completion_queue(
        &mut self,
        call: &ResizeCompletionQueue,
    ) -> Result<CompletionQueueAttributes, Refusal> {
        self.open_adapter()?;
        let held = self.owned(call.queue)?;
        let geometry = self.completion_geometry(call.entries, CompletionQueueFlags::empty())?;
        let (key, ring) = (held.row(), StoredRing::new(call.ring, geometry));
        let old = self.world.completion_ring(key.index()).cloned();
        self.move_ring(&held, old, ring, "cqe")?;
        self.state.completion_queues.set_field(
            self.step,
            key,
            field!(CompletionQueue, ring),
            &ring,
        );
        self.changes.push(Change::CompletionQueue(key.index()));
        Ok(self.completion_attributes(&held))
    }

    pub fn modify_completion_queue(&mut self, call: &ModifyCompletionQueue) -> Result<(), Refusal> {
        let key = self.owned(call.queue)?.row();
        if let Some(Moderation { completions, microseconds }) = call.moderation {
            self.require(Features::MODERATION)?;
            self.state.completion_queues.update(self.step, key, |row| {
                (row.moderation_completions, row.moderation_microseconds) =
                    (completions, microseconds);
            });
        }
        if let Some(vector) = call.vector {
            self.check_vector(vector)?;
            self.ledger
                .completion_queues
                .update(self.step, key.index(), |note| note.vector = vector);
        }
        self.changes.push(Change::CompletionQueue(key.index()));
        Ok(())
    }

    pub fn free_completion_queue(&mut self, key: Key<CompletionQueue>) {
        self.state.completion_queues.remove(self.step, key);
        self.changes.push(Change::CompletionQueue(key.index()));
    }

    pub fn create_scheduling_group(
        &mut self,
        call: &CreateSchedulingGroup,
    ) -> Result<SchedulingGroupHandle, Refusal> {
        let CreateSchedulingGroup { first_vector, vectors } = *call;
        self.check_vector(first_vector)?;
        Refusal::check_range(
            "vectors",
            vectors,
            1..=self.limits().completion_vectors - first_vector,
        )?;
        let row = SchedulingGroup { first_vector, vectors, next: 0 };
        let key = self.insert(&self.ledger.scheduling_groups, &row, "scheduling groups")?;
        let held = self.make(ObjectKind::SchedulingGroup, key, Uses::default())?;
        Ok(SchedulingGroupHandle(held.handle.to_bits()))
    }

    pub fn query_vector(&mut self, call: &QueryVector) -> Result<VectorAttributes, Refusal> {
        self.open_adapter()?;
        self.check_vector(call.vector)?;
        let context = self.client().context;
        let own = self.state.completion_queues.iter().filter(|(_, row)| row.context == context);
        let served = own.filter(|(key, _)| {
            self.ledger.completion_queues.get(key.index()).vector == call.vector
        });
        Ok(VectorAttributes { completion_queues: served.count() as u32 })
    }

    fn completion_geometry(
        &self,
        entries: u32,
        flags: CompletionQueueFlags,
    ) -> Result<Geometry, Refusal> {
        rules::completion_geometry(self.fabric.model.features, self.limits(), entries, flags)
    }

    fn check_vector(&self, vector: u32) -> Result<(), Refusal> {
        Refusal::check_range("comp_vector", vector, 0..=self.limits().completion_vectors - 1)
    }

    /// A new queue's vector, and the group that it came from.
    fn choose_vector(&self, choice: Vector) -> Result<(u32, Option<Held>), Refusal> {
        let group = match choice {
            Vector::Number(vector) => return self.check_vector(vector).map(|()| (vector, None)),
            Vector::Group(group) => self.owned(group)?,
        };
        let vector = self.ledger.scheduling_groups.update(self.step, group.row(), |group| {
            let vector = group.first_vector + group.next;
            group.next = (group.next + 1) % group.vectors;
            vector
        });
        Ok((vector.unwrap_or_default(), Some(group)))
    }

    fn completion_attributes(&self, held: &Held) -> CompletionQueueAttributes {
        let key = held.row();
        let row = self.state.completion_queues.get(key).unwrap_or_default();
        CompletionQueueAttributes {
            handle: CompletionQueueHandle(held.handle.to_bits()),
            number: number_of(key),
            entries: row.ring.geometry.depth,
            vector: self.ledger.completion_queues.get(key.index()).vector,
            moderation: Moderation {
                completions: row.moderation_completions,
                microseconds: row.moderation_microseconds,
            },
        }
    }
}
