//! All that outlives the process.

use softib_cm_protocol::{Address, EventKind, Path, PortSpace, Process, Transport};
use softib_connection::Connection;
use softib_hca_protocol::QueuePairHandle;
use softib_hca_protocol::queues::Route;
use softib_ipc::Trace;
use softib_ipc::channel::{ClientId, DeferredReply, MAX_CLIENTS};
use softib_ipc::field;
use softib_ipc::store::{Array, Field, Key, Layout, Links, List, ListHead, Table, Value};
use softib_subnet::{NodeId, PortId};
use softib_wire::mad::Mad;
use softib_wire::{Gid, Guid, Lid, PKey, QKey, Qpn, codes};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const CHANNELS: u32 = 1 << 16;
const IDS: u32 = 1 << 20;
const MEMBERSHIPS: u32 = 1 << 18;

pub type ChannelKey = Key<Channel>;
pub type IdKey = Key<IdRow>;
pub type ConnectionKey = Key<ConnectionRow>;
pub type MembershipKey = Key<Membership>;
pub type GroupKey = Key<GroupRow>;

macro_rules! rows {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        $item
    )*};
}

codes! {
    pub struct Phase(u8) {
        IDLE = 0,
        BOUND = 1,
        LISTENING = 2,
        ADDRESS_RESOLVED = 3,
        RESOLVING_ROUTE = 4,
        ROUTE_RESOLVED = 5,
        /// It has, or had, a connection.
        CONNECTING = 6,
        ADAPTER_REMOVED = 7,
    }

    /// Whether the subnet administrator counts a port as a member of a group.
    pub struct Standing(u8) {
        OUTSIDE = 0,
        UNSURE = 1,
        INSIDE = 2,
    }
}

rows! {
    pub struct Channel {
        /// Who waits for it to be gone, once it is closing.
        pub closer: DeferredReply,
        /// None once it is closing.
        pub owner: ClientId,
        pub process: Process,
        pub siblings: Links,
        pub ids: ListHead,
        pub events: ListHead,
    }

    /// What lists and counts change is kept apart from what is copied, changed and written back.
    pub struct IdRow {
        pub id: Id,
        pub siblings: Links,
        pub events: ListHead,
        pub memberships: ListHead,
        pub events_waiting: u32,
        pub events_taken: u32,
    }

    pub struct Id {
        pub local: Address,
        pub remote: Address,
        pub user_data: u64,
        /// Zero until it is tied to a port.
        pub adapter: Guid,
        /// The queue pair, with the flag `LENT`.
        pub loan: QueuePairHandle,
        /// None for a request that the client has not taken yet.
        pub channel: ChannelKey,
        pub connection: ConnectionKey,
        pub process: Process,
        pub path: Path,
        pub alternate_path: Path,
        pub port: PortId,
        pub lent_number: Qpn,
        pub backlog: u32,
        pub route_timeout_milliseconds: u32,
        pub qkey: QKey,
        pub space: PortSpace,
        /// An InfiniBand address in the IB port space can name a port of another space.
        pub bound_space: PortSpace,
        pub pkey: PKey,
        /// What the port had when the client last heard.
        pub lid: Lid,
        pub flags: Flags,
        pub phase: Phase,
        pub transport: u8,
        pub type_of_service: u8,
        pub ack_timeout: u8,
        pub padding: [u8; 6],
    }

    #[derive(PartialEq)]
    pub struct Flags(u16);

    /// It stays after its identifier is gone, for as long as the peer may need an answer.
    pub struct ConnectionRow {
        pub connection: Connection,
        pub id: IdKey,
        pub process: Process,
        pub node: NodeId,
        pub port: PortId,
    }

    pub struct WaitingEvent {
        /// The identifier whose event this is; for a request, the listener.
        pub id: IdKey,
        /// The new identifier of a request.
        pub request: IdKey,
        pub membership: MembershipKey,
        pub on_channel: Links,
        pub on_id: Links,
        pub status: i32,
        pub trace: Trace,
        pub kind: EventKind,
        pub padding: [u8; 7],
        /// The packet that caused it; all zero if none did.
        pub packet: Mad,
    }

    pub struct Membership {
        pub user_data: u64,
        pub id: IdKey,
        /// None once joining has failed.
        pub group: GroupKey,
        pub on_id: Links,
        pub in_group: Links,
        /// As the client is told.
        pub route: Route,
        pub qkey: QKey,
        pub events_taken: u32,
        /// Nonzero once `route` and `qkey` are known.
        pub joined: u64,
    }

    pub struct GroupRow {
        pub group: Group,
        pub members: ListHead,
    }

    /// One port's part in a multicast group, which the identifiers on that port share.
    pub struct Group {
        /// Zero until the administrator has chosen it, if the client left that to it.
        pub gid: Gid,
        pub route: Route,
        pub port: PortId,
        /// The first to join, against whose quota the questions about it count.
        pub founder: Process,
        pub qkey: QKey,
        pub pkey: PKey,
        pub join_state: u8,
        pub standing: Standing,
    }
}

bitflags::bitflags! {
    impl Flags: u16 {
        /// The client has given its user data, without which events mean nothing to it.
        const ADOPTED = 1;
        const HOLDS_PORT = 1 << 1;
        const REUSE_ADDRESS = 1 << 2;
        const OWN_FAMILY_ONLY = 1 << 3;
        const FAMILY_CHOSEN = 1 << 4;
        const ACK_TIMEOUT = 1 << 5;
        const ROUTED = 1 << 6;
        const ALTERNATE_PATH = 1 << 7;
        const LENT = 1 << 8;
        const SHARES_RECEIVES = 1 << 9;
        const NOTIFICATIONS_HELD = 1 << 10;
        const FLUSHED = 1 << 11;
        /// The client has been told that its port lost the local GID.
        const GID_LOST = 1 << 12;
    }
}

impl Id {
    pub fn transport(&self) -> Transport {
        self.transport.into()
    }

    pub fn has(&self, flag: Flags) -> bool {
        self.flags.contains(flag)
    }

    pub fn is_tied(&self) -> bool {
        self.adapter != Guid(0)
    }
}

pub struct Tables {
    pub channels: Table<Channel>,
    pub ids: Table<IdRow>,
    pub connections: Table<ConnectionRow>,
    pub events: Table<WaitingEvent>,
    pub memberships: Table<Membership>,
    pub groups: Table<GroupRow>,
    /// By the client's index.
    channels_of_clients: Array<ListHead>,
    closing_channels: Value<ListHead>,
    pub last_communication_id: Value<u32>,
}

impl Tables {
    pub fn new(layout: &mut Layout) -> Self {
        Self {
            channels: layout.table(CHANNELS),
            ids: layout.table(IDS),
            connections: layout.table(IDS),
            events: layout.table(2 * IDS),
            memberships: layout.table(MEMBERSHIPS),
            groups: layout.table(MEMBERSHIPS),
            channels_of_clients: layout.array(MAX_CLIENTS),
            closing_channels: layout.value(),
            last_communication_id: layout.value(),
        }
    }

    pub fn id(&self, key: IdKey) -> Option<Id> {
        self.ids.get_field(key, field!(IdRow, id))
    }

    pub fn channels_of(&self, client: ClientId) -> List<'_, Channel> {
        let head = self.channels_of_clients.value(client.index(), Field::WHOLE);
        List::new(head, &self.channels, field!(Channel, siblings))
    }

    pub fn closing_channels(&self) -> List<'_, Channel> {
        List::new(self.closing_channels.clone(), &self.channels, field!(Channel, siblings))
    }

    pub fn ids_on(&self, channel: ChannelKey) -> List<'_, IdRow> {
        let head = self.channels.rows().value(channel.index(), field!(Channel, ids));
        List::new(head, &self.ids, field!(IdRow, siblings))
    }

    pub fn events_on(&self, channel: ChannelKey) -> List<'_, WaitingEvent> {
        let head = self.channels.rows().value(channel.index(), field!(Channel, events));
        List::new(head, &self.events, field!(WaitingEvent, on_channel))
    }

    pub fn events_of(&self, id: IdKey) -> List<'_, WaitingEvent> {
        let head = self.ids.rows().value(id.index(), field!(IdRow, events));
        List::new(head, &self.events, field!(WaitingEvent, on_id))
    }

    pub fn memberships_of(&self, id: IdKey) -> List<'_, Membership> {
        let head = self.ids.rows().value(id.index(), field!(IdRow, memberships));
        List::new(head, &self.memberships, field!(Membership, on_id))
    }

    pub fn members_of(&self, group: GroupKey) -> List<'_, Membership> {
        let head = self.groups.rows().value(group.index(), field!(GroupRow, members));
        List::new(head, &self.memberships, field!(Membership, in_group))
    }
}
