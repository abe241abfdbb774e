//! What a client knows of a capability.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use rkyv::bytecheck::CheckBytes;
use rkyv::{Archive, Deserialize, Portable, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A kind of object. A protocol declares an empty type for each.
pub trait Kind: 'static {
    /// Differs among the kinds of one server.
    const ID: u32;
    /// For messages: "queue pair".
    const NAME: &'static str;
}

/// What a handle allows. Each protocol gives the bits their meaning.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Archive,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout
)]
#[rkyv(derive(Debug, Clone, Copy))]
#[repr(transparent)]
pub struct Rights(pub u32);

impl Rights {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u32::MAX);

    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Declares bytes that are typed by a kind, and are the same in a message, in a row and in hand.
macro_rules! token {
    ($(#[$attribute:meta])* $name:ident, $bits:ty) => {
        $(#[$attribute])*
        #[derive(Archive, Serialize, Deserialize, Portable, CheckBytes, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[rkyv(as = Self)]
        #[bytecheck(crate = rkyv::bytecheck)]
        #[repr(transparent)]
        pub struct $name<K>([u8; size_of::<$bits>()], #[rkyv(omit_bounds)] PhantomData<fn() -> K>);

        impl<K> $name<K> {
            /// Names nothing.
            pub const NONE: Self = Self::from_bits(0);

            pub const fn from_bits(bits: $bits) -> Self {
                Self(bits.to_le_bytes(), PhantomData)
            }

            pub const fn to_bits(self) -> $bits {
                <$bits>::from_le_bytes(self.0)
            }

            pub const fn is_none(self) -> bool {
                self.to_bits() == 0
            }
        }

        impl<K> Clone for $name<K> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<K> Copy for $name<K> {}

        impl<K> Default for $name<K> {
            fn default() -> Self {
                Self::NONE
            }
        }

        impl<K> PartialEq for $name<K> {
            fn eq(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }

        impl<K> Eq for $name<K> {}

        impl<K> Hash for $name<K> {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.0.hash(state);
            }
        }
    };
}

token! {
    /// A holder's name for one of its capabilities: an index and a generation, in 8 bytes.
    Handle, u64
}

token! {
    /// A capability on its way to other holders: whoever shows these 16 bytes gets a child of it.
    Ticket, u128
}

impl<K> fmt::Debug for Handle<K> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Handle({:#x})", self.to_bits())
    }
}

impl<K> fmt::Debug for Ticket<K> {
    /// Keeps the secret out of logs.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Ticket(..)")
    }
}
