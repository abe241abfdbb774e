//! Queue pairs, and the end-to-end contexts that share their states and attributes.

use softib_wire::{Gid, Guid, Lid, Mtu, Psn, QKey, Qpn};

use super::{
    CompletionQueueHandle, DatagramDomainHandle, EndToEndContextHandle, ProtectionDomainHandle,
    QueuePairHandle, SharedReceiveQueueHandle, XrcDomainHandle,
};
use crate::queues::{Access, Geometry, Placement, Route};

numbered! {
    pub enum QueuePairKind {
        /// QP0, of every port at once.
        SubnetManagement = 0 => "SMI",
        /// QP1, of every port at once.
        GeneralServices = 1 => "GSI",
        ReliableConnected = 2 => "RC",
        UnreliableConnected = 3 => "UC",
        UnreliableDatagram = 4 => "UD",
        XrcSend = 9 => "XRC send",
        XrcReceive = 10 => "XRC receive",
        ReliableDatagram = 16 => "RD",
        /// Not a queue pair, but it goes through the same states.
        EndToEndContext = 17 => "end-to-end context",
    }
}

numbered! {
    pub enum QueuePairState {
        Reset = 0 => "RESET",
        Init = 1 => "INIT",
        ReadyToReceive = 2 => "RTR",
        ReadyToSend = 3 => "RTS",
        SendQueueDrained = 4 => "SQD",
        SendQueueError = 5 => "SQE",
        Failed = 6 => "ERR",
    }
}

numbered! {
    pub enum MigrationState {
        Migrated = 0 => "migrated",
        Rearm = 1 => "rearm",
        Armed = 2 => "armed",
    }
}

flags! {
    /// Which attributes a modification sets: `ibv_qp_attr_mask`, under its own names.
    pub struct AttributeMask: u32 {
        const STATE = 1;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const CAP = 1 << 19;
        const DEST_QPN = 1 << 20;
        const RATE_LIMIT = 1 << 25;
    }
}

flags! {
    /// The low bits are `ibv_qp_create_flags`.
    pub struct QueuePairFlags: u32 {
        /// Its own multicast datagrams do not come back to it.
        const BLOCK_MULTICAST_LOOPBACK = 1 << 1;
        /// Every send makes a completion.
        const SIGNAL_ALL = 1 << 31;
    }
}

messages! {
    /// How much a queue pair's queues hold; the sizes of its rings follow from this.
    #[derive(Copy, Default)]
    pub struct Capacity {
        pub sends: u32,
        pub receives: u32,
        pub send_pieces: u32,
        pub receive_pieces: u32,
        pub inline_bytes: u32,
    }

    /// A ring of work requests, and where they complete.
    #[derive(Copy)]
    pub struct WorkQueue {
        pub ring: Placement,
        pub completion_queue: CompletionQueueHandle,
    }

    /// Where a queue pair's receives come from.
    #[derive(Copy)]
    pub enum Receives {
        /// An XRC send queue pair has none.
        None,
        Own(WorkQueue),
        Shared { queue: SharedReceiveQueueHandle, completion_queue: CompletionQueueHandle },
        /// From the XRC domain's shared receive queue that each request names.
        Xrc(XrcDomainHandle),
    }

    #[derive(Copy)]
    pub struct CreateQueuePair {
        pub kind: QueuePairKind,
        /// Absent only for an XRC receive queue pair, as is `sends`.
        pub domain: Option<ProtectionDomainHandle>,
        pub sends: Option<WorkQueue>,
        pub receives: Receives,
        /// Present only for a reliable-datagram queue pair.
        pub datagram_domain: Option<DatagramDomainHandle>,
        pub capacity: Capacity,
        pub flags: QueuePairFlags,
        /// Comes back in its events.
        pub user_data: u64,
    }

    #[derive(Copy)]
    pub struct CreatedQueuePair {
        pub handle: QueuePairHandle,
        pub number: Qpn,
        /// The number of its doorbell.
        pub slot: u32,
    }

    /// Makes a power of two of queue pairs, with consecutive numbers that start at a multiple of
    /// their count.
    pub struct CreateQueuePairRange {
        pub queue_pairs: Vec<CreateQueuePair>,
    }

    /// Takes hold of an XRC receive queue pair that exists in the domain.
    #[derive(Copy)]
    pub struct OpenQueuePair {
        pub domain: XrcDomainHandle,
        pub number: Qpn,
        pub user_data: u64,
    }

    /// Destroys a queue pair, but keeps its number from reuse until the new handle is destroyed.
    #[derive(Copy)]
    pub struct RetireQueuePair {
        pub queue_pair: QueuePairHandle,
    }

    /// `ibv_qp_attr`. In a modification, only the fields that the mask names count.
    #[derive(Copy)]
    pub struct QueuePairAttributes {
        pub state: QueuePairState,
        /// The state that the caller takes the queue pair to be in.
        pub current_state: QueuePairState,
        pub notify_when_drained: bool,
        pub access: Access,
        pub pkey_index: u16,
        pub port: u8,
        pub qkey: QKey,
        pub route: Route,
        pub path_mtu: Mtu,
        pub timeout: u8,
        pub retry_count: u8,
        pub rnr_retry: u8,
        pub receive_psn: Psn,
        pub initiator_depth: u8,
        pub alternate: AlternatePath,
        pub min_rnr_timer: u8,
        pub send_psn: Psn,
        pub responder_depth: u8,
        pub migration: MigrationState,
        /// The peer's queue-pair number, or its end-to-end context's.
        pub destination: Qpn,
    }

    #[derive(Copy, Default)]
    pub struct AlternatePath {
        pub route: Route,
        pub pkey_index: u16,
        pub port: u8,
        pub timeout: u8,
    }

    #[derive(Copy)]
    pub struct ModifyQueuePair {
        pub queue_pair: QueuePairHandle,
        pub mask: AttributeMask,
        pub attributes: QueuePairAttributes,
    }

    #[derive(Copy)]
    pub struct QueryQueuePair {
        pub queue_pair: QueuePairHandle,
    }

    #[derive(Copy)]
    pub struct QueuePairStatus {
        pub number: Qpn,
        pub kind: QueuePairKind,
        pub capacity: Capacity,
        pub flags: QueuePairFlags,
        pub attributes: QueuePairAttributes,
        /// In SQD: whether sends that had begun are still under way.
        pub draining: bool,
        /// Work requests that are posted and not yet complete.
        pub sends: u32,
        pub receives: u32,
    }

    #[derive(Copy)]
    pub struct AttachMulticast {
        pub queue_pair: QueuePairHandle,
        pub group: Gid,
        pub lid: Lid,
    }

    #[derive(Copy)]
    pub struct DetachMulticast {
        pub queue_pair: QueuePairHandle,
        pub group: Gid,
        pub lid: Lid,
    }

    #[derive(Copy)]
    pub struct CreateEndToEndContext {
        pub domain: DatagramDomainHandle,
        /// Comes back in its events.
        pub user_data: u64,
    }

    #[derive(Copy)]
    pub struct CreatedEndToEndContext {
        pub handle: EndToEndContextHandle,
        pub number: Qpn,
    }

    /// As for a reliable connection, but that access rights belong to the queue pairs.
    #[derive(Copy)]
    pub struct ModifyEndToEndContext {
        pub context: EndToEndContextHandle,
        pub mask: AttributeMask,
        pub attributes: QueuePairAttributes,
    }

    #[derive(Copy)]
    pub struct QueryEndToEndContext {
        pub context: EndToEndContextHandle,
    }

    /// Forces queue pairs into the error state, a page at a time. Only the supervisor can.
    #[derive(Copy)]
    pub struct FailQueuePairs {
        pub host: Option<u32>,
        pub number: Option<Qpn>,
        pub from: u32,
    }

    /// Lists the queue pairs of the whole fabric, a page at a time. It grants nothing.
    #[derive(Copy, Default)]
    pub struct ListQueuePairs {
        pub from: u32,
    }

    #[derive(Copy)]
    pub struct QueuePairSummary {
        pub host: u32,
        pub adapter: Guid,
        pub process: u32,
        pub number: Qpn,
        pub kind: QueuePairKind,
        pub state: QueuePairState,
        pub port: u8,
        /// The way to its peer, and the peer's number, once it is connected.
        pub peer: Option<(Route, Qpn)>,
        /// Work requests that are posted and not yet complete.
        pub sends: u32,
        pub receives: u32,
        pub lent: bool,
    }
}

impl Capacity {
    pub fn send_geometry(&self) -> Geometry {
        Geometry::send(self.sends, self.send_pieces, self.inline_bytes)
    }

    pub fn receive_geometry(&self) -> Geometry {
        Geometry::receive(self.receives, self.receive_pieces)
    }
}

impl Default for QueuePairAttributes {
    fn default() -> Self {
        Self {
            state: QueuePairState::Reset,
            current_state: QueuePairState::Reset,
            notify_when_drained: false,
            access: Access::empty(),
            pkey_index: 0,
            port: 0,
            qkey: QKey(0),
            route: Route::default(),
            path_mtu: Mtu::Bytes256,
            timeout: 0,
            retry_count: 0,
            rnr_retry: 0,
            receive_psn: Psn(0),
            initiator_depth: 0,
            alternate: AlternatePath::default(),
            min_rnr_timer: 0,
            send_psn: Psn(0),
            responder_depth: 0,
            migration: MigrationState::Migrated,
            destination: Qpn(0),
        }
    }
}
