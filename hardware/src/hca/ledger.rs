//! Who holds which object, and what depends on what.

use rustc_hash::FxHashMap;
use softib_hca_protocol::queues::Placement;
use softib_hca_protocol::{Event, Object, ObjectKind, Ticket};
use softib_ipc::channel::{Badge, ClientId};
use softib_ipc::event::EventSender;
use softib_ipc::memory::SharedMemory;

use super::relay::Owner;
use crate::{Id, Ids};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    New,
    Open,
    Closed,
}

/// One connection.
pub struct Client {
    pub owner: Owner,
    pub is_service: bool,
    pub phase: Phase,
    pub counts: FxHashMap<ObjectKind, u32>,
    pub segment_bytes: u64,
    pub events: Option<EventSender<Event>>,
}

/// What every object has, whatever its kind.
pub struct Record {
    pub object: Object,
    pub holder: ClientId,
    pub user_data: u64,
    /// The objects that it keeps from being destroyed, besides the segments of its rings.
    pub uses: Vec<Id>,
    pub rings: Vec<Placement>,
    pub users: u32,
}

#[derive(Default)]
pub struct Ledger {
    pub clients: FxHashMap<ClientId, Client>,
    pub records: FxHashMap<Id, Record>,
    pub segments: FxHashMap<Id, SharedMemory>,
    /// Of the queue pairs whose holders have asked for one.
    pub tickets: FxHashMap<Id, Ticket>,
    ids: Ids,
}

/// A new object's record, before it has a handle.
#[derive(Default)]
pub struct Draft {
    pub user_data: u64,
    pub uses: Vec<Id>,
    pub rings: Vec<Placement>,
}

impl Client {
    pub fn new(badge: &Badge) -> Self {
        Self {
            owner: Owner { host: badge.host, process: badge.pid },
            is_service: badge.service.is_some(),
            phase: Phase::New,
            counts: FxHashMap::default(),
            segment_bytes: 0,
            events: None,
        }
    }
}

impl Draft {
    pub fn using(uses: impl Into<Vec<Id>>) -> Self {
        Self { uses: uses.into(), ..Self::default() }
    }
}

impl Ledger {
    pub fn new_id(&mut self) -> Id {
        self.ids.next(|id| self.records.contains_key(&id))
    }

    /// Changes what an object depends on.
    pub fn revise(&mut self, id: Id, change: impl FnOnce(&mut Record)) {
        self.count_uses(id, -1);
        self.records.get_mut(&id).map(change);
        self.count_uses(id, 1);
    }

    pub fn remove(&mut self, id: Id) -> Option<Record> {
        self.count_uses(id, -1);
        self.tickets.remove(&id);
        let record = self.records.remove(&id)?;
        let holder = self.clients.get_mut(&record.holder)?;
        holder.counts.entry(record.object.kind).and_modify(|count| *count -= 1);
        Some(record)
    }

    pub fn count_user(&mut self, used: Id, change: i32) {
        self.records.entry(used).and_modify(|it| it.users = it.users.wrapping_add_signed(change));
    }

    pub fn count_uses(&mut self, id: Id, change: i32) {
        let Some(record) = self.records.get(&id) else { return };
        let used: Vec<_> = record
            .rings
            .iter()
            .map(|ring| ring.segment)
            .chain(record.uses.iter().copied())
            .collect();
        used.into_iter().for_each(|used| self.count_user(used, change));
    }
}
