//! Giving up handles, and freeing the objects that nobody needs any more.

use softib_hca_protocol::{Destroy, ObjectKind, Refusal};
use softib_ipc::capability::{Capability, Handle};
use softib_ipc::channel::ClientId;
use softib_ipc::field;
use softib_ipc::store::Key;

use super::Held;
use crate::control::ledger::{Client, Record, Uses};
use crate::control::turn::Turn;
use crate::control::verbs::ALL_ADAPTERS;

impl Turn<'_> {
    pub fn destroy(&mut self, call: &Destroy) -> Result<(), Refusal> {
        let held = self.held(call.object)?;
        if !held.is_borrowed && held.record.originals == 1 {
            if held.record.kind() == ObjectKind::RegionPool {
                self.flush_pool(held.row());
            }
            self.check_unused(&held)?;
            if held.record.kind() == ObjectKind::Region && self.fabric.settings.strict {
                self.report_if_unmapped(&held);
            }
            if self.is_lent(held.key) {
                self.destroy_when_given_back(&held);
                return Ok(());
            }
        }
        self.revoke(self.caller, held.handle);
        Ok(())
    }

    pub fn check_unused(&self, held: &Held) -> Result<(), Refusal> {
        let kind = held.record.kind();
        let users = self.ledger.record(held.key).users
            + match kind {
                ObjectKind::Region => self.key_row(held.row()).windows,
                ObjectKind::QueuePair => self.attachments(held.row()).len() as u32,
                _ => 0,
            };
        if users == 0 { Ok(()) } else { Err(Refusal::InUse { kind, users }) }
    }

    pub fn revoke(&mut self, holder: ClientId, handle: Handle<Record>) {
        if let Ok(capability) = self.ledger.capabilities.revoke(self.step, holder, handle) {
            self.let_go(holder, capability);
        }
    }

    /// Follows up the end of a capability, and of those that descended from it.
    pub fn let_go(&mut self, holder: ClientId, capability: Capability) {
        let (key, step) = (capability.key(), self.step);
        if capability.is_original {
            let kind = self.ledger.record(key).kind();
            let counts = field!(Client, counts);
            self.ledger
                .clients
                .update_field(step, holder.index(), counts, |all| *all.of(kind) -= 1);
            self.ledger
                .records
                .update_field(step, key, field!(Record, originals), |count| *count -= 1);
        }
        self.drop_former_holders(key, holder);
        self.collect(key);
    }

    /// Has an object use `uses` from now on, and frees what only it kept alive.
    pub fn change_uses(&mut self, key: Key<Record>, uses: Uses) {
        self.set_uses(key, uses).iter().for_each(|used| self.collect(used));
    }

    /// Frees an object, if it is still there and nobody needs it.
    pub fn collect(&mut self, key: Key<Record>) {
        let Some(record) = self.ledger.records.get(key).filter(|it| it.originals == 0) else {
            return;
        };
        match record.kind() {
            ObjectKind::RegionPool if record.users != 0 => self.flush_pool(record.row()),
            ObjectKind::Region if self.return_to_pool(key, &record) => {}
            _ if record.users == 0 => self.free(key),
            _ => {}
        }
    }

    pub fn free(&mut self, key: Key<Record>) {
        let record = self.ledger.record(key);
        match record.kind() {
            ObjectKind::ProtectionDomain | ObjectKind::DatagramDomain => {}
            ObjectKind::Segment => self.free_segment(record.row()),
            ObjectKind::XrcDomain => self.free_xrc_domain(record.row()),
            ObjectKind::Address => drop(self.state.addresses.remove(self.step, record.row())),
            ObjectKind::Region | ObjectKind::Window => self.free_key(&record),
            ObjectKind::RegionPool => self.free_pool(&record),
            ObjectKind::CompletionChannel => self.free_channel(record.row()),
            ObjectKind::CompletionQueue => self.free_completion_queue(record.row()),
            ObjectKind::SchedulingGroup => {
                self.ledger.scheduling_groups.remove(self.step, record.row());
            }
            ObjectKind::SharedReceiveQueue => self.free_shared_queue(record.row()),
            ObjectKind::QueuePair | ObjectKind::ReservedNumber | ObjectKind::EndToEndContext => {
                self.free_queue_pair(record.row());
            }
        }
        if record.node != ALL_ADAPTERS {
            self.count_on_adapter(record.node, record.kind(), -1);
        }
        self.change_uses(key, Uses::default());
        self.ledger.records.remove(self.step, key);
    }
}
