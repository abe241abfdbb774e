//! The handles by which a caller names its objects: checking them, and giving out new ones.

use softib_hca_protocol::{Object, ObjectKind, Refusal};
use softib_ipc::capability::{CapabilityError, Handle, Kind, Rights};
use softib_ipc::store::Key;

use super::Turn;
use super::ledger::{Draft, Record};
use crate::Id;

/// What a borrower may do: query, modify and give back.
pub const BORROWER: Rights = Rights(1);

impl Kind for Record {
    const ID: u32 = 1;
    const NAME: &'static str = "verbs object";
}

impl Turn<'_> {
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
        let Draft { user_data, uses, rings } = draft;
        let object = Object { kind, handle: handle.to_bits() };
        self.ledger.records.insert(id, Record { object, holder, user_data, uses, rings, users: 0 });
        self.ledger.count_uses(id, 1);
        Ok(object.handle)
    }

    /// The holder's handle of an object that is known to exist.
    pub fn handle_of(&self, id: Id) -> u64 {
        self.ledger.records[&id].object.handle
    }
}

pub fn refusal(error: CapabilityError) -> Refusal {
    match error {
        CapabilityError::Ticket { .. } => Refusal::BadTicket,
        other => Refusal::ServerFull { what: format!("handles ({other})") },
    }
}
