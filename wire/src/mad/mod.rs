//! Management datagrams (IBA vol. 1, chapters 13, 14 and 16).

mod header;
mod notice;
pub mod performance;
pub mod rmpp;
pub mod smp;

use std::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use header::*;
pub use notice::*;

use crate::{Field, Layout};

pub const MAD_SIZE: usize = 256;

/// A format with a fixed place in a MAD: a header or an attribute.
pub trait Part: Layout {
    /// The byte at which it starts.
    const OFFSET: usize;
}

/// The payload of the MADs that carry this attribute identifier.
pub trait Attribute: Layout {
    const ID: u16;
}

/// Gives layouts their attribute identifiers and, after `at OFFSET;`, their place in a MAD.
#[macro_export]
macro_rules! attributes {
    (at $offset:expr; $($name:ty = $id:expr),* $(,)?) => {
        $crate::attributes!($($name = $id),*);
        $(impl $crate::mad::Part for $name {
            const OFFSET: usize = $offset;
        })*
    };
    ($($name:ty = $id:expr),* $(,)?) => {
        $(impl $crate::mad::Attribute for $name {
            const ID: u16 = $id;
        })*
    };
}

/// One management datagram. Any 256 bytes are one, so no accessor can fail.
#[derive(
    Clone,
    Copy,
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
#[repr(transparent)]
pub struct Mad(pub [u8; MAD_SIZE]);

impl Mad {
    /// A datagram with this header and zeros after it.
    pub fn new(header: Header) -> Self {
        Self([0; MAD_SIZE]).with(&header)
    }

    /// The first 256 of `bytes`, padded with zeros.
    pub fn from_prefix(bytes: &[u8]) -> Self {
        let mut mad = Self([0; MAD_SIZE]);
        let length = bytes.len().min(MAD_SIZE);
        mad.0[..length].copy_from_slice(&bytes[..length]);
        mad
    }

    #[inline]
    pub fn header(&self) -> Header {
        self.get()
    }

    #[inline]
    pub fn class(&self) -> Class {
        Class(self.0[1])
    }

    #[inline]
    pub fn get<P: Part>(&self) -> P {
        const { assert!(P::OFFSET + P::SIZE <= MAD_SIZE) };
        self.get_at(P::OFFSET)
    }

    #[inline]
    pub fn set<P: Part>(&mut self, part: &P) {
        const { assert!(P::OFFSET + P::SIZE <= MAD_SIZE) };
        self.set_at(P::OFFSET, part);
    }

    #[inline]
    #[must_use]
    pub fn with<P: Part>(mut self, part: &P) -> Self {
        self.set(part);
        self
    }

    #[inline]
    pub fn update<P: Part>(&mut self, change: impl FnOnce(&mut P)) {
        let mut part = self.get();
        change(&mut part);
        self.set(&part);
    }

    /// The attribute at the start of this class's data, for those that several classes share.
    pub fn data<L: Layout>(&self) -> L {
        const { assert!(L::SIZE <= MAD_SIZE - Class::LATEST_DATA_OFFSET) };
        self.get_at(self.class().data_offset())
    }

    #[must_use]
    pub fn with_data<L: Layout>(mut self, data: &L) -> Self {
        const { assert!(L::SIZE <= MAD_SIZE - Class::LATEST_DATA_OFFSET) };
        self.set_at(self.class().data_offset(), data);
        self
    }

    /// This request turned into its response; all after the common header is kept.
    #[must_use]
    pub fn response(&self, status: Status) -> Self {
        self.with(&self.header().response(status))
    }

    #[inline]
    fn get_at<L: Layout>(&self, offset: usize) -> L {
        Field::read_bits(&self.0, offset * 8, L::BITS)
    }

    #[inline]
    fn set_at<L: Layout>(&mut self, offset: usize, value: &L) {
        value.emit(&mut self.0[offset..]);
    }
}

impl fmt::Debug for Mad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mad").field(&self.header()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::smp::{DirectedRoute, NodeInfo, NodeType};
    use super::*;
    use crate::Guid;

    #[test]
    fn a_directed_route_request_has_the_standard_bytes() {
        let mad = smp::directed(Method::GET, NodeInfo::ID, 0, 0x1122, &[1, 7]).unwrap();
        let mut bytes = [0; MAD_SIZE];
        bytes[..18]
            .copy_from_slice(&[1, 0x81, 1, 1, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0x11, 0x22, 0, 0x11]);
        bytes[32..36].fill(0xff);
        bytes[129..131].copy_from_slice(&[1, 7]);
        assert_eq!(mad.0, bytes);
        assert_eq!(DirectedRoute::of(&mad).hop_count, 2);
    }

    #[test]
    fn a_directed_route_response_has_the_direction_bit_beside_its_status() {
        let request = smp::directed(Method::SET, NodeInfo::ID, 0, 1, &[]).unwrap();
        let response = request.response(Status::UNSUPPORTED_ATTRIBUTE);
        assert_eq!(response.0[3..6], [0x81, 0x80, 0x0c]);
        assert_eq!(response.header().outcome(), Status::UNSUPPORTED_ATTRIBUTE);
    }

    #[test]
    fn an_attribute_lies_in_the_data_of_its_class() {
        let mut mad = smp::lid_routed(Method::GET, NodeInfo::ID, 0, 1);
        mad.0[66] = 2;
        mad.0[83] = 9;
        let info: NodeInfo = mad.get();
        assert_eq!((info.node_type, info.node_guid), (NodeType::SWITCH, Guid(9)));
        assert_eq!(mad.data::<NodeInfo>(), info);
    }
}
