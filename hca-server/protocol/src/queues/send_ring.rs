//! The client's end of a send queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use softib_ipc::memory::{MemoryError, SharedMemory};

use super::{Doorbell, Geometry, Payload, PostError, Ring, SendFlags, SendHeader};

/// How many entries ahead a post gets the ring ready.
const PREFETCH_DISTANCE: u32 = 4;

/// Requests are [`push`](Self::push)ed, then [`publish`](Self::publish)ed together. Their slots
/// come back when a completion ring that shares the doorbell polls a later completion.
#[derive(Debug)]
pub struct SendRing {
    ring: Ring,
    doorbell: Arc<Doorbell>,
    slot: u32,
    signals_all: bool,
    published: u32,
    pushed: u32,
    /// The position after the last signalled request.
    signalled: u32,
}

impl SendRing {
    /// Empties the ring at the start of `memory`. Call it before the server hears of the ring.
    pub fn prepare(memory: &SharedMemory, geometry: Geometry) -> Result<Ring, MemoryError> {
        Ring::empty(memory, geometry)
    }

    /// A prepared ring, once the server has given its queue pair a slot.
    pub fn new(ring: Ring, doorbell: Arc<Doorbell>, slot: u32, signals_all: bool) -> Self {
        doorbell.release(slot, 0);
        Self { ring, doorbell, slot, signals_all, published: 0, pushed: 0, signalled: 0 }
    }

    pub fn geometry(&self) -> &Geometry {
        self.ring.geometry()
    }

    /// Writes a request that the server does not see yet. Inline bytes may fill
    /// [`Geometry::inline_room`]; it is the caller who holds a program to `max_inline`.
    #[inline]
    pub fn push(&mut self, mut header: SendHeader, payload: Payload<'_>) -> Result<(), PostError> {
        if self.outstanding() >= self.geometry().depth {
            return Err(self.full());
        }
        header.flags.set(SendFlags::INLINE, matches!(payload, Payload::Inline(_)));
        match payload {
            Payload::Pieces(pieces) => {
                self.ring.check_pieces(pieces)?;
                header.count = pieces.len() as u16;
                match pieces {
                    [piece] => self.ring.write(self.pushed, SendHeader::BYTES, piece),
                    _ => self.ring.write(self.pushed, SendHeader::BYTES, pieces),
                }
            }
            Payload::Inline(bytes) => {
                if bytes.len() > self.geometry().inline_room() {
                    let allowed = self.geometry().max_inline.into();
                    return Err(PostError::TooMuchInline { asked: bytes.len(), allowed });
                }
                header.count = bytes.len() as u16;
                self.ring.write(self.pushed, SendHeader::BYTES, bytes);
            }
        }
        self.ring.write(self.pushed, 0, &header);
        self.pushed = self.pushed.wrapping_add(1);
        // An engine on another processor has read these lines, and the next lock would wait for them.
        let (memory, offset) = self.ring.locate(self.pushed.wrapping_add(PREFETCH_DISTANCE), 0);
        memory.prefetch_for_writing(offset);
        memory.prefetch_for_writing(offset + SendHeader::BYTES);
        if self.signals_all || header.flags.contains(SendFlags::SIGNALLED) {
            self.signalled = self.pushed;
        }
        Ok(())
    }

    /// Gives the pushed requests to the server. Returns the slot for which the caller must
    /// [`Doorbell::ring`] next, outside any lock, if it must.
    #[inline]
    #[must_use]
    pub fn publish(&mut self) -> Option<u32> {
        if std::mem::replace(&mut self.published, self.pushed) == self.pushed {
            return None;
        }
        self.ring.publish_tail(self.pushed);
        let is_watched = || self.ring.control().is_watched.load(Relaxed) != 0;
        if is_watched() {
            // Pairs with the engine's fence between ceasing to watch and its last look.
            fence(SeqCst);
            if is_watched() {
                self.doorbell.watched();
                return None;
            }
        }
        Some(self.slot)
    }

    /// Takes back the requests that were pushed and not published.
    pub fn abort(&mut self) {
        self.pushed = self.published;
    }

    /// Frees every slot, once the queue pair is in RESET and its completions are purged.
    pub fn reset(&mut self) {
        self.abort();
        self.doorbell.release(self.slot, self.published);
    }

    /// How many requests hold a slot.
    #[inline]
    pub fn outstanding(&self) -> u32 {
        self.pushed.wrapping_sub(self.doorbell.released(self.slot))
    }

    #[cold]
    fn full(&self) -> PostError {
        let depth = self.geometry().depth;
        if depth > 0 && self.pushed.wrapping_sub(self.signalled) >= depth {
            PostError::NoneSignalled { depth }
        } else {
            PostError::Full { depth }
        }
    }
}
