//! Putting a spare processor to use.
//!
//! A hand-off costs two context switches. An engine that gets many of them offers their queue pairs
//! to a sleeping engine. If that one finds nobody else wanting its processor, it spins on their
//! send rings, and their clients stop ringing; it gives up as soon as somebody does want it. Where
//! the queue pairs are too many for that, it spins on their clients' doorbell pages.
#![allow(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;

use arrayvec::ArrayVec;
use softib_ipc::memory::clock;

use super::agenda::Agenda;
use super::{Crew, World, lock};

/// The most queue pairs, or clients, that one engine spins on.
const MOST_WATCHED: usize = 16;
/// An engine makes an offer after so many turns within so many nanoseconds.
const BUSY: (u32, u64) = (64, 2_000_000);
/// The bounds of the nanoseconds between two offers to one engine.
const PAUSES: (u64, u64) = (1_000_000, 200_000_000);
/// How often a candidate yields, to see whether anybody takes the processor.
const PROBES: u32 = 8;
/// How often, in nanoseconds, a spinning engine yields; and after how long without work it stops.
const PROBE_INTERVAL: u64 = 50_000;
const IDLE_LIMIT: u64 = 300_000;
/// A thread that holds the processor for fewer nanoseconds than this is only passing through.
const BRIEF: u64 = 30_000;

/// After a look that finds so many new requests, the next waits so many nanoseconds: each look
/// takes the tail's cache line from a client that is busy posting.
const STREAM: (u32, u64) = (3, 1500);

/// How often a look goes over the charge before the engine sees to its other duties.
const GLANCES: u32 = 32;

type Few = ArrayVec<u32, MOST_WATCHED>;

/// What an engine is asked to spin on.
#[derive(Clone, Default)]
struct Charge {
    slots: Few,
    clients: Few,
}

/// An offer to one engine.
#[derive(Default)]
pub struct Offer {
    is_open: AtomicBool,
    /// The charge; and before when no other offer is to be made.
    terms: Mutex<(Charge, u64)>,
}

/// What an engine has lately been handed.
#[derive(Default)]
pub struct Load {
    since: u64,
    turns: u32,
    slots: Seen,
    clients: Seen,
}

/// Some numbers, unless they are too many.
#[derive(Default)]
struct Seen {
    numbers: Few,
    are_too_many: bool,
}

impl Seen {
    #[inline]
    fn note(&mut self, number: u32) {
        self.are_too_many = self.are_too_many
            || !self.numbers.contains(&number) && self.numbers.try_push(number).is_err();
    }

    fn few(&self) -> Option<Few> {
        (!self.are_too_many && !self.numbers.is_empty()).then(|| self.numbers.clone())
    }
}

impl Load {
    #[inline]
    pub fn note_bell(&mut self, client: u32, slot: u32) {
        self.clients.note(client);
        self.slots.note(slot);
    }

    #[inline]
    pub fn note_turn(&mut self, crew: &Crew, now: u64) {
        self.turns += 1;
        let is_stale = now - self.since > BUSY.1;
        if self.turns >= BUSY.0 || is_stale {
            if !is_stale && let Some(charge) = self.charge() {
                offer(crew, charge, now);
            }
            *self = Self { since: now, ..Self::default() };
        }
    }

    fn charge(&self) -> Option<Charge> {
        let rings = self.slots.few().map(|slots| Charge { slots, ..Charge::default() });
        rings.or_else(|| Some(Charge { clients: self.clients.few()?, ..Charge::default() }))
    }
}

impl Charge {
    fn set_watched(&self, world: &World, is_watched: bool) {
        let pairs = self.slots.iter().filter_map(|&slot| world.pairs.get(slot));
        pairs.for_each(|pair| pair.set_watched(is_watched));
        let clients = self.clients.iter().filter_map(|&client| world.clients.get(client));
        clients.for_each(|client| client.set_watched(is_watched));
    }

    #[inline]
    fn hear_clients(&self, world: &World, agenda: &mut Agenda) {
        let clients = self.clients.iter().filter_map(|&client| world.clients.get(client));
        clients.for_each(|client| client.hear(|slot| agenda.add(slot)));
    }
}

#[cold]
fn offer(crew: &Crew, charge: Charge, now: u64) {
    for (offer, desk) in
        crew.offers.iter().zip(&crew.board.desks).filter(|(_, desk)| desk.asleep.load(Relaxed) != 0)
    {
        let mut terms = lock(&offer.terms);
        if now >= terms.1 {
            *terms = (charge, u64::MAX);
            offer.is_open.store(true, SeqCst);
            return desk.wake();
        }
    }
}

/// An engine's spinning on the queue pairs of an offer.
pub struct Watch {
    charge: Charge,
    /// For each of the charge's slots, its send ring's tail when last seen.
    tails: [Option<u32>; MOST_WATCHED],
    began: u64,
    now: u64,
    next_look: u64,
    last_work: u64,
    last_probe: u64,
    switches: i64,
    /// How many probes in a row have found company.
    crowded: u32,
}

impl Offer {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open.load(SeqCst)
    }

    /// Accepts the offer if the processor is spare. `pause` is the engine's own back-off.
    pub fn consider(&self, crew: &Crew, pause: &mut u64) -> Option<Watch> {
        self.is_open.store(false, SeqCst);
        let switches = involuntary_switches();
        if (0..PROBES).any(|_| has_company(switches)) {
            self.close(pause, 0);
            return None;
        }
        let (charge, now) = (lock(&self.terms).0.clone(), clock::now());
        charge.set_watched(&crew.share(), true);
        Some(Watch {
            charge,
            tails: [None; MOST_WATCHED],
            began: now,
            now,
            next_look: now,
            last_work: now,
            last_probe: now,
            switches,
            crowded: 0,
        })
    }

    fn close(&self, pause: &mut u64, tenure: u64) {
        *pause =
            if tenure > 4 * PAUSES.0 { PAUSES.0 } else { (*pause * 2).clamp(PAUSES.0, PAUSES.1) };
        lock(&self.terms).1 = clock::now() + *pause;
    }
}

impl Watch {
    /// Puts the queue pairs with new requests on the agenda.
    #[inline]
    pub fn look(&mut self, world: &World, agenda: &mut Agenda) {
        if self.now < self.next_look {
            return;
        }
        for _ in 0..GLANCES {
            self.glance(world, agenda);
            if agenda.has_ready() {
                return;
            }
        }
    }

    #[inline]
    fn glance(&mut self, world: &World, agenda: &mut Agenda) {
        self.charge.hear_clients(world, agenda);
        for (&slot, seen) in self.charge.slots.iter().zip(&mut self.tails) {
            let Some(pair) = world.pairs.get(slot) else { continue };
            let Some(ring) = &pair.sends else { continue };
            let tail = ring.tail();
            match seen.replace(tail).map(|before| tail.wrapping_sub(before)) {
                Some(0) => {
                    ring.expect(tail);
                    if let Some(receives) = &pair.receives {
                        std::hint::black_box(receives.tail());
                        receives.expect(receives.head());
                    }
                }
                fresh => {
                    agenda.add(slot);
                    if fresh >= Some(STREAM.0) {
                        self.next_look = self.now + STREAM.1;
                    }
                }
            }
        }
    }

    /// Whether there is still work to wait for, and the processor is still spare.
    #[inline]
    pub fn goes_on(&mut self, has_worked: bool, now: u64) -> bool {
        self.now = now;
        if has_worked {
            self.last_work = now;
        }
        if now - self.last_probe > PROBE_INTERVAL {
            self.crowded = if has_company(self.switches) { self.crowded + 1 } else { 0 };
            (self.switches, self.last_probe) = (
                if self.crowded > 0 { involuntary_switches() } else { self.switches },
                clock::now(),
            );
            if self.crowded > 1 || self.crowded > 0 && self.last_probe - now > BRIEF {
                return false;
            }
            self.last_probe = now;
        }
        now - self.last_work < IDLE_LIMIT
    }

    /// Has the clients ring again, and looks once more for what they posted without.
    pub fn end(self, crew: &Crew, offer: &Offer, agenda: &mut Agenda, pause: &mut u64) {
        let world = crew.share();
        self.charge.set_watched(&world, false);
        self.charge.slots.iter().for_each(|&slot| agenda.add(slot));
        self.charge.hear_clients(&world, agenda);
        offer.close(pause, self.last_work - self.began);
    }
}

/// Yields, and tells whether the thread has lost its processor since it had `switches`.
fn has_company(switches: i64) -> bool {
    thread::yield_now();
    involuntary_switches() != switches
}

fn involuntary_switches() -> i64 {
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a whole `rusage`, of which all zeros is a valid value.
    unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init().ru_nivcsw
    }
}
