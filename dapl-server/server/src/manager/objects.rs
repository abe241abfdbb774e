//! What all objects share: an owner, a kind, and a count of the objects that use them.

use softib_dapl_protocol::{
    CreateDispatcher, CreateInZone, CreateNotifier, CreateZone, Free, Kind, ObjectId, Refusal,
    Role, SetNotifier, Streams,
};
use softib_ipc::channel::ClientId;
use softib_ipc::field;
use softib_ipc::memory::Plain;
use softib_ipc::store::{Key, Table};
use zerocopy::FromZeros;

use super::disconnecting::Manner;
use super::{Manager, exhausted};
use crate::Result;
use crate::tables::{Adapter, OBJECTS_PER_ADAPTER, Object, ObjectKey, id_of};

/// A copy of an object, and of its row in the table of its kind.
#[derive(Clone, Copy)]
pub struct Detailed<Row> {
    pub key: ObjectKey,
    pub object: Object,
    pub row: Row,
}

impl Object {
    pub fn new(owner: ClientId, kind: Kind) -> Self {
        Self { owner, kind, ..Self::new_zeroed() }
    }

    pub fn using(self, used: ObjectKey) -> Self {
        Self { uses: only(used), ..self }
    }
}

fn only(used: ObjectKey) -> [ObjectKey; 5] {
    [used, Key::NONE, Key::NONE, Key::NONE, Key::NONE]
}

impl Manager<'_> {
    /// Stale, forged, mistyped and foreign names all get the same refusal.
    pub(super) fn held(
        &self,
        client: ClientId,
        id: ObjectId,
        role: impl Into<Role>,
    ) -> Result<ObjectKey> {
        let (key, role) = (ObjectKey::from_bits(id.0), role.into());
        let fits = self.tables.objects.get(key).is_some_and(|object| {
            object.owner == client
                && object.kind == role.kind()
                && object.streams.contains(role.streams())
        });
        if fits { Ok(key) } else { Err(Refusal::BadHandle(role)) }
    }

    pub(super) fn held_if_given(
        &self,
        client: ClientId,
        id: Option<ObjectId>,
        role: impl Into<Role>,
    ) -> Result<ObjectKey> {
        id.map_or(Ok(Key::NONE), |id| self.held(client, id, role))
    }

    pub(super) fn insert(&self, object: Object) -> Result<ObjectKey> {
        let Object { owner, kind, uses, .. } = object;
        if self.tables.adapter(owner).object_count >= OBJECTS_PER_ADAPTER {
            return Err(exhausted(kind, format!("an adapter holds {OBJECTS_PER_ADAPTER} objects")));
        }
        let key =
            self.tables.objects.insert(self.step, &object).map_err(|full| exhausted(kind, full))?;
        self.tables.objects_of(owner).push_back(self.step, key);
        self.count_objects(owner, 1);
        self.count_users(uses, 1);
        Ok(key)
    }

    pub(super) fn insert_detailed<Row: Plain>(
        &self,
        table: &Table<Row>,
        object: Object,
        row: Row,
    ) -> Result<Detailed<Row>> {
        let details = table.insert(self.step, &row).map_err(|full| exhausted(object.kind, full))?;
        let object = Object { details: details.to_bits(), ..object };
        Ok(Detailed { key: self.insert(object)?, object, row })
    }

    pub(super) fn detailed<Row: Plain>(
        &self,
        table: &Table<Row>,
        key: ObjectKey,
        kinds: &[Kind],
    ) -> Option<Detailed<Row>> {
        let object = self.tables.objects.get(key).filter(|object| kinds.contains(&object.kind))?;
        Some(Detailed { key, object, row: table.get(Key::from_bits(object.details))? })
    }

    /// Writes back the row, and not the object.
    pub(super) fn save<Row: Plain>(&self, table: &Table<Row>, detailed: &Detailed<Row>) {
        table.set(self.step, Key::from_bits(detailed.object.details), &detailed.row);
    }

    pub(super) fn set_uses(&self, key: ObjectKey, uses: [ObjectKey; 5]) {
        let replace = |old: &mut _| std::mem::replace(old, uses);
        if let Some(old) =
            self.tables.objects.update_field(self.step, key, field!(Object, uses), replace)
        {
            self.count_users(uses, 1);
            self.count_users(old, -1);
        }
    }

    pub(super) fn remove_detailed<Row: Plain>(&self, table: &Table<Row>, detailed: &Detailed<Row>) {
        table.remove(self.step, Key::from_bits(detailed.object.details));
        self.remove(detailed.key);
    }

    fn remove(&self, key: ObjectKey) {
        let Some(object) = self.tables.objects.get(key) else { return };
        self.count_users(object.uses, -1);
        self.count_objects(object.owner, -1);
        self.tables.objects_of(object.owner).remove(self.step, key);
        self.tables.objects.remove(self.step, key);
    }

    fn count_users(&self, used: [ObjectKey; 5], change: i32) {
        for key in used {
            let add = |users: &mut u32| *users = users.saturating_add_signed(change);
            self.tables.objects.update_field(self.step, key, field!(Object, users), add);
        }
    }

    fn count_objects(&self, client: ClientId, change: i32) {
        let add = |count: &mut u32| *count = count.saturating_add_signed(change);
        self.tables.adapters.update_field(
            self.step,
            client.index(),
            field!(Adapter, object_count),
            add,
        );
    }

    pub(super) fn free(&mut self, client: ClientId, Free { object, kind }: Free) -> Result<()> {
        let key = self.held(client, object, kind)?;
        let users = self.tables.objects.get_field(key, field!(Object, users)).unwrap_or(0);
        if users != 0 {
            return Err(Refusal::InUse { kind, users });
        }
        self.endpoint(key).map_or(Ok(()), |endpoint| endpoint.check_unclaimed())?;
        self.release(key, Manner::Orderly);
        Ok(())
    }

    /// Frees an object of any kind, whatever uses it.
    pub(super) fn release(&mut self, key: ObjectKey, manner: Manner) {
        if let Some(endpoint) = self.endpoint(key) {
            self.release_endpoint(endpoint, manner);
        } else if let Some(point) = self.service_point(key) {
            self.release_service_point(&point);
        } else if let Some(request) = self.request(key) {
            self.release_request(&request);
        } else {
            self.remove(key);
        }
    }

    pub(super) fn create_zone(&self, client: ClientId, _: CreateZone) -> Result<ObjectId> {
        self.insert(Object::new(client, Kind::ZONE)).map(id_of)
    }

    pub(super) fn create_in_zone(&self, client: ClientId, call: CreateInZone) -> Result<ObjectId> {
        let zone = self.held(client, call.zone, Kind::ZONE)?;
        if ![Kind::LOCAL_REGION, Kind::REMOTE_REGION, Kind::SHARED_QUEUE].contains(&call.kind) {
            return Err(Refusal::argument(1, format!("a zone holds no {}", call.kind.name())));
        }
        self.insert(Object::new(client, call.kind).using(zone)).map(id_of)
    }

    pub(super) fn create_notifier(&self, client: ClientId, _: CreateNotifier) -> Result<ObjectId> {
        self.insert(Object::new(client, Kind::NOTIFIER)).map(id_of)
    }

    pub(super) fn create_dispatcher(
        &self,
        client: ClientId,
        call: CreateDispatcher,
    ) -> Result<ObjectId> {
        let CreateDispatcher { streams, notifier } = call;
        let notifier = self.held_if_given(client, notifier, Kind::NOTIFIER)?;
        if streams.is_empty() || !Streams::all().contains(streams) {
            let (bits, known) = (streams.bits(), Streams::all().bits());
            let problem = format!("`evd_flags` is {bits:#x}; it must be some of {known:#x}");
            return Err(Refusal::argument(4, problem));
        }
        self.insert(Object { streams, ..Object::new(client, Kind::DISPATCHER).using(notifier) })
            .map(id_of)
    }

    pub(super) fn set_notifier(&self, client: ClientId, call: SetNotifier) -> Result<()> {
        let dispatcher = self.held(client, call.dispatcher, Kind::DISPATCHER)?;
        self.set_uses(dispatcher, only(self.held_if_given(client, call.notifier, Kind::NOTIFIER)?));
        Ok(())
    }
}
