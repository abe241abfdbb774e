//! Completions: staged during a batch, written with its commit, and published after it.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::sync::{Mutex, MutexGuard};

use arrayvec::ArrayVec;
use crossbeam_utils::CachePadded;
use softib_hca_protocol::CompletionQueueFlags;
use softib_hca_protocol::queues::{Announced, Arming, CARRIED_BYTES, Completion, Ring};
use softib_ipc::memory::clock;
use softib_ipc::store::{Key, Step};

use crate::engine::agenda::{Agenda, Task};
use crate::engine::{World, lock};
use crate::state::{CompletionProgress, CompletionQueue};

/// How long to wait, in nanoseconds, before trying a channel again that was full.
const FULL_CHANNEL_DELAY: u64 = 10_000_000;

/// Each crash can cost one token, of an event that has not been taken since.
const MOST_REPEATED_TOKENS: u32 = 16;

pub struct Completions {
    pub key: Key<CompletionQueue>,
    pub row: CompletionQueue,
    pub ring: Ring,
    writing: CachePadded<Mutex<Writer>>,
}

#[derive(Default)]
struct Writer {
    /// The client's position when last read, if it has been.
    known_head: Option<u32>,
    /// Whether a timer runs for an event that moderation holds back.
    is_moderating: bool,
}

/// A completion that a batch will write if it commits.
pub struct Staged {
    pub queue: Key<CompletionQueue>,
    /// The slot of its queue pair.
    pub slot: u32,
    pub solicited: bool,
    pub completion: Completion,
    /// A carried message, or an error's cause.
    pub extra: [u8; CARRIED_BYTES],
}

/// The queues that a batch writes to, held from the writing to the publishing.
pub struct Outbox<'a>(ArrayVec<(&'a Completions, MutexGuard<'a, Writer>, CompletionProgress), 4>);

impl<'a> Outbox<'a> {
    /// Writes the completions beyond their rings' published tails.
    #[inline]
    pub fn write(
        world: &'a World,
        step: &Step<'_>,
        staged: &mut [Staged],
        agenda: &mut Agenda,
    ) -> Self {
        let mut outbox = Self(ArrayVec::new());
        // In order of their indices, so that two engines cannot wait for each other.
        let mut next = staged.iter().map(|entry| entry.queue).min();
        while let Some(key) = next {
            next = staged.iter().map(|entry| entry.queue).filter(|&other| other > key).min();
            let Some(queue) = world.completions.get(key.index()).filter(|queue| queue.key == key)
            else {
                continue;
            };
            let (mut writer, mut progress) =
                (lock(&queue.writing), world.state.completion_progress.get(key.index()));
            let timestamp = if queue.row.flags.contains(CompletionQueueFlags::TIMESTAMPS) {
                clock::now()
            } else {
                0
            };
            for entry in staged.iter_mut().filter(|entry| entry.queue == key) {
                entry.completion.timestamp = timestamp;
                queue.append(&mut writer, &mut progress, entry);
            }
            if progress.overrun_by != 0 && queue.row.failed == 0 {
                agenda.later(Task::ReportOverruns, 0);
            }
            world.state.completion_progress.set(step, key.index(), &progress);
            outbox.0.push((queue, writer, progress));
        }
        outbox
    }

    #[inline]
    pub fn publish(mut self, world: &World, agenda: &mut Agenda) {
        self.0.iter().for_each(|(queue, _, progress)| queue.ring.publish_tail(progress.tail));
        for (queue, writer, progress) in
            self.0.iter_mut().filter(|(queue, ..)| queue.row.channel != 0)
        {
            if let Some(delay) = queue.announce(world, progress, true)
                && !std::mem::replace(&mut writer.is_moderating, true)
            {
                agenda.later(Task::Announce(queue.key.index()), clock::now() + delay);
            }
        }
    }
}

impl Completions {
    pub fn new(key: Key<CompletionQueue>, row: CompletionQueue, ring: Ring) -> Self {
        Self { key, row, ring, writing: CachePadded::default() }
    }

    /// Publishes and announces all that is committed. Returns when to try again, if need be.
    pub fn catch_up(&self, world: &World) -> Option<u64> {
        let mut writer = lock(&self.writing);
        let progress = world.state.completion_progress.get(self.key.index());
        self.ring.publish_tail(progress.tail);
        writer.is_moderating = false;
        self.announce(world, &progress, false).map(|delay| clock::now() + delay)
    }

    /// After a crash: writes a token for each event not yet taken, in case its own never went out.
    pub fn repeat_tokens(&self, world: &World) {
        let waiting = Announced::load(&self.ring)
            .events_raised
            .wrapping_sub(self.ring.control().events_taken.load(Relaxed));
        for _ in 0..waiting.min(MOST_REPEATED_TOKENS) {
            self.write_token(world);
        }
    }

    #[inline]
    fn append(&self, writer: &mut Writer, progress: &mut CompletionProgress, entry: &Staged) {
        let has_room = |head: u32| progress.tail.wrapping_sub(head) < self.ring.geometry().depth;
        if progress.overrun_by != 0 {
            return;
        }
        if !writer.known_head.is_some_and(has_room)
            && !has_room(*writer.known_head.insert(self.ring.head()))
        {
            if !self.row.flags.contains(CompletionQueueFlags::IGNORE_OVERRUN) {
                progress.overrun_by = entry.slot + 1;
            }
            return;
        }
        let failed = entry.completion.status != 0;
        self.ring.write(progress.tail, 0, &entry.completion);
        if failed || entry.completion.carried > 0 {
            self.ring.write(progress.tail, Completion::BYTES, &entry.extra);
        }
        progress.tail = progress.tail.wrapping_add(1);
        if failed || entry.solicited {
            progress.solicited = progress.tail;
        }
    }

    /// Raises an event if the client wants one, or tells in how many nanoseconds to try again.
    fn announce(
        &self,
        world: &World,
        progress: &CompletionProgress,
        moderated: bool,
    ) -> Option<u64> {
        let Announced { position, events_raised } = Announced::load(&self.ring);
        let fresh = progress.tail.wrapping_sub(position);
        if fresh == 0 || self.row.holds > 0 || self.row.channel == 0 {
            return None;
        }
        // Pairs with the client's fence between arming and polling.
        fence(SeqCst);
        let solicited = progress.tail.wrapping_sub(progress.solicited) < fresh;
        let wanted =
            Arming(self.ring.control().arming.load(Relaxed)).wants(events_raised, solicited);
        let CompletionQueue { moderation_completions, moderation_microseconds, .. } = self.row;
        if wanted
            && moderated
            && moderation_microseconds > 0
            && fresh < moderation_completions.into()
        {
            return Some(u64::from(moderation_microseconds) * 1000);
        }
        Announced {
            position: progress.tail,
            events_raised: events_raised.wrapping_add(wanted.into()),
        }
        .store(&self.ring);
        if wanted && !self.write_token(world) {
            Announced { position, events_raised }.store(&self.ring);
            return Some(FULL_CHANNEL_DELAY);
        }
        None
    }

    /// Tells whether the channel had room.
    fn write_token(&self, world: &World) -> bool {
        let channel = world.channels.get(self.row.channel);
        channel.is_none_or(|pipe| {
            rustix::io::write(pipe, &self.row.token.to_ne_bytes()) != Err(rustix::io::Errno::AGAIN)
        })
    }
}
