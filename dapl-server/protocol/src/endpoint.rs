//! Endpoints: their attributes and their states.

use std::net::Ipv4Addr;

use softib_wire::codes;

use crate::{ObjectId, Role, Subtype};

/// The most private data of a connection request, of its acceptance and of its rejection.
pub const REQUEST_DATA_BYTES: usize = 56;
pub const ACCEPT_DATA_BYTES: usize = 196;
pub const REJECT_DATA_BYTES: usize = 144;

codes! {
    /// `DAT_EP_STATE`.
    pub struct EndpointState(u32) {
        UNCONNECTED = 0,
        /// A reserved service point waits for a request to it.
        RESERVED = 2,
        /// That request has come.
        PASSIVE_PENDING = 4,
        ACTIVE_PENDING = 6,
        /// A public service point has made it for a request.
        TENTATIVE_PENDING = 7,
        CONNECTED = 9,
        DISCONNECT_PENDING = 10,
        DISCONNECTED = 11,
        /// It has accepted, and the peer has yet to confirm.
        COMPLETION_PENDING = 12,
    }
}

impl EndpointState {
    /// What goes with `DAT_INVALID_STATE`.
    pub fn subtype(self) -> Subtype {
        match self {
            Self::RESERVED => Subtype::EP_RESERVED,
            Self::PASSIVE_PENDING => Subtype::EP_PASSIVE_PENDING,
            Self::ACTIVE_PENDING => Subtype::EP_ACTIVE_PENDING,
            Self::TENTATIVE_PENDING => Subtype::EP_TENTATIVE_PENDING,
            Self::CONNECTED => Subtype::EP_CONNECTED,
            Self::DISCONNECT_PENDING => Subtype::EP_DISCONNECT_PENDING,
            Self::DISCONNECTED => Subtype::EP_DISCONNECTED,
            Self::COMPLETION_PENDING => Subtype::EP_COMPLETION_PENDING,
            _ => Subtype::NONE,
        }
    }

    /// Whether requests may be posted. Once disconnected, they complete as flushed.
    pub fn takes_requests(self) -> bool {
        matches!(self, Self::CONNECTED | Self::DISCONNECTED)
    }
}

flags! {
    /// `DAT_COMPLETION_FLAGS`.
    pub struct CompletionFlags {
        /// No event unless the transfer fails.
        const SUPPRESS = 0x1;
        const SOLICITED = 0x2;
        /// An event that need not wake a waiter.
        const UNSIGNALLED = 0x4;
        /// Begins only once earlier reads have completed.
        const FENCE = 0x8;
        const THRESHOLD = 0x10;
        const INVALIDATE_FENCE = 0x20;
    }

    /// `DAT_QOS`. None is best effort, and all get the same service.
    pub struct Quality {
        const HIGH_THROUGHPUT = 0x1;
        const LOW_LATENCY = 0x2;
        const ECONOMY = 0x4;
        const PREMIUM = 0x8;
    }
}

plain! {
    /// The numbers of `DAT_EP_ATTR`, in its order.
    pub struct EndpointAttributes {
        /// Zero, a reliable connection, is the only one.
        pub service_type: u32,
        pub message_bytes: u32,
        pub rdma_bytes: u32,
        pub quality: Quality,
        pub receive_flags: CompletionFlags,
        pub request_flags: CompletionFlags,
        /// Ignored with a shared receive queue, as is `receive_segments`.
        pub receives: u32,
        pub requests: u32,
        pub receive_segments: u32,
        pub request_segments: u32,
        /// Reads and atomics that it serves at once.
        pub reads_in: u32,
        /// Reads and atomics that it issues at once.
        pub reads_out: u32,
        /// Counts only with a shared receive queue. Here zero is none, like [`NO_WATERMARK`].
        pub soft_high_watermark: u32,
        pub read_segments: u32,
        pub write_segments: u32,
    }

    /// Bounds on the receives that an endpoint holds: those that are posted to it, or that it has
    /// taken from its shared queue, and that are not yet complete.
    pub struct Watermarks {
        /// Going above it raises an alarm, once.
        pub soft: u32,
        /// Being above it breaks the connection.
        pub hard: u32,
    }

    /// One end of a connection.
    pub struct Address {
        pub qualifier: u64,
        host: [u8; 4],
        padding: [u8; 4],
    }
}

/// `DAT_WATERMARK_INFINITE`.
pub const NO_WATERMARK: u32 = u32::MAX;

impl Watermarks {
    pub const NONE: Self = Self { soft: NO_WATERMARK, hard: NO_WATERMARK };
}

impl EndpointAttributes {
    /// What an endpoint with both transfer dispatchers gets when it asks for nothing.
    pub const STANDARD: Self = Self {
        service_type: 0,
        message_bytes: 1 << 31,
        rdma_bytes: 1 << 31,
        quality: Quality::empty(),
        receive_flags: CompletionFlags::THRESHOLD,
        request_flags: CompletionFlags::THRESHOLD,
        receives: 16,
        requests: 16,
        receive_segments: 4,
        request_segments: 4,
        reads_in: 4,
        reads_out: 4,
        soft_high_watermark: 0,
        read_segments: 0,
        write_segments: 0,
    };
}

impl Address {
    pub fn new(host: Ipv4Addr, qualifier: u64) -> Self {
        Self { qualifier, host: host.octets(), padding: [0; 4] }
    }

    pub fn host(&self) -> Ipv4Addr {
        self.host.into()
    }
}

messages! {
    /// The objects that an endpoint uses.
    #[derive(Copy, Default)]
    pub struct EndpointParts {
        pub zone: Option<ObjectId>,
        pub connections: Option<ObjectId>,
        pub receives: Option<ObjectId>,
        pub requests: Option<ObjectId>,
        pub shared_queue: Option<ObjectId>,
    }

    #[derive(Copy)]
    pub struct EndpointStatus {
        pub state: EndpointState,
        pub attributes: EndpointAttributes,
        /// The two ends of its present or last connection.
        pub local: Address,
        pub remote: Address,
    }
}

impl EndpointParts {
    /// In the order in which they are checked.
    pub fn with_roles(&self) -> [(Option<ObjectId>, Role); 5] {
        [
            (self.zone, crate::Kind::ZONE.into()),
            (self.connections, Role::Connections),
            (self.receives, Role::Receives),
            (self.requests, Role::Requests),
            (self.shared_queue, crate::Kind::SHARED_QUEUE.into()),
        ]
    }
}
