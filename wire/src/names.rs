//! The names that packets carry. All are plain data in host byte order, so that they fit in
//! messages and in stored tables alike.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

/// A number that names something, and how it is printed.
#[macro_export]
macro_rules! name {
    ($(#[$doc:meta])* $name:ident($inner:ty) $(, $format:literal)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
        #[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        #[repr(transparent)]
        pub struct $name(pub $inner);

        $(impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, $format, self.0)
            }
        })?
    };
}

name!(/** A local identifier: a port's address inside its subnet. */ Lid(u16), "{}");
name!(/** The unique identifier of a node or a port. */ Guid(u64), "{:#018x}");
name!(/** A global identifier: a subnet prefix and a GUID, or an IP address. */ Gid([u8; 16]));
name!(/** A queue-pair number, 24 bits. */ Qpn(u32), "{:#x}");
name!(/** A packet sequence number, 24 bits, that wraps. */ Psn(u32), "{:#x}");
name!(/** A partition key; the top bit means full membership. */ PKey(u16), "{:#06x}");
name!(/** The key that a datagram must show to its queue pair. */ QKey(u32), "{:#010x}");

impl Lid {
    pub const FIRST_MULTICAST: Self = Self(0xc000);
    pub const PERMISSIVE: Self = Self(0xffff);

    pub fn is_unicast(self) -> bool {
        self.0 != 0 && self < Self::FIRST_MULTICAST
    }

    pub fn is_multicast(self) -> bool {
        self >= Self::FIRST_MULTICAST && self != Self::PERMISSIVE
    }
}

impl Gid {
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    pub fn new(prefix: u64, guid: Guid) -> Self {
        Self((u128::from(prefix) << 64 | u128::from(guid.0)).to_be_bytes())
    }

    pub fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    pub fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    pub fn is_multicast(self) -> bool {
        self.0[0] == 0xff || self.address().is_multicast()
    }

    /// The address that this GID stands for on RoCEv2.
    pub fn address(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self(address.to_ipv6_mapped().octets()),
            IpAddr::V6(address) => Self(address.octets()),
        }
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl Qpn {
    pub const SUBNET_MANAGEMENT: Self = Self(0);
    pub const GENERAL_SERVICES: Self = Self(1);
    pub const MULTICAST: Self = Self(0xff_ffff);
}

impl Psn {
    pub const MASK: u32 = 0xff_ffff;

    pub fn plus(self, packets: u32) -> Self {
        Self(self.0.wrapping_add(packets) & Self::MASK)
    }

    pub fn minus(self, packets: u32) -> Self {
        Self(self.0.wrapping_sub(packets) & Self::MASK)
    }

    /// How many packets lie between `earlier` and this one, counting forwards.
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MASK
    }

    /// Whether this number lies in the half of the sequence space before `other`.
    pub fn is_before(self, other: Self) -> bool {
        self.since(other) > Self::MASK / 2
    }
}

impl PKey {
    pub const DEFAULT: Self = Self(0xffff);
    const FULL_MEMBER: u16 = 0x8000;

    pub fn partition(self) -> u16 {
        self.0 & !Self::FULL_MEMBER
    }

    pub fn is_full_member(self) -> bool {
        self.0 & Self::FULL_MEMBER != 0
    }

    /// Two ends may talk when they share a valid partition and one is a full member.
    pub fn admits(self, other: Self) -> bool {
        self.partition() != 0
            && self.partition() == other.partition()
            && (self.is_full_member() || other.is_full_member())
    }
}

impl QKey {
    pub const GENERAL_SERVICES: Self = Self(0x8001_0000);

    /// In a work request, such a key stands for the queue pair's own.
    pub fn is_controlled(self) -> bool {
        self.0 & 0x8000_0000 != 0
    }
}

/// The most payload that one packet carries. The discriminants are the standard's codes.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
    num_enum::TryFromPrimitive
)]
#[repr(u8)]
pub enum Mtu {
    Bytes256 = 1,
    Bytes512,
    Bytes1024,
    Bytes2048,
    Bytes4096,
}

impl Mtu {
    pub const fn bytes(self) -> u32 {
        128 << self as u8
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}

/// The time that a five-bit timeout field stands for: 4.096 µs × 2^`exponent`.
pub fn timeout(exponent: u8) -> Duration {
    Duration::from_nanos(4096 << exponent.min(31))
}
