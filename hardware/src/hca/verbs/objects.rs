//! The calls that take an object of any kind.

use softib_hca_protocol::{Destroy, ExportData, ImportData, ObjectData, ObjectKind, Refusal};
use softib_ipc::capability::Handle;

use crate::Id;
use crate::hca::Turn;
use crate::hca::handles::refusal;
use crate::hca::ledger::Record;

impl Turn<'_> {
    pub fn destroy(&mut self, &Destroy { object }: &Destroy) -> Result<(), Refusal> {
        let (id, is_own) = self.held(object)?;
        if is_own {
            let groups = self.relay.pairs.get(&id).map_or(0, |pair| pair.device.groups().len());
            match self.ledger.records[&id].users + groups as u32 {
                0 => self.deregister(id)?,
                users => return Err(Refusal::InUse { kind: object.kind, users }),
            }
        }
        let (around, handle) = (self.around, Handle::<Record>::from_bits(object.handle));
        around.stored.capabilities.revoke(around.step, self.caller, handle).map_err(refusal)?;
        if is_own {
            self.free(id)
        } else {
            self.relay.set_loan(id, None)
        }
        Ok(())
    }

    pub fn export_data(&mut self, call: &ExportData) -> Result<ObjectData, Refusal> {
        let id = self.owned(call.object)?;
        let targets = &self.relay.targets;
        let number = match call.object.kind {
            ObjectKind::QueuePair => self.relay.pairs[&id].device.number.0,
            ObjectKind::Region => targets.regions[&id].device.remote_key,
            ObjectKind::Window => targets.windows[&id].key,
            _ => id,
        };
        let record = &self.ledger.records[&id];
        Ok(ObjectData { number, user_data: record.user_data, rings: record.rings.clone() })
    }

    pub fn import_data(&mut self, call: &ImportData) -> Result<(), Refusal> {
        self.ledger.revise(self.owned(call.object)?, |record| record.user_data = call.user_data);
        Ok(())
    }

    /// Frees an object that no handle names any more.
    pub fn free(&mut self, id: Id) {
        let Some(record) = self.ledger.remove(id) else { return };
        let relay = &mut *self.relay;
        match record.object.kind {
            ObjectKind::Segment => self.free_segment(id),
            ObjectKind::ProtectionDomain => drop(relay.targets.domains.remove(&id)),
            ObjectKind::Address => drop(relay.targets.addresses.remove(&id)),
            ObjectKind::Region => relay.targets.remove_region(id),
            ObjectKind::Window => relay.targets.remove_window(id),
            ObjectKind::CompletionChannel => drop(relay.completions.channels.remove(&id)),
            ObjectKind::CompletionQueue => drop(relay.completions.queues.remove(&id)),
            ObjectKind::SharedReceiveQueue => relay.remove_shared_queue(id),
            ObjectKind::QueuePair => relay.remove_pair(id),
            _ => {}
        }
    }
}
