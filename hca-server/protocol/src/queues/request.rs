//! Send work requests as they lie in the ring.

use softib_wire::{Lid, QKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Access, CompletionOpcode, Placement, Route};

/// What a send work request does, with libibverbs' values where it has them.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    num_enum::TryFromPrimitive,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize
)]
#[repr(u8)]
pub enum SendOpcode {
    Write = 0,
    WriteWithImmediate = 1,
    Send = 2,
    SendWithImmediate = 3,
    Read = 4,
    CompareAndSwap = 5,
    FetchAndAdd = 6,
    LocalInvalidate = 7,
    BindWindow = 8,
    SendWithInvalidate = 9,
    AtomicWrite = 15,
    FastRegister = 32,
}

impl SendOpcode {
    /// Whether the request's pieces are what it sends, so that they may be given inline.
    pub fn sends_payload(self) -> bool {
        matches!(
            self.completes_as(),
            CompletionOpcode::Send | CompletionOpcode::Write | CompletionOpcode::AtomicWrite
        )
    }

    /// Whether the request's pieces receive a response.
    pub fn fetches(self) -> bool {
        matches!(self, Self::Read | Self::CompareAndSwap | Self::FetchAndAdd)
    }

    /// Whether the request only changes keys, and sends nothing.
    pub fn is_local(self) -> bool {
        matches!(self, Self::LocalInvalidate | Self::BindWindow | Self::FastRegister)
    }

    pub fn completes_as(self) -> CompletionOpcode {
        match self {
            Self::Write | Self::WriteWithImmediate => CompletionOpcode::Write,
            Self::Send | Self::SendWithImmediate | Self::SendWithInvalidate => {
                CompletionOpcode::Send
            }
            Self::Read => CompletionOpcode::Read,
            Self::CompareAndSwap => CompletionOpcode::CompareAndSwap,
            Self::FetchAndAdd => CompletionOpcode::FetchAndAdd,
            Self::LocalInvalidate => CompletionOpcode::LocalInvalidate,
            Self::BindWindow => CompletionOpcode::BindWindow,
            Self::AtomicWrite => CompletionOpcode::AtomicWrite,
            Self::FastRegister => CompletionOpcode::FastRegister,
        }
    }
}

/// A request's options, with libibverbs' values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct SendFlags(u8);

bitflags::bitflags! {
    impl SendFlags: u8 {
        const FENCE = 1;
        const SIGNALLED = 1 << 1;
        const SOLICITED = 1 << 2;
        /// The payload follows the header. The ring sets this from the [`Payload`].
        const INLINE = 1 << 3;
    }
}

/// One element of a scatter or gather list; the same layout as `ibv_sge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Piece {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// One buffer of a region that is a list of buffers. The list lies in a segment of the region's
/// owner, who keeps it there while the region is valid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ListEntry {
    /// The buffer's address in its owner's process.
    pub address: u64,
    /// The lengths of this buffer and of all before it, added up.
    pub end: u64,
}

/// What follows a request's header.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    Pieces(&'a [Piece]),
    Inline(&'a [u8]),
}

/// The fixed part of a send work request. Build it with [`SendHeader::new`] and the methods that
/// the opcode needs: they know which operation borrows which field.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SendHeader {
    pub id: u64,
    pub opcode: u8,
    pub flags: SendFlags,
    /// The number of pieces, or of inline bytes. The ring sets this from the [`Payload`].
    pub count: u16,
    /// Immediate data (in host byte order), the key to invalidate, or a new key.
    pub immediate: u32,
    pub remote_address: u64,
    pub remote_key: u32,
    /// A datagram's destination queue pair, or an XRC message's shared receive queue.
    pub destination: Qpn,
    pub compare_or_add: u64,
    pub swap: u64,
    pub queue_key: QKey,
    /// The number of a datagram's address handle, or of a reliable datagram's end-to-end context.
    pub handle: u32,
    pub reserved: u64,
}

impl SendHeader {
    pub const BYTES: usize = size_of::<Self>();

    #[inline]
    pub fn new(id: u64, opcode: SendOpcode, flags: SendFlags) -> Self {
        Self { id, opcode: opcode as u8, flags, ..Self::default() }
    }

    /// The target of a write, a read or an atomic.
    #[inline]
    pub fn remote(self, remote_address: u64, remote_key: u32) -> Self {
        Self { remote_address, remote_key, ..self }
    }

    #[inline]
    pub fn immediate(self, immediate: u32) -> Self {
        Self { immediate, ..self }
    }

    /// The key that a local invalidation or a send with invalidation names.
    #[inline]
    pub fn invalidate(self, key: u32) -> Self {
        self.immediate(key)
    }

    #[inline]
    pub fn operands(self, compare_or_add: u64, swap: u64) -> Self {
        Self { compare_or_add, swap, ..self }
    }

    /// A datagram's destination. `handle` numbers an address handle, or an end-to-end context.
    #[inline]
    pub fn datagram(self, handle: u32, destination: Qpn, queue_key: QKey) -> Self {
        Self { handle, destination, queue_key, ..self }
    }

    /// A datagram from a special queue pair, which serves every port and has no address handles.
    /// `port` is the subnet's number of the port that sends.
    pub fn special(
        self,
        port: u32,
        pkey_index: u16,
        route: &Route,
        destination: Qpn,
        queue_key: QKey,
    ) -> Self {
        let [compare_or_add, swap] = zerocopy::transmute!(route.destination_gid);
        let rest =
            [route.service_level, route.source_path_bits, route.global, route.source_gid_index];
        let reserved = u64::from(route.destination_lid.0) << 48 | u64::from(pkey_index) << 32;
        let addressed = Self { reserved, remote_key: u32::from_ne_bytes(rest), ..self };
        addressed.operands(compare_or_add, swap).datagram(port, destination, queue_key)
    }

    /// The P_Key index and the route that [`special`](Self::special) was given.
    pub fn special_route(&self) -> (u16, Route) {
        let [service_level, source_path_bits, global, source_gid_index] =
            self.remote_key.to_ne_bytes();
        let route = Route {
            destination_gid: zerocopy::transmute!([self.compare_or_add, self.swap]),
            destination_lid: Lid((self.reserved >> 48) as u16),
            service_level,
            source_path_bits,
            global,
            source_gid_index,
            hop_limit: u8::MAX,
            ..Route::default()
        };
        ((self.reserved >> 32) as u16, route)
    }

    /// The shared receive queue that an XRC message is for.
    #[inline]
    pub fn shared_queue(self, number: u32) -> Self {
        Self { destination: Qpn(number), ..self }
    }

    /// Opens `length` bytes at `address` of the region with local key `region` through the window
    /// that now has the key `window`. A length of zero unbinds a window of type 1.
    pub fn bind(
        self,
        window: u32,
        new_key: u32,
        region: u32,
        address: u64,
        length: u64,
        access: Access,
    ) -> Self {
        Self {
            handle: region,
            ..self.describe(new_key, address, length, access).remote(address, window)
        }
    }

    /// Makes a reserved key valid over `entries` [`ListEntry`]s at `list`. The key's low byte is
    /// the caller's to choose.
    pub fn fast_register(
        self,
        key: u32,
        iova: u64,
        length: u64,
        access: Access,
        list: Placement,
        entries: u32,
    ) -> Self {
        let described = self.describe(key, iova, length, access);
        Self { handle: list.segment, reserved: list.offset, remote_key: entries, ..described }
    }

    fn describe(self, new_key: u32, remote_address: u64, length: u64, access: Access) -> Self {
        Self { remote_address, ..self.immediate(new_key).operands(length, access.bits().into()) }
    }

    /// The length and the rights that a bind or a fast registration asks for.
    pub fn described(&self) -> (u64, Access) {
        (self.compare_or_add, Access::from_bits_truncate(self.swap as u32))
    }

    /// A fast registration's list, and the number of its entries.
    pub fn list(&self) -> (Placement, u32) {
        (Placement::new(self.handle, self.reserved), self.remote_key)
    }
}
