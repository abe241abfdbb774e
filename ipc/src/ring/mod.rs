//! A ring of variable-size frames between one producer and one consumer that distrust each other.
//!
//! A position counts bytes since the ring was made. Each side keeps its own position, privately or
//! in its store, and passes it in. The shared `head` and `tail` only tell the other side, which
//! checks them at every use.

mod atomic;
pub(crate) mod bell;
#[cfg(all(test, loom))]
mod models;
mod shared;
mod spin;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

pub(crate) use atomic::Atomic;
use rkyv::util::AlignedVec;
pub(crate) use shared::SharedRing;
pub(crate) use spin::Spinner;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::Trace;

/// Positions are multiples of this.
const ALIGNMENT: u64 = 8;

/// Set in `tail` by each publication, and cleared by a consumer that has caught up.
const RAISED: u64 = 1;

/// The other side wrote something that no correct peer writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Garbage {
    #[error("the ring's head is {head} and its tail {tail}, but it holds {size} bytes")]
    Cursors { head: u64, tail: u64, size: u64 },
    #[error("a message claims {length} bytes; the maximum is {max}")]
    Length { length: u32, max: u64 },
    #[error("a message is not a valid archive of its type")]
    Archive,
    #[error("a message's descriptors never arrived")]
    Descriptors,
}

/// Where a ring lives.
pub(crate) trait RingMemory {
    type Cursor: Atomic<u64>;
    fn head(&self) -> &Self::Cursor;
    fn tail(&self) -> &Self::Cursor;
    /// A power of two.
    fn size(&self) -> u64;
    fn read(&self, offset: usize, bytes: &mut [u8]);
    fn write(&self, offset: usize, bytes: &[u8]);
}

/// What a frame says besides its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub(crate) struct Label {
    /// The call that this frame makes or answers; zero for none.
    pub call: u64,
    /// The datagram that holds this frame's descriptors; zero for none.
    pub parcel: u32,
    pub trace: Trace,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    label: Label,
    length: u32,
}

/// A private copy of one frame.
pub(crate) struct Frame {
    pub label: Label,
    pub payload: AlignedVec,
    /// The position of the frame after it.
    pub end: u64,
}

/// The bytes that a frame with this much payload takes.
pub(crate) fn frame_size(payload: usize) -> u64 {
    ((size_of::<Header>() + payload) as u64).next_multiple_of(ALIGNMENT)
}

pub(crate) struct Ring<M = SharedRing>(pub M);

impl<M: RingMemory> Ring<M> {
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    pub fn max_payload(&self) -> usize {
        (self.size() / 4) as usize
    }

    /// The published end of the frames. Pairs with the release in `publish` and `raise`.
    pub fn tail(&self) -> u64 {
        self.0.tail().load(Acquire) & !RAISED
    }

    /// The bytes that a producer at `tail` may write.
    pub fn room(&self, tail: u64) -> Result<u64, Garbage> {
        // Pairs with the store in `release`: the consumer has finished with what we overwrite.
        Ok(self.size() - self.span(self.0.head().load(Acquire), tail)?)
    }

    /// Writes a frame at `tail`, where there is room for it, and returns its end.
    pub fn write(&self, tail: u64, label: Label, payload: &[u8]) -> u64 {
        self.copy_in(tail, Header { label, length: payload.len() as u32 }.as_bytes());
        self.copy_in(tail + size_of::<Header>() as u64, payload);
        tail + frame_size(payload.len())
    }

    /// Shows the consumer the frames before `tail`.
    pub fn publish(&self, tail: u64) {
        self.0.tail().store(tail, Release);
    }

    /// Like `publish`, and tells whether the consumer had lowered the flag.
    pub fn raise(&self, tail: u64) -> bool {
        self.0.tail().swap(tail | RAISED, AcqRel) & RAISED == 0
    }

    /// Lowers the flag if it is up and no frame follows `head`, and tells whether it did.
    pub fn lower(&self, head: u64) -> bool {
        self.0.tail().replace(head | RAISED, head, AcqRel)
    }

    pub fn is_raised(&self) -> bool {
        self.0.tail().load(Acquire) & RAISED != 0
    }

    /// Copies out the frame at `head`, if one is published.
    pub fn read(&self, head: u64) -> Result<Option<Frame>, Garbage> {
        let waiting = self.span(head, self.tail())?;
        if waiting == 0 {
            return Ok(None);
        }
        let mut header = Header::new_zeroed();
        self.copy_out(head, header.as_mut_bytes());
        let Header { label, length } = header;
        let size = frame_size(length as usize);
        if size > waiting || length as usize > self.max_payload() {
            let max =
                waiting.saturating_sub(size_of::<Header>() as u64).min(self.max_payload() as u64);
            return Err(Garbage::Length { length, max });
        }
        let mut payload = AlignedVec::with_capacity(length as usize);
        payload.resize(length as usize, 0);
        self.copy_out(head + size_of::<Header>() as u64, &mut payload);
        Ok(Some(Frame { label, payload, end: head + size }))
    }

    /// Lets the producer overwrite the frames before `head`.
    pub fn release(&self, head: u64) {
        self.0.head().store(head, Release);
    }

    fn span(&self, head: u64, tail: u64) -> Result<u64, Garbage> {
        let size = self.size();
        tail.checked_sub(head).filter(|&span| span <= size).ok_or(Garbage::Cursors {
            head,
            tail,
            size,
        })
    }

    /// The offset of `position`, and how many of `length` bytes fit before the ring wraps.
    fn split(&self, position: u64, length: usize) -> (usize, usize) {
        let offset = position & (self.size() - 1);
        (offset as usize, length.min((self.size() - offset) as usize))
    }

    fn copy_in(&self, position: u64, bytes: &[u8]) {
        let (offset, first) = self.split(position, bytes.len());
        self.0.write(offset, &bytes[..first]);
        if first < bytes.len() {
            self.0.write(0, &bytes[first..]);
        }
    }

    fn copy_out(&self, position: u64, bytes: &mut [u8]) {
        let (offset, first) = self.split(position, bytes.len());
        self.0.read(offset, &mut bytes[..first]);
        if first < bytes.len() {
            self.0.read(0, &mut bytes[first..]);
        }
    }
}
