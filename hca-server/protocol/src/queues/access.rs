//! What a key or a queue pair allows.

use std::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Access rights and registration options, with libibverbs' values.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
#[repr(transparent)]
pub struct Access(u32);

bitflags::bitflags! {
    impl Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const WINDOW_BIND = 1 << 4;
        const ZERO_BASED = 1 << 5;
        const ON_DEMAND = 1 << 6;
        const HUGE_PAGES = 1 << 7;
        const RELAXED_ORDERING = 1 << 20;
    }
}

impl Access {
    /// Every right that a peer can use.
    pub const REMOTE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_READ).union(Self::REMOTE_ATOMIC);

    /// Whether these rights let a peer change memory, which needs local write access beneath.
    pub fn lets_peers_write(self) -> bool {
        self.intersects(Self::REMOTE_WRITE | Self::REMOTE_ATOMIC)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            f.write_str("local read only")
        } else {
            bitflags::parser::to_writer(self, f)
        }
    }
}
