//! Export and import of an object's data.

use softib_hca_protocol::{ExportData, ImportData, ObjectData, ObjectKind, Refusal};
use softib_ipc::field;

use crate::control::ledger::{Holder, Record, number_of};
use crate::control::turn::Turn;
use crate::state::MemoryKey;

impl Turn<'_> {
    pub fn export_data(&mut self, call: &ExportData) -> Result<ObjectData, Refusal> {
        let held = self.owned(call.object)?;
        let (state, index) = (self.state, held.row::<()>().index());
        let (number, rings) = match call.object.kind {
            ObjectKind::ProtectionDomain | ObjectKind::DatagramDomain => {
                (number_of(held.key), vec![])
            }
            ObjectKind::Region | ObjectKind::Window => {
                (MemoryKey::number(index, self.key_row(held.row()).remote_tag), vec![])
            }
            ObjectKind::CompletionQueue => {
                (index + 1, vec![state.completion_queues.rows().get(index).ring])
            }
            ObjectKind::SharedReceiveQueue => {
                (index + 1, vec![state.shared_queues.rows().get(index).ring])
            }
            ObjectKind::QueuePair | ObjectKind::ReservedNumber | ObjectKind::EndToEndContext => {
                let row = self.queue_pair_row(held.row());
                (row.number.0, vec![row.send_ring, row.receive_ring])
            }
            _ => (index + 1, vec![]),
        };
        let user_data =
            self.holder(&held).map_or(held.record.user_data, |(_, holder)| holder.user_data);
        let rings = rings.iter().map(|ring| ring.placement).filter(|ring| ring.is_some()).collect();
        Ok(ObjectData { number, user_data, rings })
    }

    pub fn import_data(&mut self, call: &ImportData) -> Result<(), Refusal> {
        let (held, ledger) = (self.held(call.object)?, self.ledger);
        match self.holder(&held) {
            Some((key, _)) => {
                ledger.holders.set_field(self.step, key, field!(Holder, user_data), &call.user_data)
            }
            None => ledger.records.set_field(
                self.step,
                held.key,
                field!(Record, user_data),
                &call.user_data,
            ),
        };
        Ok(())
    }
}
