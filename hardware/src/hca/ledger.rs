//! Who holds which object, and what depends on what.

use rustc_hash::FxHashMap;
use softib_hca_protocol::queues::Placement;
use softib_hca_protocol::{Event, Object, ObjectKind, Refusal, Ticket};
use softib_ipc::capability::{CapabilityError, Handle, Kind, Rights};
use softib_ipc::channel::{Badge, ClientId};
use softib_ipc::event::EventSender;
use softib_ipc::memory::SharedMemory;
use softib_ipc::store::Key;
use softib_runtime::Explanation;

use super::Turn;
use super::relay::Owner;
use crate::{Id, Ids};

/// What a borrower may do: query, modify and give back.
pub const BORROWER: Rights = Rights(1);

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

impl Kind for Record {
    const ID: u32 = 1;
    const NAME: &'static str = "verbs object";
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

    fn count_uses(&mut self, id: Id, change: i32) {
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

impl Turn<'_> {
    pub fn client(&mut self) -> &mut Client {
        self.ledger
            .clients
            .get_mut(&self.caller)
            .expect("a client is known from before its first call")
    }

    pub fn check_open(&mut self) -> Result<(), Refusal> {
        if self.client().phase == Phase::Open { Ok(()) } else { Err(Refusal::NotOpen) }
    }

    /// An object that the caller holds or has borrowed, and whether it is its own.
    pub fn held(&self, object: impl Into<Object>) -> Result<(Id, bool), Refusal> {
        let Object { kind, handle } = object.into();
        let capabilities = &self.around.stored.capabilities;
        let capability =
            capabilities.check(self.caller, Handle::<Record>::from_bits(handle), BORROWER).ok();
        capability
            .map(|capability| (capability.key::<Record>().index(), capability.is_original))
            .filter(|(id, _)| self.ledger.records.get(id).is_some_and(|it| it.object.kind == kind))
            .ok_or(Refusal::BadHandle { kind, handle })
    }

    pub fn owned(&self, object: impl Into<Object>) -> Result<Id, Refusal> {
        match self.held(object)? {
            (id, true) => Ok(id),
            _ => Err(Refusal::NotPermitted { action: "do that to a borrowed queue pair".into() }),
        }
    }

    /// Records a new object of the caller's, and returns its handle. It is the last thing in a
    /// request that can fail.
    pub fn admit(&mut self, id: Id, kind: ObjectKind, draft: Draft) -> Result<u64, Refusal> {
        self.check_open()?;
        let (around, holder) = (self.around, self.caller);
        let count = self.client().counts.entry(kind).or_default();
        around.quotas.check(kind, *count + 1)?;
        let handle = around.stored.capabilities.create(
            around.step,
            holder,
            Key::<Record>::new(id, 1),
            Rights::ALL,
        );
        let handle: Handle<Record> = handle.map_err(refusal)?;
        *count += 1;
        let (Draft { user_data, uses, rings }, object) =
            (draft, Object { kind, handle: handle.to_bits() });
        self.ledger.records.insert(id, Record { object, holder, user_data, uses, rings, users: 0 });
        self.ledger.count_uses(id, 1);
        Ok(object.handle)
    }

    /// The holder's handle of an object that is known to exist.
    pub fn handle_of(&self, id: Id) -> u64 {
        self.ledger.records[&id].object.handle
    }

    /// Records something about the caller.
    pub fn explain(&mut self, explanation: Explanation) {
        self.around.logbook.record(self.client().owner.explain(explanation));
    }
}

pub fn refusal(error: CapabilityError) -> Refusal {
    match error {
        CapabilityError::Ticket { .. } => Refusal::BadTicket,
        other => Refusal::ServerFull { what: format!("handles ({other})") },
    }
}

/// For a system call that fails when the process has too many descriptors or mappings.
pub fn no_descriptors(cause: impl std::fmt::Display) -> Refusal {
    Refusal::ServerFull { what: format!("descriptors or mappings ({cause})") }
}
