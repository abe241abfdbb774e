//! Regions and windows, which share one space of keys.

use softib_hca_protocol::queues::{Access, Placement};
use softib_ipc::store::{Key, Step};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Context, QueuePair, State};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct KeyKind(u8);

impl KeyKind {
    pub const REGION: Self = Self(0);
    /// A reserved key, which work requests register and invalidate.
    pub const FAST_REGION: Self = Self(1);
    pub const WINDOW_1: Self = Self(2);
    pub const WINDOW_2: Self = Self(3);

    pub fn is_window(self) -> bool {
        matches!(self, Self::WINDOW_1 | Self::WINDOW_2)
    }
}

/// Where the bytes behind a key are.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Backing {
    /// Without `entries`: the first byte, if it lies in a segment. With them: the buffer list.
    pub placement: Placement,
    /// Without `entries`: the first byte's address in the owner's process. With them: how many
    /// bytes of the list lie before it.
    pub address: u64,
    /// Without `entries`: the start and the end of the addresses that lie in the segment. If the
    /// first byte is not among them, `placement` is where it would be.
    pub mapped: [u64; 2],
    /// The length of the buffer list, or 0 for a plain range.
    pub entries: u32,
    /// The longest list that a fast registration may give.
    pub max_entries: u32,
}

impl Backing {
    /// Whether the first byte of a plain range lies in a segment.
    #[inline]
    pub fn starts_mapped(&self) -> bool {
        (self.mapped[0]..self.mapped[1]).contains(&self.address)
    }

    /// The same memory from `offset` on.
    pub fn from(mut self, offset: u64) -> Self {
        self.address = self.address.wrapping_add(offset);
        if self.entries == 0 {
            self.placement.offset = self.placement.offset.wrapping_add(offset);
        }
        self
    }
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct MemoryKey {
    /// The protection domain: any value that no other domain has.
    pub domain: u64,
    /// The address that requests give the first byte: 0 if the key is zero-based.
    pub iova: u64,
    pub length: u64,
    pub backing: Backing,
    pub context: Key<Context>,
    pub access: Access,
    pub kind: KeyKind,
    /// Zero for a window that is not bound and a reserved key that is not registered.
    pub valid: u8,
    /// The low bytes of the two keys. They are equal, but in strict mode.
    pub local_tag: u8,
    pub remote_tag: u8,
    /// A region: how many windows are bound to it.
    pub windows: u32,
    pub reserved: u32,
    /// A bound window: its region, and for type 2 its queue pair.
    pub region: Key<MemoryKey>,
    pub queue_pair: Key<QueuePair>,
}

impl MemoryKey {
    /// The key of the row at `index` that ends in `tag`.
    pub fn number(index: u32, tag: u8) -> u32 {
        (index + 1) << 8 | u32::from(tag)
    }

    /// The index and the tag in a key.
    #[inline]
    pub fn split(key: u32) -> (u32, u8) {
        ((key >> 8).wrapping_sub(1), key as u8)
    }
}

impl State {
    /// Closes a window, and lets go of its region.
    pub fn unbind_window(&self, step: &Step<'_>, window: Key<MemoryKey>) {
        let region = self.keys.update(step, window, |window| {
            (window.valid, window.queue_pair) = (0, Key::NONE);
            std::mem::take(&mut window.region)
        });
        self.keys.update(step, region.unwrap_or_default(), |region| region.windows -= 1);
    }
}
