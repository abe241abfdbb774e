//! What an engine has to do, and the doing of one such task.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use softib_hca_protocol::queues::SLOTS;
use softib_hca_protocol::{EventKind, QueuePairState};
use softib_ipc::store::{Journal, Key};

use super::batch::{self, Rest, Tools};
use super::{Crew, World, explain, lock};
use crate::state::{CompletionQueue, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Do what the queue pair in this slot has to do.
    Serve(u32),
    /// Raise the event that this completion queue has held back.
    Announce(u32),
    ReportOverruns,
}

/// One engine's queue pairs in the order of their turns, and its timers.
pub struct Agenda {
    ready: VecDeque<u32>,
    /// A bit for each slot in `ready`.
    is_ready: Vec<u64>,
    timers: BinaryHeap<Reverse<(u64, Task)>>,
}

impl Default for Agenda {
    fn default() -> Self {
        Self { ready: VecDeque::new(), is_ready: vec![0; SLOTS / 64], timers: BinaryHeap::new() }
    }
}

impl Agenda {
    #[inline]
    pub fn add(&mut self, slot: u32) {
        let (word, bit) = (&mut self.is_ready[slot as usize / 64], 1 << (slot % 64));
        if *word & bit == 0 {
            *word |= bit;
            self.ready.push_back(slot);
        }
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub fn next_ready(&mut self) -> Option<u32> {
        self.ready
            .pop_front()
            .inspect(|slot| self.is_ready[*slot as usize / 64] &= !(1 << (slot % 64)))
    }

    pub fn later(&mut self, task: Task, time: u64) {
        self.timers.push(Reverse((time, task)));
    }

    #[inline]
    pub fn next_timer(&self) -> Option<u64> {
        self.timers.peek().map(|Reverse((time, _))| *time)
    }

    #[inline]
    pub fn next_due(&mut self, now: u64) -> Option<Task> {
        self.next_timer().filter(|&time| time <= now)?;
        self.timers.pop().map(|Reverse((_, task))| task)
    }
}

/// Gives a queue pair one batch beside the other engines.
#[inline]
pub fn serve(world: &World, journal: &mut Journal, tools: &mut Tools, slot: u32) -> Rest {
    let Some(pair) = world.pairs.get(slot) else { return Rest::Nothing };
    let claim = pair.sending.try_lock().or_else(|_| {
        pair.again.store(true, SeqCst);
        pair.sending.try_lock()
    });
    let Ok(mut recollection) = claim else { return Rest::Nothing };
    let rest = batch::run(world, &journal.step(), tools, pair, &mut recollection, false);
    drop(recollection);
    // Pairs with the other engine's store to `again` before its second try.
    fence(SeqCst);
    let again = pair.again.load(SeqCst) && pair.again.swap(false, SeqCst);
    if again && rest == Rest::Nothing { Rest::More } else { rest }
}

/// Gives a queue pair one burst while the other engines stand still.
#[cold]
pub fn serve_alone(crew: &Crew, journal: &mut Journal, tools: &mut Tools, slot: u32) -> Rest {
    let mut world = crew.pause();
    let Some(pair) = world.pairs.get(slot) else { return Rest::Nothing };
    let rest = batch::run(&world, &journal.step(), tools, pair, &mut lock(&pair.sending), true);
    let changes = &mut tools.bench.changes;
    changes.queue_pairs.drain(..).for_each(|key| world.sync_queue_pair(key.index()));
    changes.shared_queues.drain(..).for_each(|key| world.sync_shared_queue(key.index()));
    if std::mem::take(&mut changes.has_notices) {
        crew.tell_of_notices();
    }
    rest
}

/// Fails each completion queue that has overrun, and the queue pairs that feed it.
pub fn report_overruns(world: &mut World, journal: &mut Journal) {
    let overrun_by = |key: Key<CompletionQueue>| {
        world.state.completion_progress.get(key.index()).overrun_by.checked_sub(1)
    };
    let fresh = world.completions.iter().filter(|queue| queue.row.failed == 0);
    for (queue, slot) in
        fresh.filter_map(|queue| Some((queue.key, overrun_by(queue.key)?))).collect::<Vec<_>>()
    {
        let feeders = world.pairs.iter().filter(|pair| {
            [pair.row.send_completions, pair.row.receive_completions].contains(&queue)
        });
        let feeders: Vec<_> = feeders.map(|pair| (pair.key, pair.row.state())).collect();
        explain::overrun(world, queue, slot, feeders.len());
        let (state, step) = (&world.state, journal.step());
        state.completion_queues.update(&step, queue, |row| row.failed = 1);
        state.notices.push(&step, EventKind::CompletionQueueError, Subject::CompletionQueue(queue));
        for &(key, _) in feeders
            .iter()
            .filter(|(_, state)| !matches!(state, QueuePairState::Reset | QueuePairState::Failed))
        {
            state.queue_pairs.update(&step, key, |row| row.enter(QueuePairState::Failed));
            state.notices.push(&step, EventKind::QueuePairFatal, Subject::QueuePair(key));
            step.checkpoint();
        }
        step.commit();
        world.sync_completion_queue(queue.index());
        feeders.iter().for_each(|(key, _)| world.sync_queue_pair(key.index()));
    }
}
