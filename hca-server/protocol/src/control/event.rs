//! Asynchronous events.

use softib_wire::Guid;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Object, ObjectKind};

numbered! {
    /// Those below 64 are `ibv_event_type`. An end-to-end context has a queue pair's events.
    #[non_exhaustive]
    pub enum EventKind {
        CompletionQueueError = 0 => "completion queue error",
        QueuePairFatal = 1 => "queue pair fatal error",
        InvalidRequest = 2 => "invalid request",
        AccessViolation = 3 => "access violation",
        CommunicationEstablished = 4 => "communication established",
        SendQueueDrained = 5 => "send queue drained",
        PathMigrated = 6 => "path migrated",
        PathMigrationFailed = 7 => "path migration failed",
        AdapterFatal = 8 => "adapter fatal error",
        PortActive = 9 => "port active",
        PortError = 10 => "port error",
        LidChanged = 11 => "LID changed",
        PKeyChanged = 12 => "P_Key table changed",
        ManagerChanged = 13 => "subnet manager changed",
        SharedReceiveQueueError = 14 => "shared receive queue error",
        SharedReceiveQueueLimit = 15 => "shared receive queue limit reached",
        LastReceiveReached = 16 => "last receive reached",
        ClientReregister = 17 => "client reregistration",
        GidChanged = 18 => "GID table changed",
        AdapterAdded = 64 => "adapter added",
        AdapterRemoved = 65 => "adapter removed",
        /// To a borrower: the holder has destroyed the queue pair, revoked the loan, or died.
        LenderGone = 66 => "lender gone",
    }
}

impl EventKind {
    /// The value of `ibv_event_type`, if libibverbs has this event.
    pub fn verbs_number(self) -> Option<u32> {
        (self < Self::AdapterAdded).then_some(self as u32)
    }
}

messages! {
    /// Starts the connection's queue of [`Event`]s; the reply carries its descriptors.
    ///
    /// A context gets the events of its adapter, its ports and the objects that it holds. Any
    /// other connection gets those of all the adapters and ports that it can list, with their
    /// arrival and removal, and those of the queue pairs that it has borrowed.
    #[derive(Copy)]
    pub struct Subscribe;
}

/// One entry of an event queue. It can outlive the object that it is about.
#[derive(
    Clone,
    Copy,
    Debug,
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
#[repr(C)]
pub struct Event {
    pub adapter: Guid,
    /// The word that the object's holder gave.
    pub user_data: u64,
    handle: u64,
    kind: u8,
    object_kind: u8,
    /// Zero unless the event is about a port.
    pub port: u8,
    padding: [u8; 5],
}

impl Event {
    const NO_OBJECT: u8 = u8::MAX;

    pub fn of_adapter(kind: EventKind, adapter: Guid) -> Self {
        Self::of_port(kind, adapter, 0)
    }

    pub fn of_port(kind: EventKind, adapter: Guid, port: u8) -> Self {
        let (kind, object_kind) = (kind as u8, Self::NO_OBJECT);
        Self { adapter, user_data: 0, handle: 0, kind, object_kind, port, padding: [0; 5] }
    }

    pub fn of_object(kind: EventKind, adapter: Guid, object: Object, user_data: u64) -> Self {
        let Object { kind: object_kind, handle } = object;
        Self {
            user_data,
            handle,
            object_kind: object_kind as u8,
            ..Self::of_adapter(kind, adapter)
        }
    }

    /// `None` only if something has written over the queue.
    pub fn kind(&self) -> Option<EventKind> {
        EventKind::try_from(self.kind).ok()
    }

    pub fn object(&self) -> Option<Object> {
        let kind = ObjectKind::try_from(self.object_kind).ok()?;
        Some(Object { kind, handle: self.handle })
    }
}
