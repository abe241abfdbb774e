//! The client's end of a completion queue, and the protocol of its events.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use softib_ipc::memory::{MemoryError, SharedMemory};
use softib_wire::Qpn;

use super::{CARRIED_BYTES, Cause, Completion, Doorbell, Geometry, Ring};

/// What the server writes to a completion channel, which is a pipe, for each event: the tag that
/// the queue was made with, in native byte order. After a crash it may write a token again, so a
/// reader that gets one asks [`CompletionRing::take_event`] whether it stands for an event.
pub type EventToken = u32;

/// A client's request for an event: the number that the event will have, and which completions
/// raise it. A queue is armed while that number is ahead of the count of events raised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arming(pub u32);

impl Arming {
    const SOLICITED_ONLY: u32 = 1;

    fn new(events_raised: u32, solicited_only: bool) -> Self {
        Self(events_raised.wrapping_add(1) << 1 | u32::from(solicited_only))
    }

    /// Whether a completion raises an event; an error counts as `solicited`.
    #[inline]
    pub fn wants(self, events_raised: u32, solicited: bool) -> bool {
        self == Self::new(events_raised, false)
            || solicited && self.0 & !Self::SOLICITED_ONLY == Self::new(events_raised, false).0
    }
}

/// How far the server has come with a queue's events. It is one word, so that a completion raises
/// its event once, whenever the server dies.
#[derive(Clone, Copy, Debug)]
pub struct Announced {
    /// The completions before this position have raised their event, if they were to.
    pub position: u32,
    pub events_raised: u32,
}

impl Announced {
    /// Pairs with [`store`](Self::store).
    #[inline]
    pub fn load(ring: &Ring) -> Self {
        let word = ring.control().announced.load(Acquire);
        Self { position: (word >> 32) as u32, events_raised: word as u32 }
    }

    #[inline]
    pub fn store(self, ring: &Ring) {
        ring.control()
            .announced
            .store(u64::from(self.position) << 32 | u64::from(self.events_raised), Release);
    }
}

/// A completion, with what follows it in the ring.
pub struct Polled<'a> {
    pub completion: Completion,
    ring: &'a Ring,
    position: u32,
}

impl Polled<'_> {
    /// The message, if it came in the completion. The poller must copy it to
    /// [`Completion::carry_to`] before the program sees the completion.
    #[inline]
    pub fn carried(&self) -> Option<([u8; CARRIED_BYTES], usize)> {
        let length = usize::from(self.completion.carried).min(CARRIED_BYTES);
        (length > 0).then(|| (self.ring.read(self.position, Completion::BYTES), length))
    }

    /// Why the request failed, if it did.
    pub fn cause(&self) -> Option<Cause> {
        let failed = self.completion.status != 0;
        failed.then(|| Cause::decode(&self.ring.read(self.position, Completion::BYTES)))?
    }
}

#[derive(Debug)]
pub struct CompletionRing {
    ring: Ring,
    doorbell: Arc<Doorbell>,
    head: u32,
}

impl CompletionRing {
    /// Empties the ring at the start of `memory`. Call it before the server hears of the ring.
    pub fn new(
        memory: &SharedMemory,
        geometry: Geometry,
        doorbell: Arc<Doorbell>,
    ) -> Result<Self, MemoryError> {
        Ok(Self { ring: Ring::empty(memory, geometry)?, doorbell, head: 0 })
    }

    /// Goes on with a ring that is in use, from `head`.
    pub fn resume(ring: Ring, doorbell: Arc<Doorbell>, head: u32) -> Self {
        Self { ring, doorbell, head }
    }

    pub fn geometry(&self) -> &Geometry {
        self.ring.geometry()
    }

    /// Hands up to `most` completions to `take`, and counts them. When there were none, the caller
    /// calls [`Doorbell::idle`], outside any lock.
    #[inline]
    pub fn poll(&mut self, most: usize, mut take: impl FnMut(Polled<'_>)) -> usize {
        let (tail, mut taken, mut fed_by) = (self.ring.tail(), 0, None);
        if tail == self.head {
            self.ring.expect(tail);
            return 0;
        }
        while taken < most && self.head != tail {
            let completion: Completion = self.ring.read(self.head, 0);
            if completion.purged == 0 {
                if completion.is_receive() {
                    fed_by = Some(completion.desk);
                } else {
                    self.doorbell.release(completion.slot_or_key, completion.released);
                }
                take(Polled { completion, ring: &self.ring, position: self.head });
                taken += 1;
            }
            self.head = self.head.wrapping_add(1);
        }
        self.ring.publish_head(self.head);
        self.doorbell.polled(self.head == tail, fed_by);
        taken
    }

    /// Discards the waiting completions of a queue pair that was destroyed or moved to RESET.
    pub fn purge(&mut self, queue_pair: Qpn) {
        for position in (0..self.ring.waiting()).map(|index| self.head.wrapping_add(index)) {
            if self.ring.read::<Completion>(position, 0).queue_pair == queue_pair {
                self.ring.write(position, offset_of!(Completion, purged), &1u8);
            }
        }
    }

    /// Asks for an event at the next completion, or at the next solicited or failed one.
    pub fn arm(&mut self, solicited_only: bool) {
        let control = self.ring.control();
        let raised = Announced::load(&self.ring).events_raised;
        if !Arming(control.arming.load(Relaxed)).wants(raised, false) {
            control.arming.store(Arming::new(raised, solicited_only).0, Relaxed);
        }
        // Pairs with the server's fence between publishing the tail and reading the arming.
        fence(SeqCst);
        self.doorbell.armed();
    }

    /// Takes one event, if one has been raised and not yet taken.
    pub fn take_event(&mut self) -> bool {
        let (control, taken) = (self.ring.control(), self.events_taken());
        let waits = Announced::load(&self.ring).events_raised != taken;
        if waits {
            control.events_taken.store(taken.wrapping_add(1), Relaxed);
        }
        waits
    }

    pub fn events_taken(&self) -> u32 {
        self.ring.control().events_taken.load(Relaxed)
    }

    /// Goes on in the ring to which the server has moved the entries in a resize.
    pub fn moved_to(
        &mut self,
        memory: &SharedMemory,
        geometry: Geometry,
    ) -> Result<(), MemoryError> {
        self.ring = Ring::new(memory, 0, geometry)?;
        Ok(())
    }
}
