//! The life of an object, whatever its kind: who holds it, what it uses, and when it is freed.
//!
//! An object is freed when it has neither an original handle nor a user. A living client is refused
//! if it would leave a user without its object; a dead one's handles go in any order.

mod data;
mod release;

use softib_hca_protocol::{Object, ObjectKind, Refusal};
use softib_ipc::capability::{CapabilityError, Handle, Rights};
use softib_ipc::field;
use softib_ipc::store::Key;
use softib_runtime::Quotas;
use zerocopy::FromZeros;

use super::ledger::{Holder, Record, Uses};
use super::turn::Turn;
use super::verbs::ALL_ADAPTERS;

/// What a borrower may do: query, modify, pass on and give back.
pub const BORROWER: Rights = Rights(1);

/// An object, as found through one of the caller's handles.
#[derive(Clone, Copy)]
pub struct Held {
    pub key: Key<Record>,
    pub record: Record,
    pub handle: Handle<Record>,
    pub is_borrowed: bool,
}

impl Held {
    pub fn row<T>(&self) -> Key<T> {
        self.record.row()
    }
}

impl Turn<'_> {
    /// An object that the caller holds with all rights.
    pub fn owned(&self, object: impl Into<Object>) -> Result<Held, Refusal> {
        let held = self.held(object)?;
        if held.is_borrowed {
            return Err(Refusal::NotPermitted {
                action: "do that to a borrowed queue pair".into(),
            });
        }
        Ok(held)
    }

    /// An object that the caller holds or has borrowed.
    pub fn held(&self, object: impl Into<Object>) -> Result<Held, Refusal> {
        let Object { kind, handle: bits } = object.into();
        let handle = Handle::from_bits(bits);
        let capability = self.ledger.capabilities.check(self.caller, handle, BORROWER).ok();
        capability
            .map(|capability| {
                let (key, is_borrowed) = (capability.key(), !capability.is_original);
                Held { key, record: self.ledger.record(key), handle, is_borrowed }
            })
            .filter(|held| held.record.kind() == kind)
            .filter(|held| held.is_borrowed || held.record.is_released == 0)
            .ok_or(Refusal::BadHandle { kind, handle: bits })
    }

    /// The record of an object that may be absent.
    pub fn owned_if(&self, object: Option<impl Into<Object>>) -> Result<Key<Record>, Refusal> {
        object.map_or(Ok(Key::NONE), |object| Ok(self.owned(object)?.key))
    }

    /// Makes the record of a new object of the caller's, and its first handle.
    pub fn make<T>(&self, kind: ObjectKind, row: Key<T>, uses: Uses) -> Result<Held, Refusal> {
        self.open_adapter()?;
        let client = self.client();
        if client.node != ALL_ADAPTERS {
            let limit = self.limits().objects(kind).unwrap_or(u32::MAX);
            let count = self.count_on_adapter(client.node, kind, 1);
            if count > limit {
                return Err(Refusal::AdapterFull { kind, limit });
            }
        }
        let mut record = Record::new_zeroed();
        (record.row, record.kind) = (row.to_bits(), kind as u8);
        (record.node, record.host) = (client.node, client.host);
        let key = self.insert(&self.ledger.records, &record, "objects")?;
        self.set_uses(key, uses);
        let handle = self.hold(key)?;
        self.ledger.records.set_field(self.step, key, field!(Record, handle), &handle.to_bits());
        Ok(Held { key, record: self.ledger.record(key), handle, is_borrowed: false })
    }

    /// Gives the caller an original handle of an object.
    pub fn hold(&self, key: Key<Record>) -> Result<Handle<Record>, Refusal> {
        let kind = self.ledger.record(key).kind();
        let quotas =
            if self.is_for_the_fabric() { &Quotas::MOST } else { &self.fabric.settings.quotas };
        let count = self.update_client(|client| {
            *client.counts.of(kind) += 1;
            *client.counts.of(kind)
        });
        quotas.check(kind, count)?;
        self.ledger
            .records
            .update_field(self.step, key, field!(Record, originals), |count| *count += 1);
        self.ledger.capabilities.create(self.step, self.caller, key, Rights::ALL).map_err(refusal)
    }

    /// Has the object's events go to the caller, under `handle`.
    pub fn listen(
        &self,
        record: Key<Record>,
        handle: Handle<Record>,
        user_data: u64,
    ) -> Result<Key<Holder>, Refusal> {
        let holder = Holder { handle, user_data, client: self.caller, ..Holder::new_zeroed() };
        let key = self.insert(&self.ledger.holders, &holder, "handles")?;
        self.ledger.holders_of(record).push_back(self.step, key);
        Ok(key)
    }

    pub fn holders(
        &self,
        record: Key<Record>,
    ) -> impl Iterator<Item = (Key<Holder>, Holder)> + use<> {
        let row = |key| Some((key, self.ledger.holders.get(key)?));
        self.ledger.holders_of(record).keys().filter_map(row).collect::<Vec<_>>().into_iter()
    }

    /// The caller's row among an object's holders, if the object has events.
    pub fn holder(&self, held: &Held) -> Option<(Key<Holder>, Holder)> {
        self.holders(held.key).find(|(_, holder)| holder.handle == held.handle)
    }

    /// Replaces what an object uses, and returns what it used. That may now have to be collected.
    pub fn set_uses(&self, key: Key<Record>, uses: Uses) -> Uses {
        let old = self.ledger.record(key).uses;
        self.ledger.records.set_field(self.step, key, field!(Record, uses), &uses);
        uses.iter().for_each(|used| self.count_user(used, 1));
        old.iter().for_each(|used| self.count_user(used, -1));
        old
    }

    pub fn count_user(&self, used: Key<Record>, change: i32) {
        let add = |users: &mut u32| *users = users.wrapping_add_signed(change);
        self.ledger.records.update_field(self.step, used, field!(Record, users), add);
    }

    fn count_on_adapter(&self, node: u32, kind: ObjectKind, change: i32) -> u32 {
        self.ledger.adapters.update(self.step, node, |adapter| {
            let count = adapter.counts.of(kind);
            *count = count.wrapping_add_signed(change);
            *count
        })
    }
}

pub fn refusal(error: CapabilityError) -> Refusal {
    match error {
        CapabilityError::Ticket { .. } => Refusal::BadTicket,
        other => Refusal::ServerFull { what: format!("handles ({other})") },
    }
}
