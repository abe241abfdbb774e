//! The clients' completion queues, and their announcements.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use softib_hca_protocol::CompletionQueueFlags;
use softib_hca_protocol::queues::{Announced, Arming, Cause, Completion, EventToken, Ring};
use softib_ipc::memory::clock;
use softib_wire::Qpn;

use super::Owner;
use crate::Id;

#[derive(Default)]
pub struct Completions {
    pub queues: FxHashMap<Id, CompletionQueue>,
    /// The writing end of each one's pipe.
    pub channels: FxHashMap<Id, OwnedFd>,
    staged: Vec<(Id, Completion, Option<Cause>)>,
    /// The queues to publish, and those whose channel was full.
    touched: Vec<Id>,
    unannounced: FxHashSet<Id>,
}

pub struct CompletionQueue {
    pub ring: Ring,
    pub(super) owner: Owner,
    flags: CompletionQueueFlags,
    channel: Option<(Id, EventToken)>,
    tail: u32,
    /// The position up to which completions have had their chance to raise an event.
    announced: u32,
    /// Whether one of those after it counts as solicited.
    is_solicited: bool,
    /// How many borrowers hold its events back.
    holds: u32,
    is_touched: bool,
    has_overrun: bool,
}

impl CompletionQueue {
    pub fn new(
        ring: Ring,
        flags: CompletionQueueFlags,
        channel: Option<(Id, EventToken)>,
        owner: Owner,
    ) -> Self {
        Self {
            ring,
            owner,
            flags,
            channel,
            tail: 0,
            announced: 0,
            is_solicited: false,
            holds: 0,
            is_touched: false,
            has_overrun: false,
        }
    }

    /// Writes beyond the published tail. False if that makes the queue overrun.
    fn append(&mut self, mut completion: Completion, cause: Option<Cause>) -> bool {
        if self.has_overrun {
            return true;
        }
        if self.tail.wrapping_sub(self.ring.head()) >= self.ring.geometry().depth {
            self.has_overrun = !self.flags.contains(CompletionQueueFlags::IGNORE_OVERRUN);
            return !self.has_overrun;
        }
        if self.flags.contains(CompletionQueueFlags::TIMESTAMPS) {
            completion.timestamp = clock::now();
        }
        self.ring.write(self.tail, 0, &completion);
        if let Some(cause) = cause {
            self.ring.write(self.tail, Completion::BYTES, &cause.encode());
        }
        self.tail = self.tail.wrapping_add(1);
        // The adapter does not say which messages were solicited, and none may be missed.
        self.is_solicited |= cause.is_some() || completion.is_receive();
        true
    }

    /// Raises an event if the client wants one. False if its channel is full.
    fn announce(&mut self, channels: &FxHashMap<Id, OwnedFd>) -> bool {
        let Some((channel, token)) =
            self.channel.filter(|_| self.holds == 0 && self.announced != self.tail)
        else {
            return true;
        };
        // Pairs with the client's fence between arming and polling.
        fence(SeqCst);
        let before = Announced::load(&self.ring);
        if Arming(self.ring.control().arming.load(Relaxed))
            .wants(before.events_raised, self.is_solicited)
        {
            Announced { position: self.tail, events_raised: before.events_raised.wrapping_add(1) }
                .store(&self.ring);
            let write = |pipe| rustix::io::write(pipe, &token.to_ne_bytes());
            if channels.get(&channel).map(write) == Some(Err(Errno::AGAIN)) {
                before.store(&self.ring);
                return false;
            }
        }
        (self.announced, self.is_solicited) = (self.tail, false);
        true
    }
}

impl Completions {
    /// A completion with a cause has failed.
    pub(super) fn stage(&mut self, queue: Id, completion: Completion, cause: Option<Cause>) {
        self.staged.push((queue, completion, cause));
    }

    /// Shows the clients what was staged. Returns the queues that overran, each with its last feeder.
    pub(super) fn publish(&mut self, desk: u8) -> Vec<(Id, Qpn)> {
        let mut overruns = Vec::new();
        for (id, completion, cause) in self.staged.drain(..) {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            if !queue.append(Completion { desk, ..completion }, cause) {
                overruns.push((id, completion.queue_pair));
            }
            if !std::mem::replace(&mut queue.is_touched, true) {
                self.touched.push(id);
            }
        }
        for id in self.touched.drain(..) {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            queue.is_touched = false;
            queue.ring.publish_tail(queue.tail);
            if !queue.announce(&self.channels) {
                self.unannounced.insert(id);
            }
        }
        overruns
    }

    pub(super) fn retry_announcements(&mut self) {
        self.touched.extend(self.unannounced.drain());
    }

    /// Adds a borrower to those who hold back a queue's events, or takes one away.
    pub(super) fn count_hold(&mut self, id: Id, change: i32) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.holds = queue.holds.wrapping_add_signed(change);
            self.touched.push(id);
        }
    }
}
