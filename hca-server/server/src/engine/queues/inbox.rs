//! A queue pair's receiving half, and the queue from which it takes its receives.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use softib_hca_protocol::QueuePairKind;
use softib_hca_protocol::queues::Ring;
use softib_ipc::store::{Key, Step};

use crate::engine::world::{Pair, SharedReceives};
use crate::engine::{World, lock};
use crate::state::{CompletionQueue, Context, HeldReceive, Receiver};

/// A locked receiving half, with a private copy of its progress.
pub struct Inbox<'a> {
    pub pair: &'a Pair,
    pub receiver: Receiver,
    shared: Option<SharedEnd<'a>>,
    /// Whether the batch's receive is one that the store does not hold yet.
    took: bool,
    _receiving: MutexGuard<'a, ()>,
}

struct SharedEnd<'a> {
    queue: &'a SharedReceives,
    head: u32,
    _taking: MutexGuard<'a, ()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    Receive,
    Nothing,
    /// The client has written over its ring.
    Garbage,
}

impl<'a> Inbox<'a> {
    #[inline]
    pub fn open(world: &World, pair: &'a Pair) -> Self {
        let _receiving = lock(&pair.receiving);
        Self {
            pair,
            receiver: world.state.receivers.get(pair.key.index()),
            shared: None,
            took: false,
            _receiving,
        }
    }

    /// Forgets the changes to the private copies, and keeps the locks.
    pub fn rewind(&mut self, world: &World) {
        (self.receiver, self.took) = (world.state.receivers.get(self.pair.key.index()), false);
        if let Some(shared) = &mut self.shared {
            shared.head = world.state.shared_heads.get(shared.queue.key.index());
        }
    }

    /// Takes receives from a shared queue, unless the batch has begun with another.
    #[inline]
    #[must_use]
    pub fn share(&mut self, world: &World, queue: &'a SharedReceives) -> bool {
        let shared = self.shared.get_or_insert_with(|| {
            let _taking = lock(&queue.taking);
            SharedEnd { queue, head: world.state.shared_heads.get(queue.key.index()), _taking }
        });
        shared.queue.key == queue.key
    }

    #[inline]
    pub fn shared_queue(&self) -> Option<&'a SharedReceives> {
        self.shared.as_ref().map(|shared| shared.queue)
    }

    /// The owner and the protection domain of the memory that receives name.
    #[inline]
    pub fn owner(&self) -> (Key<Context>, u64) {
        self.shared_queue().map_or((self.pair.row.context, self.pair.row.domain), |queue| {
            (queue.row.context, queue.row.domain)
        })
    }

    /// The same for the memory that remote keys name. An XRC queue pair has no domain of its own.
    #[inline]
    pub fn remote_owner(&self) -> (Key<Context>, u64) {
        let row = &self.pair.row;
        if row.kind() == QueuePairKind::XrcReceive {
            self.owner()
        } else {
            (row.context, row.domain)
        }
    }

    #[inline]
    pub fn completion_queue(&self) -> Key<CompletionQueue> {
        let of_xrc = self.shared_queue().and_then(|queue| queue.row.completion_queue.some());
        of_xrc.unwrap_or(self.pair.row.receive_completions)
    }

    /// Makes `receive` the one that is being filled: the one held, or else the next in the queue.
    #[inline]
    pub fn take(&mut self, world: &World, receive: &mut HeldReceive) -> Taken {
        if self.receiver.holds != 0 {
            if !self.took {
                *receive = world.state.held_receives.get(self.pair.key.index());
            }
            return Taken::Receive;
        }
        let (ring, head) = match (&mut self.shared, &self.pair.receives) {
            (Some(shared), _) => {
                (self.receiver.known_tail, self.receiver.held_from) =
                    (shared.queue.ring.tail(), shared.queue.key);
                (&shared.queue.ring, &mut shared.head)
            }
            (None, Some(ring)) => (ring, &mut self.receiver.head),
            (None, None) => return Taken::Nothing,
        };
        if self.receiver.known_tail == *head {
            self.receiver.known_tail = ring.tail();
        }
        let waiting = self.receiver.known_tail.wrapping_sub(*head);
        if waiting == 0 {
            return Taken::Nothing;
        }
        if waiting > ring.geometry().depth || !read_receive(ring, *head, receive) {
            return Taken::Garbage;
        }
        *head = head.wrapping_add(1);
        (self.receiver.holds, self.took) = (1, true);
        Taken::Receive
    }

    /// The shared queue, if so few receives are left in it that it owes its limit event.
    #[inline]
    pub fn below_limit(&self) -> Option<&'a SharedReceives> {
        let SharedEnd { queue, head, .. } = self.shared.as_ref()?;
        (queue.row.limit > 0 && queue.ring.tail().wrapping_sub(*head) < queue.row.limit)
            .then_some(queue)
    }

    /// Asks the client to ring for `slot` after its next post. Tells whether it has just posted.
    pub fn want_bell(&self, slot: u32) -> bool {
        let Some((ring, head)) = self.ring() else { return false };
        ring.control().wanted_bell.store(slot + 1, Relaxed);
        // Pairs with the client's fence between publishing and reading that word.
        fence(SeqCst);
        ring.tail() != head
    }

    #[inline]
    pub fn save(&self, world: &World, step: &Step<'_>, receive: &HeldReceive) {
        let slot = self.pair.key.index();
        world.state.receivers.set(step, slot, &self.receiver);
        if self.took && self.receiver.holds != 0 {
            world.state.held_receives.set(step, slot, receive);
        }
        if let Some(shared) = &self.shared {
            world.state.shared_heads.set(step, shared.queue.key.index(), &shared.head);
        }
    }

    #[inline]
    pub fn publish(&self) {
        if let Some((ring, head)) = self.ring().filter(|_| self.took) {
            ring.publish_head(head);
            ring.expect(head);
        }
    }

    #[inline]
    fn ring(&self) -> Option<(&'a Ring, u32)> {
        match &self.shared {
            Some(shared) => Some((&shared.queue.ring, shared.head)),
            None => Some((self.pair.receives.as_ref()?, self.receiver.head)),
        }
    }
}

#[inline]
fn read_receive(ring: &Ring, position: u32, receive: &mut HeldReceive) -> bool {
    let read = ring.read_receive(position, &mut receive.pieces);
    read.map(|header| (receive.id, receive.count) = (header.id, header.pieces)).is_some()
}
