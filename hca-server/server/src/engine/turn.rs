//! The doing of an engine's tasks: who may run a batch when, and with which locks.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use crossbeam_utils::sync::ShardedLockReadGuard;
use softib_hca_protocol::{EventKind, QueuePairState};
use softib_ipc::store::{Journal, Key};
use softib_wire::Qpn;

use super::agenda::Task;
use super::batch::{self, Job, Rest, Tools};
use super::packets::{self, Arrivals, Cursor};
use super::world::Pair;
use super::{Crew, Paused, World, explain, lock};
use crate::state::{CompletionQueue, Subject};

/// How often, in nanoseconds, the ports' counters catch up with the traffic.
const SETTLE_INTERVAL: u64 = 1_000_000;

/// A completion queue's `failed`, once all its queue pairs have been failed too.
const REPORTED: u32 = 2;

/// One thread's means of doing tasks.
pub struct Worker<'a> {
    pub crew: &'a Crew,
    pub tools: Tools,
    journal: Journal,
    next_settling: u64,
}

impl<'a> Worker<'a> {
    pub fn new(crew: &'a Crew, journal: Journal, desk: u8) -> Self {
        let mut tools = Tools::default();
        tools.bench.desk = desk;
        Self { crew, tools, journal, next_settling: 0 }
    }

    /// Gives the next queue pair on the agenda its turn, and tells whether there was one.
    #[inline]
    pub fn give_turn(&mut self) -> bool {
        self.tools.bench.agenda.has_ready() && self.give_turn_in(self.crew.share())
    }

    #[inline]
    pub fn give_turn_in(&mut self, world: ShardedLockReadGuard<'_, World>) -> bool {
        let Some(slot) = self.tools.bench.agenda.next_ready() else { return false };
        let mut rest = self.run_shared(&world, slot, None);
        drop(world);
        if rest == Rest::Unusual {
            rest = self.run_alone(slot, None);
        }
        if rest != Rest::Nothing {
            self.tools.bench.agenda.add_unfinished(slot);
        }
        true
    }

    /// Has a queue pair take packets.
    pub fn take(&mut self, slot: u32, arrivals: &Arrivals<'_>) {
        while !arrivals.are_taken() {
            if self.run_shared(&self.crew.share(), slot, Some(arrivals)) == Rest::Unusual {
                self.run_alone(slot, Some(arrivals));
            }
        }
    }

    /// Runs a batch beside the other engines.
    #[inline]
    fn run_shared<'w>(
        &mut self,
        world: &'w World,
        slot: u32,
        arrivals: Option<&'w Arrivals<'w>>,
    ) -> Rest {
        let Some(pair) = find(world, slot, arrivals) else { return Rest::Nothing };
        let claim = match arrivals {
            Some(_) => Ok(lock(&pair.sending)),
            None => pair.sending.try_lock().or_else(|_| {
                pair.again.store(true, SeqCst);
                pair.sending.try_lock()
            }),
        };
        let Ok(mut recollection) = claim else { return Rest::Nothing };
        let rest = batch::run(
            world,
            &self.journal.step(),
            &mut self.tools,
            &mut recollection,
            Job { pair, arrivals, is_alone: false },
        );
        drop(recollection);
        // Pairs with the other engine's store to `again` before its second try.
        fence(SeqCst);
        if pair.again.load(SeqCst) && pair.again.swap(false, SeqCst) {
            self.tools.bench.agenda.add(slot);
        }
        rest
    }

    #[cold]
    fn run_alone(&mut self, slot: u32, arrivals: Option<&Arrivals<'_>>) -> Rest {
        let mut world = self.crew.pause();
        let rest = run_alone(&mut world, &mut self.journal, &mut self.tools, slot, arrivals);
        packets::deliver_due(&mut world, &mut self.journal, &mut self.tools);
        rest
    }

    /// Does the tasks that are due.
    #[inline]
    pub fn keep_time(&mut self, now: u64) {
        while let Some(task) = self.tools.bench.agenda.next_due(now) {
            self.do_task(task);
        }
        if now >= self.next_settling {
            self.next_settling = now + SETTLE_INTERVAL;
            self.tools.bench.ways.settle(&self.crew.subnet);
        }
    }

    /// Gets ready to sleep, and tells until when it may.
    pub fn rest(&mut self) -> Option<u64> {
        self.tools.bench.ways.settle(&self.crew.subnet);
        self.tools.bench.agenda.next_timer()
    }

    fn do_task(&mut self, task: Task) {
        let agenda = &mut self.tools.bench.agenda;
        match task {
            Task::Serve(slot) => agenda.add(slot),
            Task::Announce(index) => {
                let world = self.crew.share();
                if let Some(time) =
                    world.completions.get(index).and_then(|queue| queue.catch_up(&world))
                {
                    agenda.later(task, time);
                }
            }
            Task::Deliver => {
                packets::deliver_due(&mut self.crew.pause(), &mut self.journal, &mut self.tools)
            }
            Task::ReportOverruns => {
                report_overruns(&mut self.crew.pause(), &mut self.journal);
                self.crew.tell_of_notices();
            }
        }
    }
}

/// Packets for a queue pair that has just gone are dropped.
#[inline]
fn find<'w>(world: &'w World, slot: u32, arrivals: Option<&Arrivals<'_>>) -> Option<&'w Pair> {
    let Some(arrivals) = arrivals else { return world.pairs.get(slot) };
    let number = packets::taker(&arrivals.frames[0].headers);
    let pair =
        world.pairs.get(slot).filter(|pair| pair.row.number == number || number == Qpn::MULTICAST);
    if pair.is_none() {
        arrivals.cursor.set(Cursor { frame: arrivals.frames.len(), answered: 0 });
    }
    pair
}

/// Runs one burst while the other engines stand still.
pub fn run_alone(
    world: &mut Paused<'_>,
    journal: &mut Journal,
    tools: &mut Tools,
    slot: u32,
    arrivals: Option<&Arrivals<'_>>,
) -> Rest {
    let Some(pair) = find(world, slot, arrivals) else { return Rest::Nothing };
    let rest = batch::run(
        world,
        &journal.step(),
        tools,
        &mut lock(&pair.sending),
        Job { pair, arrivals, is_alone: true },
    );
    let changes = &mut tools.bench.changes;
    changes.queue_pairs.drain(..).for_each(|key| world.sync_queue_pair(key.index()));
    changes.shared_queues.drain(..).for_each(|key| world.sync_shared_queue(key.index()));
    if std::mem::take(&mut changes.has_notices) {
        world.resume.0.tell_of_notices();
    }
    rest
}

/// Fails each completion queue that has overrun, and the queue pairs that feed it.
pub fn report_overruns(world: &mut World, journal: &mut Journal) {
    let overrun_by = |key: Key<CompletionQueue>| {
        world.state.completion_progress.get(key.index()).overrun_by.checked_sub(1)
    };
    let fresh = world.completions.iter().filter(|queue| queue.row.failed != REPORTED);
    for (queue, slot) in
        fresh.filter_map(|queue| Some((queue.key, overrun_by(queue.key)?))).collect::<Vec<_>>()
    {
        let feeders = world.pairs.iter().filter(|pair| {
            [pair.row.send_completions, pair.row.receive_completions].contains(&queue)
        });
        let feeders: Vec<_> = feeders.map(|pair| (pair.key, pair.row.state())).collect();
        explain::overrun(world, queue, slot, feeders.len());
        let (state, step) = (&world.state, journal.step());
        if state.completion_queues.get(queue).is_some_and(|row| row.failed == 0) {
            state.completion_queues.update(&step, queue, |row| row.failed = 1);
            state.notices.push(
                &step,
                EventKind::CompletionQueueError,
                Subject::CompletionQueue(queue),
            );
        }
        for &(key, _) in feeders
            .iter()
            .filter(|(_, state)| !matches!(state, QueuePairState::Reset | QueuePairState::Failed))
        {
            state.queue_pairs.update(&step, key, |row| row.enter(QueuePairState::Failed));
            state.notices.push(&step, EventKind::QueuePairFatal, Subject::QueuePair(key));
            step.checkpoint();
        }
        state.completion_queues.update(&step, queue, |row| row.failed = REPORTED);
        step.commit();
        world.sync_completion_queue(queue.index());
        feeders.iter().for_each(|(key, _)| world.sync_queue_pair(key.index()));
    }
}
