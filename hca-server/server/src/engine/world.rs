//! The objects as engines use them: the stored rows, with their rings mapped and their locks.
//!
//! All of it is rebuilt from the store after a restart.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use rustc_hash::{FxHashMap, FxHashSet};
use softib_hca_protocol::QueuePairState;
use softib_hca_protocol::queues::{Abilities, Discard, DoorbellPage, Pending, Placement, Ring};
use softib_ipc::memory::{SharedMemory, View};
use softib_ipc::store::{Key, Step};
use softib_runtime::Logbook;
use softib_subnet::Subnet;
use softib_wire::{Gid, Lid, Qpn};

use super::network::Pacing;
use super::packets::Link;
use super::queues::Completions;
use super::{Parts, Process, lock};
use crate::state::{Context, NUMBERS, QueuePair, Receiver, Sender, SharedQueue, State, StoredRing};

/// Objects by the index of their rows.
pub(super) struct Slots<T>(Vec<Option<Box<T>>>);

impl<T> Slots<T> {
    #[inline]
    pub fn get(&self, index: u32) -> Option<&T> {
        self.0.get(index as usize)?.as_deref()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(Option::as_deref)
    }

    fn replace(&mut self, index: u32, object: Option<T>) -> Option<Box<T>> {
        let index = index as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        std::mem::replace(&mut self.0[index], object.map(Box::new))
    }
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

pub(super) struct Client {
    pub key: Key<Context>,
    pub process: Process,
    pub doorbell: Option<View<DoorbellPage>>,
}

impl Client {
    /// Takes the slots for which the client has rung.
    #[inline]
    pub fn hear(&self, rung: impl FnMut(u32)) {
        if let Some(page) = &self.doorbell {
            page.slots.drain(rung);
        }
    }

    pub fn set_watched(&self, is_watched: bool) {
        if let Some(page) = &self.doorbell {
            // Pairs with the client's barrier between ringing and reading this.
            page.is_watched.word.store(is_watched.into(), SeqCst);
        }
    }
}

struct Segment {
    owner: Key<Context>,
    memory: SharedMemory,
}

/// A queue pair or an end-to-end context. Its two halves are worked on independently, mostly by
/// different engines.
pub(super) struct Pair {
    pub key: Key<QueuePair>,
    pub row: QueuePair,
    pub abilities: Abilities,
    pub sends: Option<Ring>,
    pub receives: Option<Ring>,
    /// Held by the engine whose turn it is. One that finds it held sets `again` and moves on.
    pub sending: CachePadded<Mutex<Recollection>>,
    pub again: AtomicBool,
    /// Why its packets last went unanswered.
    pub discard: Mutex<Option<Discard>>,
    pub receiving: CachePadded<Mutex<()>>,
}

impl Pair {
    pub fn set_watched(&self, is_watched: bool) {
        if let Some(ring) = &self.sends {
            ring.control().is_watched.store(is_watched.into(), Relaxed);
            // Pairs with the client's fence between publishing its tail and reading this.
            fence(SeqCst);
        }
    }
}

/// What engines remember of a send queue between turns, and may forget in a crash.
#[derive(Default)]
pub(super) struct Recollection {
    /// When a timer will next bring it to an engine's attention, or 0.
    pub timer: u64,
    pub pacing: Pacing,
    /// The last drop or wait that went to the logbook.
    pub explained: Option<Discard>,
}

pub(super) struct SharedReceives {
    pub key: Key<SharedQueue>,
    pub row: SharedQueue,
    pub ring: Ring,
    pub taking: CachePadded<Mutex<()>>,
}

pub struct World {
    pub(super) state: State,
    pub(super) subnet: Subnet,
    pub(super) logbook: Logbook,
    pub(super) strict: bool,
    pub(super) link: Arc<Link>,
    /// Stands for the server itself, as the owner of packets' bytes.
    pub(super) itself: Process,
    abilities: Abilities,
    pub(super) clients: Slots<Client>,
    pub(super) channels: Slots<OwnedFd>,
    pub(super) pairs: Slots<Pair>,
    pub(super) completions: Slots<Completions>,
    pub(super) shared_receives: Slots<SharedReceives>,
    /// Each group's members, in order of their slots.
    pub(super) groups: FxHashMap<Gid, Vec<(u32, Lid)>>,
    /// Held from an atomic's read until its write.
    pub(super) atomics: CachePadded<Mutex<()>>,
    /// Completion queues whose channel had no room for an event, and for which no timer runs.
    pub(super) unannounced: Mutex<FxHashSet<u32>>,
    segments: Slots<Segment>,
    changed: View<Pending>,
}

impl World {
    pub(super) fn new(parts: Parts<'_>, link: Arc<Link>, changed: View<Pending>) -> Self {
        let Parts { state, subnet, logbook, strict, abilities, .. } = parts;
        Self {
            state,
            subnet,
            logbook,
            strict,
            link,
            itself: Process::new(std::process::id(), None),
            abilities,
            clients: Slots::default(),
            channels: Slots::default(),
            pairs: Slots::default(),
            completions: Slots::default(),
            shared_receives: Slots::default(),
            groups: FxHashMap::default(),
            atomics: CachePadded::default(),
            unannounced: Mutex::default(),
            segments: Slots::default(),
            changed,
        }
    }

    pub fn attach_context(&mut self, key: Key<Context>, process: Process) {
        self.clients.replace(key.index(), Some(Client { key, process, doorbell: None }));
    }

    pub fn attach_segment(&mut self, number: u32, owner: Key<Context>, memory: SharedMemory) {
        self.segments.replace(number, Some(Segment { owner, memory }));
    }

    pub fn detach_segment(&mut self, number: u32) {
        self.segments.replace(number, None);
    }

    /// `writer` is a pipe that does not block.
    pub fn attach_channel(&mut self, number: u32, writer: OwnedFd) {
        self.channels.replace(number, Some(writer));
    }

    pub fn detach_channel(&mut self, number: u32) {
        self.channels.replace(number, None);
    }

    /// The bytes at a placement, if they lie in one of the context's segments.
    pub fn memory(
        &self,
        owner: Key<Context>,
        placement: Placement,
        bytes: usize,
    ) -> Option<SharedMemory> {
        self.segment(owner, placement.segment)?.range(placement.offset as usize, bytes).ok()
    }

    #[inline]
    pub fn process(&self, context: Key<Context>) -> Option<&Process> {
        self.clients
            .get(context.index())
            .filter(|client| client.key == context)
            .map(|client| &client.process)
    }

    pub fn completion_ring(&self, index: u32) -> Option<&Ring> {
        self.completions.get(index).map(|queue| &queue.ring)
    }

    pub fn shared_ring(&self, index: u32) -> Option<&Ring> {
        self.shared_receives.get(index).map(|queue| &queue.ring)
    }

    /// How many sends and receives of a queue pair are not complete.
    pub fn posted(&self, key: Key<QueuePair>) -> (u32, u32) {
        let Some(pair) = self.pair(key) else { return (0, 0) };
        let oldest = self.state.senders.get(key.index()).requester.oldest();
        let sends = pair
            .sends
            .as_ref()
            .map(|ring| ring.tail().wrapping_sub(oldest).min(ring.geometry().depth));
        (sends.unwrap_or(0), pair.receives.as_ref().map_or(0, Ring::waiting))
    }

    /// Discards a queue pair's progress and all that is posted to it.
    pub fn reset_queue_pair(&self, step: &Step<'_>, key: Key<QueuePair>) {
        let Some(pair) = self.pair(key) else { return };
        let tail = |ring: &Option<Ring>| ring.as_ref().map_or(0, Ring::tail);
        self.state.senders.set(step, key.index(), &Sender::at(tail(&pair.sends)));
        self.state.receivers.set(step, key.index(), &Receiver::at(tail(&pair.receives)));
    }

    /// Follows the row at `index`, which has been made, changed or removed. So do the
    /// other `sync` methods.
    pub fn sync_context(&mut self, index: u32) {
        let Some(client) = self.clients.replace(index, None) else { return };
        if let Some(row) = self.state.contexts.get(client.key) {
            let page = self.memory(client.key, row.doorbell, size_of::<DoorbellPage>());
            let client =
                Client { doorbell: page.and_then(|page| page.owned_view(0).ok()), ..*client };
            client.set_watched(false);
            client.hear(|slot| _ = self.changed.insert(slot));
            self.clients.replace(index, Some(client));
        }
    }

    pub fn sync_completion_queue(&mut self, index: u32) {
        let queue = self.state.completion_queues.key_at(index).and_then(|key| {
            let row = self.state.completion_queues.get(key)?;
            Some(Completions::new(key, row, self.ring(row.context, &row.ring)?))
        });
        if queue.as_ref().is_some_and(|queue| queue.catch_up(self).is_some()) {
            lock(&self.unannounced).insert(index);
        }
        self.completions.replace(index, queue);
    }

    pub fn sync_shared_queue(&mut self, index: u32) {
        let queue = self.state.shared_queues.key_at(index).and_then(|key| {
            let row = self.state.shared_queues.get(key)?;
            let ring = self.ring(row.context, &row.ring)?;
            ring.publish_head(self.state.shared_heads.get(index));
            Some(SharedReceives { key, row, ring, taking: CachePadded::default() })
        });
        self.shared_receives.replace(index, queue);
    }

    pub fn sync_queue_pair(&mut self, slot: u32) {
        let pair = self.state.queue_pairs.key_at(slot).and_then(|key| {
            let row = self.state.queue_pairs.get(key)?;
            let (sends, receives) =
                (self.ring(row.context, &row.send_ring), self.ring(row.context, &row.receive_ring));
            let (sending, again, discard, receiving) = Default::default();
            Some(Pair {
                key,
                row,
                abilities: self.abilities,
                sends,
                receives,
                sending,
                again,
                discard,
                receiving,
            })
        });
        if let Some(pair) = &pair {
            if let Some(ring) = &pair.receives {
                ring.publish_head(self.state.receivers.get(slot).head);
            }
            pair.set_watched(false);
            let is_settled = matches!(
                pair.row.state(),
                QueuePairState::Failed | QueuePairState::SendQueueDrained
            );
            let oldest = self.state.senders.get(slot).requester.oldest();
            if is_settled || pair.sends.as_ref().is_some_and(|ring| ring.tail() != oldest) {
                self.changed.insert(slot);
            }
        }
        self.pairs.replace(slot, pair);
    }

    pub fn sync_group(&mut self, group: Gid, slot: u32, lid: Lid, attached: bool) {
        let members = self.groups.entry(group).or_default();
        match (members.binary_search(&(slot, lid)), attached) {
            (Err(place), true) => members.insert(place, (slot, lid)),
            (Ok(place), false) => drop(members.remove(place)),
            _ => {}
        }
        if members.is_empty() {
            self.groups.remove(&group);
        }
    }

    pub(super) fn sync_everything(&mut self) {
        let state = self.state.clone();
        state.contexts.keys().for_each(|key| self.sync_context(key.index()));
        state.shared_queues.keys().for_each(|key| self.sync_shared_queue(key.index()));
        state.queue_pairs.keys().for_each(|key| self.sync_queue_pair(key.index()));
        for key in state.completion_queues.keys() {
            self.completions.replace(key.index(), None);
            self.sync_completion_queue(key.index());
        }
        self.completions.iter().for_each(|queue| queue.repeat_tokens(self));
        for (_, attachment) in state.attachments.iter() {
            self.sync_group(attachment.group, attachment.queue_pair.index(), attachment.lid, true);
        }
    }

    #[inline]
    pub(super) fn pair(&self, key: Key<QueuePair>) -> Option<&Pair> {
        self.pairs.get(key.index()).filter(|pair| pair.key == key)
    }

    #[inline]
    pub(super) fn pair_numbered(&self, number: Qpn) -> Option<&Pair> {
        (number.0 < NUMBERS).then(|| self.pair(self.state.numbers.get(number.0)))?
    }

    #[inline]
    pub(super) fn shared_queue(&self, key: Key<SharedQueue>) -> Option<&SharedReceives> {
        self.shared_receives.get(key.index()).filter(|queue| queue.key == key)
    }

    #[inline]
    pub(super) fn segment(&self, owner: Key<Context>, number: u32) -> Option<&SharedMemory> {
        self.segments
            .get(number)
            .filter(|segment| segment.owner == owner)
            .map(|segment| &segment.memory)
    }

    fn ring(&self, owner: Key<Context>, stored: &StoredRing) -> Option<Ring> {
        Ring::new(
            self.segment(owner, stored.placement.segment)?,
            stored.placement.offset as usize,
            stored.geometry,
        )
        .ok()
    }
}
