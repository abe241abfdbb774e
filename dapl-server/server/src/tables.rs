//! The stored rows.

use softib_cm_protocol::{IdHandle, Process};
use softib_dapl_protocol::{
    Address, EndpointAttributes, EndpointState, Kind, ObjectId, REQUEST_DATA_BYTES, Streams,
    Watermarks,
};
use softib_hca_protocol::QueuePairHandle;
use softib_ipc::channel::{ClientId, MAX_CLIENTS};
use softib_ipc::field;
use softib_ipc::store::{Array, Key, Layout, Links, List, ListHead, Table, Value};
use softib_wire::Gid;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::attributes::Limits;

/// The most objects of all adapters together, and of one.
const OBJECTS: u32 = 1 << 23;
pub const OBJECTS_PER_ADAPTER: u32 = 1 << 21;
/// The most endpoints, connection requests or service points of all adapters together.
const DETAILS: u32 = 1 << 20;

pub type ObjectKey = Key<Object>;

macro_rules! rows {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        $item
    )*};
}

rows! {
    /// One client. All zero until it opens its adapter.
    pub struct Adapter {
        pub notice_tail: u64,
        pub objects: ListHead,
        pub object_count: u32,
        /// From its opening until the client leaves, so that a waiter sees no end of the queue.
        pub has_notices: u16,
        pub is_open: u16,
        pub process: Process,
        pub asynchronous: ObjectKey,
        pub limits: Limits,
    }

    /// What objects of every kind have.
    pub struct Object {
        pub owner: ClientId,
        pub links: Links,
        /// The objects that cannot be freed before this one. An endpoint's are in the order of
        /// `EndpointParts::with_roles`.
        pub uses: [ObjectKey; 5],
        /// Its row in the table of its kind, if there is one.
        pub details: u64,
        pub users: u32,
        /// Only a dispatcher has any.
        pub streams: Streams,
        pub kind: Kind,
        pub padding: [u8; 7],
    }

    pub struct Endpoint {
        pub attributes: EndpointAttributes,
        pub state: EndpointState,
        /// Those that are armed.
        pub watermarks: Watermarks,
        pub connection: Connection,
        pub local: Address,
        pub remote: Address,
    }

    /// All zero while an endpoint has no connection and seeks none.
    pub struct Connection {
        pub identifier: IdHandle,
        pub loan: QueuePairHandle,
        pub ticket: softib_hca_protocol::Ticket,
        /// When the attempt times out, or when to look again whether the requests have drained.
        pub deadline: u64,
        /// The other end, if that is one of this server's and has not asked to disconnect.
        pub partner: ObjectKey,
        /// Of the active end, once its route is known.
        pub origin: Origin,
        /// Waits here for the route.
        pub private_data: [u8; REQUEST_DATA_BYTES],
    }

    /// Tells a connection request from every other one in the fabric.
    #[derive(PartialEq, Eq, Hash)]
    pub struct Origin {
        pub gid: Gid,
        pub port: u64,
    }

    pub struct ServicePoint {
        /// Zero once a reserved service point has had its request.
        pub identifier: IdHandle,
        pub qualifier: u64,
        pub reserved: ObjectKey,
        pub makes_endpoints: u32,
        pub unanswered: u32,
    }

    pub struct Request {
        pub identifier: IdHandle,
        pub service_point: ObjectKey,
        pub endpoint: ObjectKey,
        pub qualifier: u64,
        pub remote: Address,
        pub origin: Origin,
        pub private_data: [u8; REQUEST_DATA_BYTES],
        /// The most reads that the peer lets this end serve, and issue.
        pub reads_in: u32,
        pub reads_out: u32,
    }
}

impl Object {
    pub fn zone(&self) -> ObjectKey {
        self.uses[0]
    }

    /// A service point's.
    pub fn arrivals(&self) -> ObjectKey {
        self.uses[0]
    }

    pub fn connections(&self) -> ObjectKey {
        self.uses[1]
    }

    pub fn receives(&self) -> ObjectKey {
        self.uses[2]
    }

    pub fn requests(&self) -> ObjectKey {
        self.uses[3]
    }

    pub fn shared_queue(&self) -> ObjectKey {
        self.uses[4]
    }
}

pub fn id_of(key: ObjectKey) -> ObjectId {
    ObjectId(key.to_bits())
}

pub struct Tables {
    /// By the client's index.
    pub adapters: Array<Adapter>,
    pub objects: Table<Object>,
    pub endpoints: Table<Endpoint>,
    pub service_points: Table<ServicePoint>,
    pub requests: Table<Request>,
}

impl Tables {
    pub fn new(layout: &mut Layout) -> Self {
        Self {
            adapters: layout.array(MAX_CLIENTS),
            objects: layout.table(OBJECTS),
            endpoints: layout.table(DETAILS),
            service_points: layout.table(DETAILS),
            requests: layout.table(DETAILS),
        }
    }

    pub fn adapter(&self, client: ClientId) -> Adapter {
        self.adapters.get(client.index())
    }

    pub fn notice_tail(&self, client: ClientId) -> Value<u64> {
        self.adapters.value(client.index(), field!(Adapter, notice_tail))
    }

    /// Oldest first.
    pub fn objects_of(&self, client: ClientId) -> List<'_, Object> {
        let head = self.adapters.value(client.index(), field!(Adapter, objects));
        List::new(head, &self.objects, field!(Object, links))
    }
}
