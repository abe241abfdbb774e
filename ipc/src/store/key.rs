//! The name of a table's row.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Names one row of a `Table<T>` until it is removed, and never a later row in its place.
///
/// It is plain data (8 bytes, aligned to 4), so rows can refer to rows. All zero is [`Key::NONE`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Key<T>([u32; 2], PhantomData<fn() -> T>);

impl<T> Key<T> {
    /// Names no row.
    pub const NONE: Self = Self::new(0, 0);

    pub const fn new(index: u32, generation: u32) -> Self {
        Self([index, generation], PhantomData)
    }

    pub const fn index(self) -> u32 {
        self.0[0]
    }

    /// Odd for every key that a table gave out. It grows by two with each reuse of the index.
    pub const fn generation(self) -> u32 {
        self.0[1]
    }

    pub const fn is_none(self) -> bool {
        self.generation() == 0
    }

    /// The key, unless it is [`Key::NONE`].
    pub fn some(self) -> Option<Self> {
        (!self.is_none()).then_some(self)
    }

    pub const fn to_bits(self) -> u64 {
        (self.generation() as u64) << 32 | self.index() as u64
    }

    pub const fn from_bits(bits: u64) -> Self {
        Self::new(bits as u32, (bits >> 32) as u32)
    }
}

impl<T> Clone for Key<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Key<T> {}

impl<T> Default for Key<T> {
    fn default() -> Self {
        Self::NONE
    }
}

impl<T> PartialEq for Key<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Key<T> {}

impl<T> PartialOrd for Key<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Key<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> Hash for Key<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.to_bits());
    }
}

impl<T> fmt::Debug for Key<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}v{}", self.index(), self.generation())
    }
}
