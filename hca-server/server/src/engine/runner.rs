//! An engine's thread: hearing of work, giving turns, and getting out of the way.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;
use std::{process, thread};

use rustix::thread::{CpuSet, sched_setaffinity};
use softib_hca_protocol::queues::Desk;
use softib_ipc::memory::{clock, futex};
use softib_ipc::store::Journal;

use super::batch::{Rest, Tools};
use super::turn::{self, Task};
use super::{Crew, World};

/// For how many nanoseconds after its last work an engine stays runnable, yielding to all others,
/// so that a client reaches it without a wake-up.
const LINGER: u64 = 100_000;
/// After how many nanoseconds of work an engine lets the threads that share its processor run.
const STINT: u64 = 200_000;
/// How often, in nanoseconds, the ports' counters catch up with the traffic.
const SETTLE_INTERVAL: u64 = 1_000_000;
/// How often, in nanoseconds, the first engine looks at every client, whatever the board says.
const SWEEP_INTERVAL: u64 = 200_000_000;

struct Runner<'a> {
    crew: &'a Crew,
    desk: &'a Desk,
    journal: Journal,
    tools: Tools,
    next_settling: u64,
    next_sweep: u64,
}

pub fn run(crew: &Crew, desk: u8, processors: &CpuSet, journal: Journal) {
    // Unpinned, an engine is slower and still right.
    let _ = sched_setaffinity(None, processors);
    let _ = rustix::thread::set_current_timer_slack(1000.try_into().ok());
    let mut tools = Tools::default();
    tools.bench.desk = desk;
    let next_sweep = if desk == 0 { 0 } else { u64::MAX };
    let mut runner = Runner {
        crew,
        desk: &crew.board.desks[usize::from(desk)],
        journal,
        tools,
        next_settling: 0,
        next_sweep,
    };
    let _ = panic::catch_unwind(AssertUnwindSafe(|| runner.run()));
    // The supervisor starts a new server, which undoes the step that was under way.
    process::abort();
}

impl Runner<'_> {
    fn run(&mut self) {
        let (mut last_work, mut last_pause) = (0, 0);
        let mut was_working = false;
        loop {
            let now = clock::now();
            if was_working {
                last_work = now;
            } else {
                last_pause = now;
            }
            self.keep_time(now);
            was_working = self.work();
            if was_working && self.tools.bench.agenda.has_ready() {
                if now - last_pause > STINT {
                    self.step_aside();
                    last_pause = clock::now();
                }
                continue;
            }
            self.desk.busy.store(0, Relaxed);
            let sleeps_soon = self.desk.sleep_soon.load(Relaxed) != 0
                && self.desk.sleep_soon.swap(0, Relaxed) != 0;
            if sleeps_soon || !was_working && now - last_work > LINGER {
                self.sleep();
                (was_working, last_work) = (false, 0);
            } else {
                self.step_aside();
                last_pause = now;
            }
        }
    }

    /// Hears the doorbells, and gives one turn. Tells whether there was one to give.
    fn work(&mut self) -> bool {
        let agenda = &mut self.tools.bench.agenda;
        if self.desk.clients.is_empty() && self.crew.changed.is_empty() && !agenda.has_ready() {
            return false;
        }
        self.desk.busy.store(1, Relaxed);
        let world = self.crew.share();
        self.crew.changed.drain(|slot| agenda.add(slot));
        self.desk.clients.drain(|client| hear(&world, client, agenda));
        let Some(slot) = agenda.next_ready() else { return false };
        let mut rest = turn::serve(&world, &mut self.journal, &mut self.tools, slot);
        drop(world);
        if rest == Rest::Unusual {
            rest = turn::serve_alone(self.crew, &mut self.journal, &mut self.tools, slot);
        }
        if rest != Rest::Nothing {
            self.tools.bench.agenda.add(slot);
        }
        true
    }

    #[inline]
    fn keep_time(&mut self, now: u64) {
        while let Some(task) = self.tools.bench.agenda.next_due(now) {
            self.do_task(task);
        }
        if now >= self.next_settling {
            self.next_settling = now + SETTLE_INTERVAL;
            self.tools.bench.ways.settle(&self.crew.subnet);
        }
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            let world = self.crew.share();
            world
                .clients
                .iter()
                .for_each(|client| hear(&world, client.key.index(), &mut self.tools.bench.agenda));
        }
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
            Task::ReportOverruns => {
                turn::report_overruns(&mut self.crew.pause(), &mut self.journal);
                self.crew.tell_of_notices();
            }
        }
    }

    #[inline]
    fn step_aside(&self) {
        self.release_sleepers();
        thread::yield_now();
    }

    #[inline]
    fn release_sleepers(&self) {
        if self.desk.awaited.load(SeqCst) != 0 && self.desk.awaited.swap(0, SeqCst) != 0 {
            futex::wake_all(&self.desk.awaited);
        }
    }

    fn sleep(&mut self) {
        self.tools.bench.ways.settle(&self.crew.subnet);
        // Pairs with `Desk::wake`: either it sees this, or the check below sees its work.
        self.desk.asleep.store(1, SeqCst);
        self.release_sleepers();
        if self.desk.clients.is_empty() && self.crew.changed.is_empty() {
            let until =
                self.tools.bench.agenda.next_timer().unwrap_or(u64::MAX).min(self.next_sweep);
            let timeout: Option<Duration> = (until != u64::MAX).then(|| clock::until(until));
            futex::wait(&self.desk.asleep, 1, timeout);
        }
        self.desk.asleep.store(0, Relaxed);
    }
}

#[inline]
fn hear(world: &World, client: u32, agenda: &mut turn::Agenda) {
    if let Some(page) = world.clients.get(client).and_then(|client| client.doorbell.as_ref()) {
        page.slots.drain(|slot| agenda.add(slot));
    }
}
