//! What happens to an identifier.

use softib_hca_protocol::queues::Route;
use softib_wire::cm::{LookupStatus, PortSpace, RejectReason};
use softib_wire::{Guid, PKey, codes};

use crate::{Address, IdHandle, Parameters, Path, Transition, Transport};

codes! {
    /// The numbers are those of `rdma_cm_event_type`.
    pub struct EventKind(u8) {
        ADDRESS_RESOLVED = 0,
        ADDRESS_ERROR = 1,
        ROUTE_RESOLVED = 2,
        ROUTE_ERROR = 3,
        /// For a listener. The event's `id` is a new identifier, which the client now holds.
        CONNECT_REQUEST = 4,
        /// The peer has accepted: make the queue pair ready, then [`Confirm`](crate::Confirm).
        /// With a lent queue pair the server does that, and reports `ESTABLISHED` instead.
        CONNECT_RESPONSE = 5,
        /// The lent queue pair could not be made ready.
        CONNECT_ERROR = 6,
        UNREACHABLE = 7,
        REJECTED = 8,
        ESTABLISHED = 9,
        DISCONNECTED = 10,
        /// The adapter is gone; the identifier can only be destroyed.
        ADAPTER_REMOVED = 11,
        MULTICAST_JOINED = 12,
        MULTICAST_ERROR = 13,
        /// The identifier's port no longer has the LID or the GID that it had.
        ADDRESS_CHANGED = 14,
        TIME_WAIT_OVER = 15,
    }
}

messages! {
    pub struct Event {
        pub kind: EventKind,
        pub id: IdHandle,
        /// The identifier's; for a request the listener's, and for multicast the membership's.
        pub user_data: u64,
        /// As in `rdma_cm_event`: zero, a negative errno, a [`RejectReason`] or a [`LookupStatus`].
        pub status: i32,
        /// The peer's, or a multicast group's.
        pub parameters: Parameters,
        /// The way to a datagram service or a multicast group.
        pub route: Route,
        /// The whole field, padded with zeros: the sender's length is not on the wire.
        pub private_data: Vec<u8>,
        /// Of `id`, when the event was taken.
        pub details: Details,
        /// What [`PlanTransition`](crate::PlanTransition) would answer now, for the states that
        /// usually follow this event. It saves a third of a connection's calls.
        pub transitions: Vec<Transition>,
    }

    /// Where an identifier stands.
    #[derive(Copy)]
    pub struct Details {
        pub space: PortSpace,
        pub transport: Transport,
        pub local: Address,
        pub remote: Address,
        /// The adapter and its port, once the identifier is tied to one.
        pub port: Option<(Guid, u8)>,
        pub pkey: PKey,
        /// Its GIDs are known once the address is resolved.
        pub path: Path,
        /// Whether the rest of `path` is known too.
        pub routed: bool,
        pub alternate_path: Option<Path>,
    }
}

impl Event {
    pub fn reject_reason(&self) -> Option<RejectReason> {
        (self.kind == EventKind::REJECTED).then_some(RejectReason(self.status as u16))
    }

    /// Why a datagram service turned the request down.
    pub fn lookup_status(&self) -> Option<LookupStatus> {
        (self.kind == EventKind::UNREACHABLE && self.status > 0)
            .then_some(LookupStatus(self.status as u8))
    }
}
