//! The client's end of a receive queue, shared or not.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use softib_ipc::memory::{MemoryError, SharedMemory};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Doorbell, Geometry, Piece, PostError, Ring};

/// The fixed part of a receive work request. Its pieces follow.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ReceiveHeader {
    pub id: u64,
    pub pieces: u64,
}

impl ReceiveHeader {
    pub const BYTES: usize = size_of::<Self>();
}

/// Requests are [`push`](Self::push)ed, then [`publish`](Self::publish)ed together. A slot comes
/// back when the server takes its request; a move to RESET takes them all.
#[derive(Debug)]
pub struct ReceiveRing {
    ring: Ring,
    doorbell: Arc<Doorbell>,
    pushed: u32,
    /// The server's position when last read: reading it moves a cache line between cores.
    known_head: u32,
}

impl ReceiveRing {
    /// Empties the ring at the start of `memory`. Call it before the server hears of the ring.
    pub fn new(
        memory: &SharedMemory,
        geometry: Geometry,
        doorbell: Arc<Doorbell>,
    ) -> Result<Self, MemoryError> {
        Ok(Self { ring: Ring::empty(memory, geometry)?, doorbell, pushed: 0, known_head: 0 })
    }

    pub fn geometry(&self) -> &Geometry {
        self.ring.geometry()
    }

    #[inline]
    pub fn push(&mut self, id: u64, pieces: &[Piece]) -> Result<(), PostError> {
        self.ring.check_pieces(pieces)?;
        let depth = self.geometry().depth;
        if self.pushed.wrapping_sub(self.known_head) >= depth {
            self.known_head = self.ring.head();
            if self.pushed.wrapping_sub(self.known_head) >= depth {
                return Err(PostError::Full { depth });
            }
        }
        self.ring.write(self.pushed, 0, &ReceiveHeader { id, pieces: pieces.len() as u64 });
        self.ring.write(self.pushed, ReceiveHeader::BYTES, pieces);
        self.pushed = self.pushed.wrapping_add(1);
        Ok(())
    }

    /// Gives the pushed requests to the server, and tells it if a sender or a flush waits for them.
    #[inline]
    pub fn publish(&mut self) {
        self.ring.publish_tail(self.pushed);
        // Pairs with the server's fence between asking for the bell and reading the tail again.
        fence(SeqCst);
        let wanted = &self.ring.control().wanted_bell;
        if wanted.load(Relaxed) != 0
            && let Some(slot) = wanted.swap(0, Relaxed).checked_sub(1)
        {
            self.doorbell.ring(slot);
        }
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
