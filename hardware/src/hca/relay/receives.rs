//! Receives, from a client's ring to their completion.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use rustc_hash::FxHashMap;
use softib_hca_protocol::queues::{
    Cause, Completion, CompletionFlags, CompletionOpcode, Geometry, MAX_PIECES, Piece, Ring, Status,
};
use softib_hca_protocol::{EventKind, QueuePairKind};
use softib_runtime::Explanation;
use softib_wire::Qpn;

use super::pair::cause_of;
use super::pool::Room;
use super::targets::Sequel;
use super::{Owner, Relay, Tag};
use crate::Id;
use crate::system::{self, Finished};

pub struct Receives {
    ring: Ring,
    /// The position of the first request that the adapter has not been given.
    taken: u32,
    /// The client's names for those that it has, by their tags' positions.
    posted: FxHashMap<u32, u64>,
}

pub struct SharedQueue {
    pub device: Arc<system::SharedQueue>,
    pub domain: Id,
    pub slot: u32,
    pub owner: Owner,
    pub receives: Receives,
    /// For the receive completions of all its queue pairs.
    pub room: Room,
}

/// What became of a ring's new requests.
#[derive(Default)]
struct Intake {
    has_posted: bool,
    /// The client's names for those that the adapter would not take.
    refused: Vec<u64>,
    is_garbage: bool,
}

impl Receives {
    pub fn new(ring: Ring) -> Self {
        Self { ring, taken: 0, posted: FxHashMap::default() }
    }

    pub fn geometry(&self) -> &Geometry {
        self.ring.geometry()
    }

    pub fn outstanding(&self) -> u32 {
        self.posted.len() as u32
    }

    pub(super) fn forget(&mut self) {
        self.posted.clear();
        self.taken = self.ring.tail();
        self.give_back_slots();
    }

    /// Posts what is new, and has the client ring for `slot` after its next post.
    fn take(
        &mut self,
        queue: Id,
        slot: u32,
        post: impl Fn(u64, &[Piece]) -> system::Result<()>,
    ) -> Intake {
        let mut intake = Intake::default();
        self.ring.control().wanted_bell.store(slot + 1, Relaxed);
        // Pairs with the client's fence between publishing and reading that word.
        fence(SeqCst);
        let (tail, mut pieces) = (self.ring.tail(), [Piece::default(); MAX_PIECES]);
        intake.is_garbage =
            tail.wrapping_sub(self.taken) > self.geometry().depth - self.outstanding();
        while self.taken != tail && !intake.is_garbage {
            let tag = Tag::new(queue, true, self.taken);
            match self.ring.read_receive(self.taken, &mut pieces) {
                None => intake.is_garbage = true,
                Some(header) if post(tag.to_bits(), &pieces[..header.pieces as usize]).is_ok() => {
                    self.posted.insert(tag.position, header.id);
                    intake.has_posted = true;
                }
                Some(header) => intake.refused.push(header.id),
            }
            self.taken = self.taken.wrapping_add(1);
        }
        self.taken = tail;
        if intake.is_garbage || !intake.refused.is_empty() {
            self.give_back_slots();
        }
        intake
    }

    fn finish(&mut self, tag: Tag) -> Option<u64> {
        self.posted.remove(&tag.position).inspect(|_| self.give_back_slots())
    }

    /// A slot is the client's again only once its request has completed, so that the adapter's own
    /// queue is never asked to hold more than it can.
    fn give_back_slots(&self) {
        self.ring.publish_head(self.taken.wrapping_sub(self.outstanding()));
    }
}

fn failed_receive(id: u64, queue_pair: Qpn, status: u8) -> Completion {
    let opcode = CompletionOpcode::Receive as u8;
    Completion { id, status, opcode, queue_pair, ..Completion::default() }
}

impl Relay {
    /// Its slot is the vacant one.
    pub fn insert_shared_queue(&mut self, id: Id, queue: SharedQueue) {
        self.slots.fill(id);
        self.shared_queues.insert(id, queue);
        self.post_receives(id);
    }

    pub fn remove_shared_queue(&mut self, id: Id) {
        if let Some(slot) = self.shared_queues.remove(&id).map(|queue| queue.slot) {
            self.slots.vacate(slot);
            self.pool.shrink();
        }
    }

    /// `id` names a queue pair or a shared receive queue.
    pub(super) fn post_receives(&mut self, id: Id) {
        let Some(pair) = self.pairs.get_mut(&id) else { return self.post_shared_receives(id) };
        let Some(receives) = &mut pair.receives else { return };
        let intake =
            receives.take(id, pair.slot, |tag, pieces| pair.device.post_receive(tag, pieces));
        if pair.has_failed && intake.has_posted || !intake.refused.is_empty() {
            pair.fail();
        }
        for id in intake.refused {
            let completion = failed_receive(id, pair.device.number, Status::Flushed as u8);
            self.completions.stage(pair.receive_completions, completion, Some(Cause::Flushed));
        }
        if intake.is_garbage {
            self.fail_for_garbage(id, "receive");
        }
    }

    fn post_shared_receives(&mut self, id: Id) {
        let Some(queue) = self.shared_queues.get_mut(&id) else { return };
        let intake = queue
            .receives
            .take(id, queue.slot, |tag, pieces| queue.device.post_receive(tag, pieces));
        if intake.is_garbage || !intake.refused.is_empty() {
            let text = "a shared receive queue has lost requests: the adapter refused them, or they were written over";
            self.logbook.record(
                queue
                    .owner
                    .explain(Explanation::new("ring-corrupt", text).fix(Cause::Malformed.fix())),
            );
            self.notices.raise(id, EventKind::SharedReceiveQueueError);
        }
    }

    pub(super) fn finish_receive(&mut self, tag: Tag, finished: &Finished) {
        let (pair, receives) = match self.shared_queues.get_mut(&tag.queue) {
            Some(queue) => (
                self.numbers.get(&finished.completion.queue_pair).copied(),
                Some(&mut queue.receives),
            ),
            None => (
                Some(tag.queue),
                self.pairs.get_mut(&tag.queue).and_then(|pair| pair.receives.as_mut()),
            ),
        };
        let Some(id) = receives.and_then(|receives| receives.finish(tag)) else { return };
        let Some(pair) = pair.and_then(|pair| self.pairs.get_mut(&pair)) else { return };
        let mut completion =
            Completion { id, queue_pair: pair.device.number, ..finished.completion };
        let cause = cause_of(finished);
        if let Some(cause) = cause {
            completion = failed_receive(id, pair.device.number, completion.status);
            pair.explain(&self.logbook, &completion, cause);
            // A datagram queue pair can fail a receive and go on.
            if pair.kind == QueuePairKind::ReliableConnected || cause == Cause::Flushed {
                pair.note_failure();
            }
        } else if completion.flags.contains(CompletionFlags::INVALIDATED) {
            self.targets.follow(Sequel::Invalidate(completion.immediate));
        }
        self.completions.stage(pair.receive_completions, completion, cause);
    }
}
