//! The numbers by which clients ring for their queues.

use softib_hca_protocol::Refusal;
use softib_hca_protocol::queues::SLOTS;

use crate::Id;

#[derive(Default)]
pub struct Slots {
    queues: Vec<Option<Id>>,
    free: Vec<u32>,
}

impl Slots {
    /// The slot that [`fill`](Self::fill) takes next.
    pub fn vacant(&self) -> Result<u32, Refusal> {
        let unused = (self.queues.len() < SLOTS).then_some(self.queues.len() as u32);
        self.free
            .last()
            .copied()
            .or(unused)
            .ok_or_else(|| Refusal::ServerFull { what: "queues".into() })
    }

    pub(super) fn fill(&mut self, queue: Id) {
        match self.free.pop() {
            Some(slot) => self.queues[slot as usize] = Some(queue),
            None => self.queues.push(Some(queue)),
        }
    }

    pub(super) fn vacate(&mut self, slot: u32) {
        self.queues[slot as usize] = None;
        self.free.push(slot);
    }

    pub(super) fn get(&self, slot: u32) -> Option<Id> {
        *self.queues.get(slot as usize)?
    }
}
