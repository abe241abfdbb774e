//! Putting a spare processor to use.
//!
//! A hand-off costs two context switches. An engine that gets many of them offers their queue pairs
//! to a sleeping engine. If that one finds nobody else wanting its processor, it spins on their
//! send rings, and their clients stop ringing; it gives up as soon as somebody does want it.
#![allow(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::thread;

use arrayvec::ArrayVec;
use softib_ipc::memory::clock;

use super::agenda::Agenda;
use super::{Crew, World, lock};

/// The most queue pairs that one engine spins on.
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

type Slots = ArrayVec<u32, MOST_WATCHED>;

/// An offer to one engine.
#[derive(Default)]
pub struct Offer {
    is_open: AtomicBool,
    /// The queue pairs; and before when no other offer is to be made.
    terms: Mutex<(Slots, u64)>,
}

/// What an engine has lately been handed.
#[derive(Default)]
pub struct Load {
    since: u64,
    turns: u32,
    slots: Slots,
    has_too_many: bool,
}

impl Load {
    #[inline]
    pub fn note(&mut self, slot: u32) {
        self.turns += 1;
        self.has_too_many |= !self.slots.contains(&slot) && self.slots.try_push(slot).is_err();
    }

    #[inline]
    pub fn offer_if_busy(&mut self, crew: &Crew, now: u64) {
        let is_stale = now - self.since > BUSY.1;
        if self.turns >= BUSY.0 || is_stale {
            let load = std::mem::replace(self, Self { since: now, ..Self::default() });
            if !is_stale && !load.has_too_many {
                offer(crew, load.slots, now);
            }
        }
    }
}

#[cold]
fn offer(crew: &Crew, slots: Slots, now: u64) {
    for (offer, desk) in
        crew.offers.iter().zip(&crew.board.desks).filter(|(_, desk)| desk.asleep.load(Relaxed) != 0)
    {
        let mut terms = lock(&offer.terms);
        if now >= terms.1 {
            *terms = (slots, u64::MAX);
            offer.is_open.store(true, SeqCst);
            return desk.wake();
        }
    }
}

/// An engine's spinning on the queue pairs of an offer.
pub struct Watch {
    /// Each slot, with its send ring's tail when last seen.
    tails: ArrayVec<(u32, Option<u32>), MOST_WATCHED>,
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
        let (tails, now): (ArrayVec<_, MOST_WATCHED>, _) =
            (lock(&self.terms).0.iter().map(|&slot| (slot, None)).collect(), clock::now());
        tails.iter().for_each(|&(slot, _)| set_watched(&crew.share(), slot, true));
        Some(Watch {
            tails,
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
        for (slot, seen) in &mut self.tails {
            let tail =
                world.pairs.get(*slot).and_then(|pair| pair.sends.as_ref()).map(|ring| ring.tail());
            let before = std::mem::replace(seen, tail);
            if before != tail {
                agenda.add(*slot);
            }
            if tail.zip(before).is_some_and(|(tail, before)| tail.wrapping_sub(before) >= STREAM.0)
            {
                self.next_look = self.now + STREAM.1;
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
        for &(slot, _) in &self.tails {
            set_watched(&crew.share(), slot, false);
            agenda.add(slot);
        }
        offer.close(pause, self.last_work - self.began);
    }
}

fn set_watched(world: &World, slot: u32, is_watched: bool) {
    if let Some(ring) = world.pairs.get(slot).and_then(|pair| pair.sends.as_ref()) {
        ring.control().is_watched.store(is_watched.into(), Relaxed);
        // Pairs with the client's fence between publishing its tail and reading this.
        fence(SeqCst);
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
