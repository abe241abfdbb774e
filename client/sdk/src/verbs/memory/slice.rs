//! Parts of regions, at this end and at the other.

use std::fmt::Debug;
use std::ops::RangeBounds;
use std::sync::Arc;

use softib_hca_protocol::queues::Piece;

use super::within;
use crate::Context;

/// Bytes of a local region, for a request to use. It keeps the region registered.
#[derive(Clone, Debug)]
pub struct Slice {
    _region: Arc<dyn Debug + Send + Sync>,
    pub(crate) context: Context,
    pub(super) iova: u64,
    pub(super) length: u64,
    pub(super) key: u32,
}

impl Slice {
    #[inline]
    pub(super) fn new(
        region: Arc<dyn Debug + Send + Sync>,
        context: &Context,
        iova: u64,
        length: u64,
        key: u32,
    ) -> Self {
        Self { _region: region, context: context.clone(), iova, length, key }
    }

    #[inline]
    pub(crate) fn piece(&self) -> Piece {
        piece(self.iova, self.length, self.key)
    }
}

/// A length that does not fit is more than a message can have, and stays so.
#[inline]
pub(super) fn piece(address: u64, length: u64, key: u32) -> Piece {
    Piece { address, length: length.try_into().unwrap_or(u32::MAX), key }
}

/// Bytes of a peer's memory, and the key to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteSlice {
    pub address: u64,
    /// For the program's own use: the peer's adapter checks a request against the key.
    pub length: u64,
    pub key: u32,
}

impl RemoteSlice {
    pub const BYTES: usize = 20;

    /// # Panics
    /// If the range lies beyond the end.
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let range = within(range, self.length as usize);
        Self {
            address: self.address.wrapping_add(range.start as u64),
            length: range.len() as u64,
            ..self
        }
    }

    /// For a peer of the same byte order.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        zerocopy::transmute!(Packed(self.address, self.length, self.key))
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let Packed(address, length, key) = zerocopy::transmute!(bytes);
        Self { address, length, key }
    }
}

#[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
#[repr(C, packed)]
struct Packed(u64, u64, u32);
