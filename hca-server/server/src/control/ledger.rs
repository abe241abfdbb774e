//! The stored rows that only the control plane uses.

use softib_hca_protocol::queues::{Access, SLOTS};
use softib_hca_protocol::{ObjectKind, Ticket};
use softib_ipc::broker::DepositKey;
use softib_ipc::capability::{Capabilities, Handle, Kind};
use softib_ipc::channel::{Badge, ClientId, DeferredReply, MAX_CLIENTS};
use softib_ipc::field;
use softib_ipc::store::{Array, Key, Layout, Links, List, ListHead, Table, Value};
use softib_subnet::{PortStatus, Subnet};
use softib_wire::Guid;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::state::{Attachment, Context};

const OBJECTS: u32 = 1 << 23;
const HOLDERS: u32 = 1 << 21;
/// Linux allows a process some 65,000 mappings.
const SEGMENTS: u32 = 1 << 15;
const SMALL_TABLE: u32 = 1 << 16;

/// A count for each [`ObjectKind`].
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Counts([u32; 16]);

impl Counts {
    /// A reserved number counts as the queue pair that it was.
    pub fn of(&mut self, kind: ObjectKind) -> &mut u32 {
        let kind = if kind == ObjectKind::ReservedNumber { ObjectKind::QueuePair } else { kind };
        &mut self.0[kind as usize]
    }

    pub fn nonzero(self) -> impl Iterator<Item = (ObjectKind, u32)> {
        let counts = (0..).zip(self.0).filter(|&(_, count)| count != 0);
        counts.filter_map(|(kind, count)| Some((ObjectKind::try_from(kind).ok()?, count)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Phase(u8);

impl Phase {
    /// It has not opened an adapter.
    pub const NEW: Self = Self(0);
    pub const OPEN: Self = Self(1);
    /// Its objects are being freed, or have been.
    pub const CLOSED: Self = Self(2);
}

/// One connection.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Client {
    /// The adapter that it opened, and in which of that adapter's lives.
    pub adapter: Guid,
    pub life: u64,
    pub event_tail: u64,
    pub segment_bytes: u64,
    /// The `Close` that is answered once all is freed.
    pub closer: DeferredReply,
    pub context: Key<Context>,
    pub doorbell_segment: Key<Record>,
    /// The objects of which it holds the original handle.
    pub counts: Counts,
    pub host: u32,
    pub process: u32,
    pub node: u32,
    pub phase: Phase,
    pub is_service: u8,
    pub may_open_fabric: u8,
    pub is_subscribed: u8,
}

impl Client {
    pub fn new(badge: &Badge) -> Self {
        Self {
            host: badge.host,
            process: badge.pid,
            is_service: badge.service.is_some().into(),
            may_open_fabric: (badge.service.as_deref() == Some("mad")).into(),
            ..Self::new_zeroed()
        }
    }

    /// Whether it may know about the adapters of `host`.
    pub fn sees(&self, host: u32) -> bool {
        self.is_service != 0 || self.host == host
    }
}

/// What every object has, whatever its kind. Capabilities lead here.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Record {
    /// Its key in the table of its kind, if the kind has one.
    pub row: u64,
    /// Its maker's handle.
    pub handle: u64,
    /// Of an object that has no events; the others' is with each [`Holder`].
    pub user_data: u64,
    pub locked_bytes: u64,
    pub uses: Uses,
    /// Those who get its events.
    pub holders: ListHead,
    /// Its place among its pool's dirty regions.
    pub dirty: Links,
    /// How many original handles it has, and how many objects use it. It goes with the last.
    pub originals: u32,
    pub users: u32,
    pub node: u32,
    pub host: u32,
    pub kind: u8,
    /// A lent queue pair that its holder has destroyed.
    pub is_released: u8,
    reserved: [u8; 6],
}

impl Kind for Record {
    const ID: u32 = 1;
    const NAME: &'static str = "verbs object";
}

impl Record {
    pub fn kind(&self) -> ObjectKind {
        self.kind.try_into().unwrap_or(ObjectKind::ReservedNumber)
    }

    pub fn row<T>(&self) -> Key<T> {
        Key::from_bits(self.row)
    }
}

/// The objects that an object keeps from being destroyed.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Uses {
    pub segment: Key<Record>,
    pub domain: Key<Record>,
    pub others: [Key<Record>; 4],
}

impl Uses {
    pub fn domain(domain: Key<Record>) -> Self {
        Self { domain, ..Self::default() }
    }

    /// Adds an object, unless it is none.
    pub fn and(mut self, other: Key<Record>) -> Self {
        if let Some(free) = self.others.iter_mut().find(|place| place.is_none()) {
            *free = other;
        }
        self
    }

    pub fn iter(self) -> impl Iterator<Item = Key<Record>> {
        [self.segment, self.domain].into_iter().chain(self.others).filter_map(Key::some)
    }
}

/// One handle of an object that has events.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Holder {
    pub user_data: u64,
    /// The ticket that it has been given for a queue pair, or zeros.
    pub ticket: Ticket,
    pub handle: Handle<Record>,
    pub client: ClientId,
    pub links: Links,
    pub is_borrower: u32,
    pub holds_notifications: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment {
    pub bytes: u64,
    pub context: Key<Context>,
    pub record: Key<Record>,
    pub client: ClientId,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct XrcDomain {
    /// The device and the inode of its file, or zeros.
    pub file: [u64; 2],
    pub record: Key<Record>,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RegionPool {
    pub dirty: ListHead,
    pub dirty_count: u32,
    pub dirty_watermark: u32,
    pub regions: u32,
    pub max_buffers: u32,
    pub access: Access,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SchedulingGroup {
    pub first_vector: u32,
    pub vectors: u32,
    /// The place in the run of the next queue's vector.
    pub next: u32,
}

/// What the control plane adds to a completion queue's row.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct CompletionQueueNote {
    pub record: Key<Record>,
    pub vector: u32,
    /// How many completions its queue pairs can make without a poll.
    pub demand: u32,
}

/// What the control plane adds to a queue pair's row.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct QueuePairNote {
    pub record: Key<Record>,
    pub attachments: ListHead,
    /// The life of its adapter in which it was made.
    pub life: u64,
}

/// An adapter as its users were last told of it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Adapter {
    /// Zero unless it is plugged in.
    pub guid: Guid,
    /// Goes up with each fatal error or removal, which ends all that was made before.
    pub life: u64,
    pub counts: Counts,
    pub contexts: u32,
    pub index: u32,
    pub pooled_regions: u32,
    pub attachments: u32,
}

#[derive(Clone)]
pub struct Ledger {
    pub has_served: Value<u32>,
    pub capabilities: Capabilities,
    pub records: Table<Record>,
    pub holders: Table<Holder>,
    /// By the client's index.
    pub clients: Array<Client>,
    /// By node, by port and by host.
    pub adapters: Array<Adapter>,
    pub ports: Array<PortStatus>,
    pub locked_bytes: Array<u64>,

    pub segments: Table<Segment>,
    /// A channel is only its pipe, so the row is empty.
    pub channels: Table<u32>,
    pub xrc_domains: Table<XrcDomain>,
    pub region_pools: Table<RegionPool>,
    pub scheduling_groups: Table<SchedulingGroup>,
    /// By the indices of the engines' tables.
    pub completion_queues: Array<CompletionQueueNote>,
    pub shared_queues: Array<Key<Record>>,
    pub queue_pairs: Array<QueuePairNote>,
    /// Where the search for a free queue-pair number starts.
    pub next_number: Value<u32>,
}

impl Ledger {
    pub fn new(layout: &mut Layout, subnet: &Subnet) -> Self {
        let slots = SLOTS as u32;
        Self {
            has_served: layout.value(),
            capabilities: Capabilities::new(layout, OBJECTS, OBJECTS),
            records: layout.table(OBJECTS),
            holders: layout.table(HOLDERS),
            clients: layout.array(MAX_CLIENTS),
            adapters: layout.array(subnet.node_capacity() as u32),
            ports: layout.array(subnet.port_capacity() as u32),
            locked_bytes: layout.array(subnet.hosts().len() as u32),
            segments: layout.table(SEGMENTS),
            channels: layout.table(SMALL_TABLE),
            xrc_domains: layout.table(SMALL_TABLE),
            region_pools: layout.table(SMALL_TABLE),
            scheduling_groups: layout.table(SMALL_TABLE),
            completion_queues: layout.array(slots),
            shared_queues: layout.array(slots),
            queue_pairs: layout.array(slots),
            next_number: layout.value(),
        }
    }

    /// A record that is known to exist.
    pub fn record(&self, key: Key<Record>) -> Record {
        self.records.rows().get(key.index())
    }

    pub fn holders_of(&self, record: Key<Record>) -> List<'_, Holder> {
        let head = self.records.rows().value(record.index(), field!(Record, holders));
        List::new(head, &self.holders, field!(Holder, links))
    }

    pub fn dirty_regions_of(&self, pool: Key<RegionPool>) -> List<'_, Record> {
        let head = self.region_pools.rows().value(pool.index(), field!(RegionPool, dirty));
        List::new(head, &self.records, field!(Record, dirty))
    }

    pub fn attachments_of<'a>(
        &self,
        slot: u32,
        table: &'a Table<Attachment>,
    ) -> List<'a, Attachment> {
        let head = self.queue_pairs.value(slot, field!(QueuePairNote, attachments));
        List::new(head, table, field!(Attachment, links))
    }

    pub fn event_tail(&self, client: ClientId) -> Value<u64> {
        self.clients.value(client.index(), field!(Client, event_tail))
    }
}

/// The number by which clients and engines know a row. It is never zero.
pub fn number_of<T>(key: Key<T>) -> u32 {
    key.index() + 1
}

/// The descriptors that the supervisor keeps for this server.
#[derive(Clone, Copy, Debug)]
pub enum Deposit {
    Board,
    Events,
    Memory,
    Segment,
    Channel,
    /// Kept open so that no other file gets its inode.
    XrcFile,
}

impl Deposit {
    pub fn key(self, owner: u64) -> DepositKey {
        DepositKey::new(self as u32, owner)
    }
}
