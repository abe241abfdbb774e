//! The handles by which clients name their channels and identifiers.

use softib_cm_protocol::Refusal;
use softib_ipc::capability::{CapabilityError, Handle, Kind, Rights};
use softib_ipc::channel::ClientId;
use softib_ipc::store::Key;

use super::{Channel, Identifier, Manager, Result};
use crate::Id;

impl Kind for Channel {
    const ID: u32 = 1;
    const NAME: &'static str = "event channel";
}

impl Kind for Identifier {
    const ID: u32 = 2;
    const NAME: &'static str = "identifier";
}

impl Manager<'_> {
    pub fn held<K: Kind>(&self, client: ClientId, handle: u64) -> Result<Id> {
        let capability =
            self.capabilities.check(client, Handle::<K>::from_bits(handle), Rights::ALL);
        capability
            .map(|it| it.key::<K>().index())
            .map_err(|_| Refusal::NotHeld { kind: K::NAME.into(), handle })
    }

    pub fn void_handles(&self, client: ClientId) {
        while self.capabilities.release_newest(self.step, client).is_some() {
            self.step.checkpoint();
        }
    }

    pub fn admit<K: Kind>(&mut self, holder: ClientId) -> Result<(Id, u64)> {
        let id = self
            .ids
            .next(|id| self.channels.contains_key(&id) || self.identifiers.contains_key(&id));
        match self.capabilities.create::<K, K>(self.step, holder, Key::new(id, 1), Rights::ALL) {
            Ok(handle) => Ok((id, handle.to_bits())),
            Err(CapabilityError::Quota { max } | CapabilityError::Full { max }) => {
                Err(Refusal::Exhausted { kind: K::NAME.into(), limit: max })
            }
            Err(other) => Err(Refusal::invalid(other)),
        }
    }

    pub fn revoke<K: Kind>(&self, holder: ClientId, handle: u64) {
        let _it_is_held =
            self.capabilities.revoke(self.step, holder, Handle::<K>::from_bits(handle));
    }
}
