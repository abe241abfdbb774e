//! An engine's thread: hearing of work, giving turns, and getting out of the way.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;

use rustix::thread::{CpuSet, sched_setaffinity};
use softib_hca_protocol::queues::Desk;
use softib_ipc::memory::{clock, futex};

use super::agenda::Task;
use super::lock;
use super::network::{Attendant, Network};
use super::pace::Pace;
use super::spare::{Load, Offer, Watch};
use super::turn::Worker;

/// For how many nanoseconds after its last work an engine stays runnable, yielding to all others,
/// so that a client reaches it without a wake-up.
const LINGER: u64 = 100_000;
/// How often, in nanoseconds, the first engine looks at every client, whatever the board says.
const SWEEP_INTERVAL: u64 = 200_000_000;

struct Runner<'a> {
    worker: Worker<'a>,
    desk: &'a Desk,
    offer: &'a Offer,
    attendant: Option<Attendant<'a>>,
    load: Load,
    pace: Pace,
    pause_between_offers: u64,
    next_sweep: u64,
}

pub fn run<'a>(worker: Worker<'a>, processors: &CpuSet, network: Option<&'a Network>) {
    // Unpinned, an engine is slower and still right.
    let _ = sched_setaffinity(None, processors);
    let (crew, number) = (worker.crew, usize::from(worker.tools.bench.desk));
    let (desk, offer, next_sweep) =
        (&crew.board.desks[number], &crew.offers[number], if number == 0 { 0 } else { u64::MAX });
    let ((load, pace), attendant) =
        (Default::default(), network.map(|network| Attendant::new(network, number as u8)));
    Runner { worker, desk, offer, attendant, load, pace, pause_between_offers: 0, next_sweep }
        .run();
}

impl Runner<'_> {
    fn run(&mut self) {
        let (mut last_work, mut last_pause) = (0, 0);
        loop {
            // The clock comes second, since a client may be waiting.
            let (has_worked, now) = (self.work(None), clock::now());
            self.keep_time(now);
            if has_worked {
                last_work = now;
                self.pace.note(self.worker.tools.bench.effort, now);
                // What looks like a spare processor may be the one that the listener needs.
                if self.worker.tools.bench.on_network.is_none() {
                    self.load.note_turn(self.worker.crew, now);
                }
            }
            if self.look_at_network(has_worked, now) {
                last_work = now;
            }
            if self.worker.tools.bench.agenda.has_ready() {
                if self.pace.owes_pause(last_pause, now) {
                    self.step_aside();
                    last_pause = clock::now();
                }
                continue;
            }
            self.desk.busy.store(0, Relaxed);
            let sleeps_soon = self.desk.sleep_soon.load(Relaxed) != 0
                && self.desk.sleep_soon.swap(0, Relaxed) != 0;
            if self.offer.is_open() {
                self.watch();
            } else if sleeps_soon || !has_worked && now - last_work > LINGER && !self.keeps_vigil()
            {
                self.sleep();
            } else {
                self.step_aside();
            }
            last_pause = now;
        }
    }

    /// Spins on the queue pairs that another engine has offered, while the processor is spare.
    fn watch(&mut self) {
        let crew = self.worker.crew;
        let Some(mut watch) = self.offer.consider(crew, &mut self.pause_between_offers) else {
            return;
        };
        loop {
            let (has_worked, now) = (self.work(Some(&mut watch)), clock::now());
            self.keep_time(now);
            self.release_sleepers();
            if !watch.goes_on(self.look_at_network(has_worked, now) || has_worked, now) {
                break;
            }
        }
        watch.end(
            crew,
            self.offer,
            &mut self.worker.tools.bench.agenda,
            &mut self.pause_between_offers,
        );
        self.load = Load::default();
    }

    /// Hears the doorbells, and gives one turn. Tells whether there was one to give.
    #[inline]
    fn work(&mut self, watch: Option<&mut Watch>) -> bool {
        let (crew, agenda, load) =
            (self.worker.crew, &mut self.worker.tools.bench.agenda, &mut self.load);
        if watch.is_none()
            && self.desk.clients.is_empty()
            && crew.changed.is_empty()
            && !agenda.has_ready()
        {
            return false;
        }
        self.desk.busy.store(1, Relaxed);
        let world = crew.share();
        crew.changed.drain(|slot| agenda.add(slot));
        self.desk.clients.drain(|index| {
            let Some(client) = world.clients.get(index) else { return };
            client.hear(|slot| {
                agenda.add(slot);
                load.note_bell(index, slot);
                if let Some(attendant) = &mut self.attendant {
                    attendant.was_rung = true;
                }
            });
        });
        if let Some(watch) = watch {
            watch.look(&world, agenda);
        }
        self.worker.give_turn_in(world)
    }

    #[inline]
    fn keep_time(&mut self, now: u64) {
        self.worker.keep_time(now);
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            // A client that finds its bell heard and no engine busy takes its work for done.
            self.desk.busy.store(1, Relaxed);
            let (world, agenda) = (self.worker.crew.share(), &mut self.worker.tools.bench.agenda);
            world.clients.iter().for_each(|client| client.hear(|slot| agenda.add(slot)));
            lock(&world.unannounced)
                .drain()
                .for_each(|queue| agenda.later(Task::Announce(queue), now));
        }
    }

    /// Tells whether anything has come.
    #[inline]
    fn look_at_network(&mut self, has_worked: bool, now: u64) -> bool {
        self.attendant
            .as_mut()
            .is_some_and(|attendant| attendant.look(&mut self.worker, !has_worked, now))
    }

    fn keeps_vigil(&self) -> bool {
        self.attendant.as_ref().is_some_and(Attendant::keeps_vigil)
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
        if let Some(attendant) = &mut self.attendant {
            attendant.leave();
        }
        let until = self.worker.rest().unwrap_or(u64::MAX).min(self.next_sweep);
        // Pairs with `Desk::wake`: either it sees this, or the check below sees its work.
        self.desk.asleep.store(1, SeqCst);
        self.release_sleepers();
        if self.desk.clients.is_empty()
            && self.worker.crew.changed.is_empty()
            && !self.offer.is_open()
        {
            futex::wait(&self.desk.asleep, 1, (until != u64::MAX).then(|| clock::until(until)));
        }
        self.desk.asleep.store(0, Relaxed);
    }
}
