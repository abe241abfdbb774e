//! The layout that all three kinds of ring share.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use softib_ipc::memory::{MemoryError, SharedMemory, View};
use softib_ipc::shared_struct;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{
    CARRIED_BYTES, Completion, MAX_INLINE_BYTES, MAX_PIECES, Piece, ReceiveHeader, SendHeader,
};

const LINE_BYTES: usize = size_of::<Line>();

/// A place in one of a client's segments.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
#[repr(C)]
pub struct Placement {
    pub offset: u64,
    /// The number that the server gave the segment. No segment has the number 0.
    pub segment: u32,
    reserved: u32,
}

impl Placement {
    pub const fn new(segment: u32, offset: u64) -> Self {
        Self { offset, segment, reserved: 0 }
    }

    pub fn is_some(&self) -> bool {
        self.segment != 0
    }
}

/// The shape of a ring. Both sides derive it from the capacities that were granted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Geometry {
    /// How many entries may wait.
    pub depth: u32,
    pub max_pieces: u16,
    pub max_inline: u16,
    stride: u32,
}

impl Geometry {
    /// The alignment that a ring needs in its segment.
    pub const ALIGNMENT: usize = align_of::<Control>();

    pub fn send(depth: u32, max_pieces: u32, max_inline: u32) -> Self {
        let shape = Self::new(depth, max_pieces, max_inline);
        let body = shape.list_bytes().max(shape.max_inline.into()).max(CARRIED_BYTES);
        shape.with_stride((SendHeader::BYTES + body).next_multiple_of(64))
    }

    pub fn receive(depth: u32, max_pieces: u32) -> Self {
        let shape = Self::new(depth, max_pieces, 0);
        shape.with_stride((ReceiveHeader::BYTES + shape.list_bytes()).next_multiple_of(32))
    }

    pub fn completion(depth: u32) -> Self {
        Self::new(depth, 0, 0).with_stride(Completion::BYTES + CARRIED_BYTES)
    }

    /// The size of the ring in its segment.
    pub fn bytes(&self) -> usize {
        size_of::<Control>() + self.entries() * self.stride as usize
    }

    fn new(depth: u32, max_pieces: u32, max_inline: u32) -> Self {
        let max_pieces = max_pieces.min(MAX_PIECES as u32) as u16;
        Self {
            depth,
            max_pieces,
            max_inline: max_inline.min(MAX_INLINE_BYTES as u32) as u16,
            stride: 0,
        }
    }

    fn with_stride(self, stride: usize) -> Self {
        Self { stride: stride as u32, ..self }
    }

    fn list_bytes(&self) -> usize {
        usize::from(self.max_pieces) * size_of::<Piece>()
    }

    fn entries(&self) -> usize {
        (self.depth as usize).next_power_of_two()
    }

    /// The most inline bytes that an entry has room for, which may be more than `max_inline`.
    pub fn inline_room(&self) -> usize {
        usize::from(self.max_inline).max(CARRIED_BYTES)
    }
}

shared_struct! {
    /// A word with a cache line to itself.
    #[repr(align(64))]
    pub struct Line {
        pub word: AtomicU32,
    }

    /// The words at the head of a ring. Positions count entries, and wrap.
    pub struct Control {
        /// The position after the last entry that the producer has published.
        pub tail: Line,
        /// The position of the first entry that the consumer still needs.
        pub head: Line,
        /// Completion rings: the server's [`Announced`](super::Announced).
        pub announced: AtomicU64,
        /// Completion rings: the client's [`Arming`](super::Arming).
        pub arming: AtomicU32,
        /// Completion rings: how many events the client has taken.
        pub events_taken: AtomicU32,
        /// Receive rings: one more than the slot to ring for after the next post, or 0.
        pub wanted_bell: AtomicU32,
        /// Send rings: nonzero while an engine spins on the tail, so that no bell is needed.
        pub is_watched: AtomicU32,
    }
}

/// Why a work request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PostError {
    #[error(
        "the send queue is full: its depth is {depth}, and none of its requests was signalled; \
         slots come back only when a signalled completion is polled"
    )]
    NoneSignalled { depth: u32 },
    #[error("the queue is full: its depth is {depth}; poll for completions first")]
    Full { depth: u32 },
    #[error("the request has {asked} pieces; the queue allows {allowed}")]
    TooManyPieces { asked: usize, allowed: usize },
    #[error("the request has {asked} bytes inline; the queue allows {allowed}")]
    TooMuchInline { asked: usize, allowed: usize },
}

/// A mapped ring.
#[derive(Clone, Debug)]
pub struct Ring {
    control: View<Control>,
    entries: SharedMemory,
    geometry: Geometry,
    mask: u32,
}

impl Ring {
    /// The ring at `offset` of `memory`.
    pub fn new(
        memory: &SharedMemory,
        offset: usize,
        geometry: Geometry,
    ) -> Result<Self, MemoryError> {
        let whole = memory.range(offset, geometry.bytes())?;
        let entries = whole.range(size_of::<Control>(), whole.len() - size_of::<Control>())?;
        Ok(Self {
            control: whole.owned_view(0)?,
            entries,
            geometry,
            mask: (geometry.entries() - 1) as u32,
        })
    }

    /// The ring at the start of `memory`, emptied.
    pub(super) fn empty(memory: &SharedMemory, geometry: Geometry) -> Result<Self, MemoryError> {
        let ring = Self::new(memory, 0, geometry)?;
        memory.range(0, size_of::<Control>())?.fill(0);
        Ok(ring)
    }

    #[inline]
    pub fn control(&self) -> &Control {
        &self.control
    }

    #[inline]
    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// Pairs with [`publish_tail`](Self::publish_tail).
    #[inline]
    pub fn tail(&self) -> u32 {
        self.control.tail.word.load(Acquire)
    }

    #[inline]
    pub fn publish_tail(&self, position: u32) {
        self.control.tail.word.store(position, Release);
    }

    /// Pairs with [`publish_head`](Self::publish_head).
    #[inline]
    pub fn head(&self) -> u32 {
        self.control.head.word.load(Acquire)
    }

    #[inline]
    pub fn publish_head(&self, position: u32) {
        self.control.head.word.store(position, Release);
    }

    /// The memory of all entries, and the offset in it of `within` bytes into one entry.
    #[inline]
    pub fn locate(&self, position: u32, within: usize) -> (&SharedMemory, usize) {
        (&self.entries, (position & self.mask) as usize * self.geometry.stride as usize + within)
    }

    /// Copies a part of an entry out; zeros if it lies outside the ring.
    #[inline]
    pub fn read<T: FromBytes>(&self, position: u32, within: usize) -> T {
        let (memory, offset) = self.locate(position, within);
        memory.read(offset).unwrap_or_else(|_| T::new_zeroed())
    }

    /// Fills `bytes` from an entry, unless they lie outside the ring.
    #[inline]
    pub fn read_bytes(&self, position: u32, within: usize, bytes: &mut [u8]) {
        let (memory, offset) = self.locate(position, within);
        let _ = memory.read_bytes(offset, bytes);
    }

    /// Copies a part of an entry in. The caller has checked it against the geometry.
    #[inline]
    pub fn write<T: IntoBytes + Immutable + ?Sized>(
        &self,
        position: u32,
        within: usize,
        value: &T,
    ) {
        let (memory, offset) = self.locate(position, within);
        let written = memory.write(offset, value);
        debug_assert!(written.is_ok());
    }

    /// Fetches an entry that is not published yet, so that its cache lines and the tail's come
    /// from the producer's processor together, not one after the other.
    #[inline]
    pub fn expect(&self, position: u32) {
        let (memory, offset) = self.locate(position, 0);
        memory.prefetch(offset);
        memory.prefetch(offset + (self.geometry.stride as usize).min(2 * LINE_BYTES) - 1);
    }

    pub(super) fn check_pieces(&self, pieces: &[Piece]) -> Result<(), PostError> {
        let (asked, allowed) = (pieces.len(), self.geometry.max_pieces.into());
        if asked > allowed { Err(PostError::TooManyPieces { asked, allowed }) } else { Ok(()) }
    }

    /// How many entries wait, by the ring's own words, which a client can falsify.
    pub fn waiting(&self) -> u32 {
        self.tail().wrapping_sub(self.head()).min(self.geometry.depth)
    }

    /// Takes over the words and the waiting entries of a ring that this one replaces. The server
    /// calls it while it stands still and the client waits for the answer to a resize.
    pub fn take_over(&self, old: &Self) {
        let (head, bytes) = (old.head(), self.geometry.stride.min(old.geometry.stride) as usize);
        for position in (0..old.waiting()).map(|index| head.wrapping_add(index)) {
            let ((source, from), (target, to)) =
                (old.locate(position, 0), self.locate(position, 0));
            let _ = source.copy_to(from, target, to, bytes);
        }
        for (new, old) in self.words().into_iter().zip(old.words()) {
            new.store(old.load(Relaxed), Relaxed);
        }
        self.control.announced.store(old.control.announced.load(Relaxed), Relaxed);
    }

    fn words(&self) -> [&AtomicU32; 5] {
        let Control { tail, head, arming, events_taken, wanted_bell, .. } = self.control();
        [&tail.word, &head.word, arming, events_taken, wanted_bell]
    }
}
