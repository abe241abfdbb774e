//! Modifying, querying and listing queue pairs and end-to-end contexts.

use softib_hca_protocol::{
    AttributeMask, Capacity, EventKind, ListQueuePairs, MigrationState, ModifyEndToEndContext,
    ModifyQueuePair, ObjectKind, Page, QueryEndToEndContext, QueryQueuePair, QueuePairAttributes,
    QueuePairState, QueuePairStatus, QueuePairSummary, Refusal,
};
use softib_ipc::store::Key;
use softib_subnet::{Node, NodeId};
use softib_wire::{Guid, Psn};

use super::ALL_ADAPTERS;
use crate::control::attributes;
use crate::control::objects::Held;
use crate::control::turn::{Change, Turn};
use crate::state::QueuePair;

const QUEUE_PAIRS_PER_PAGE: usize = 256;

impl Turn<'_> {
    /// A queue pair's row, which is known to exist.
    pub fn queue_pair_row(&self, key: Key<QueuePair>) -> QueuePair {
        self.state.queue_pairs.rows().get(key.index())
    }

    pub fn modify_queue_pair(&mut self, call: &ModifyQueuePair) -> Result<(), Refusal> {
        let held = self.held(call.queue_pair)?;
        self.subject = Some(self.queue_pair_row(held.row()).number);
        if !held.is_borrowed {
            self.check_not_lent(&held)?;
        }
        // A borrower may go on until it hears that the holder has destroyed the queue pair.
        if held.record.is_released != 0 {
            return Ok(());
        }
        self.modify(&held, call.mask, &call.attributes)
    }

    pub fn modify_end_to_end_context(
        &mut self,
        call: &ModifyEndToEndContext,
    ) -> Result<(), Refusal> {
        self.modify(&self.owned(call.context)?, call.mask, &call.attributes)
    }

    pub fn query_queue_pair(&mut self, call: &QueryQueuePair) -> Result<QueuePairStatus, Refusal> {
        Ok(self.status(self.held(call.queue_pair)?.row()))
    }

    pub fn query_end_to_end_context(
        &mut self,
        call: &QueryEndToEndContext,
    ) -> Result<QueuePairStatus, Refusal> {
        Ok(self.status(self.owned(call.context)?.row()))
    }

    pub fn list_queue_pairs(
        &mut self,
        call: &ListQueuePairs,
    ) -> Result<Page<QueuePairSummary>, Refusal> {
        let table = &self.state.queue_pairs;
        let mut listed = table
            .keys()
            .skip_while(|key| key.index() < call.from)
            .filter_map(|key| Some((key.index(), self.summary(key)?)));
        let items = listed.by_ref().take(QUEUE_PAIRS_PER_PAGE).map(|(_, item)| item).collect();
        Ok(Page { items, next: listed.next().map(|(slot, _)| slot) })
    }

    fn modify(
        &mut self,
        held: &Held,
        mask: AttributeMask,
        given: &QueuePairAttributes,
    ) -> Result<(), Refusal> {
        let (key, step) = (held.row(), self.step);
        let old = self.queue_pair_row(key);
        let node = self.adapter_of(key)?;
        let row =
            self.fabric.judge(node, |adapter| attributes::modified(adapter, &old, mask, given))?;
        let stays_drained = old.state() == row.state() && self.is_draining(key, &old);
        if stays_drained && !(mask - AttributeMask::STATE).is_empty() {
            return Err(Refusal::StillDraining { number: old.number });
        }
        if row.state() == QueuePairState::Reset {
            self.world.reset_queue_pair(step, key);
        }
        self.state.queue_pairs.set(step, key, &row);
        if mask.contains(AttributeMask::RQ_PSN) {
            self.state.start_receiving(step, key, Psn(given.receive_psn.0 & Psn::MASK));
        }
        if mask.contains(AttributeMask::SQ_PSN) {
            self.state.start_sending(step, key, Psn(given.send_psn.0 & Psn::MASK));
        }
        let migration = (old.migration(), row.migration());
        if mask.contains(AttributeMask::PATH_MIG_STATE)
            && migration == (MigrationState::Armed, MigrationState::Migrated)
        {
            self.tell_holders(
                self.ledger.queue_pairs.get(key.index()).record,
                EventKind::PathMigrated,
                |_| true,
            );
        }
        self.changes.push(Change::QueuePair(key.index()));
        Ok(())
    }

    fn is_draining(&self, key: Key<QueuePair>, row: &QueuePair) -> bool {
        row.state() == QueuePairState::SendQueueDrained && self.state.is_sending(key)
    }

    pub fn status(&self, key: Key<QueuePair>) -> QueuePairStatus {
        let row = self.queue_pair_row(key);
        let (sends, receives) = (row.send_ring.geometry, row.receive_ring.geometry);
        let (send_psn, receive_psn) = self.state.sequence_numbers(key);
        let posted = self.world.posted(key);
        QueuePairStatus {
            number: row.number,
            kind: row.kind(),
            capacity: Capacity {
                sends: sends.depth,
                receives: receives.depth,
                send_pieces: sends.max_pieces.into(),
                receive_pieces: receives.max_pieces.into(),
                inline_bytes: sends.max_inline.into(),
            },
            flags: row.flags,
            attributes: attributes::attributes_of(&row, send_psn, receive_psn),
            draining: self.is_draining(key, &row),
            sends: posted.0,
            receives: posted.1,
        }
    }

    pub fn adapter_of(&self, key: Key<QueuePair>) -> Result<Option<Node<'_>>, Refusal> {
        self.living_adapter(
            self.queue_pair_row(key).node,
            self.ledger.queue_pairs.get(key.index()).life,
        )
    }

    pub fn guid_of(&self, node: u32) -> Guid {
        self.fabric.subnet.node(NodeId(node)).map_or(Guid(0), |node| node.guid())
    }

    /// Nothing for what is not a program's queue pair.
    fn summary(&self, key: Key<QueuePair>) -> Option<QueuePairSummary> {
        let (row, note) = (self.queue_pair_row(key), self.ledger.queue_pairs.get(key.index()));
        let record = self.ledger.record(note.record);
        let (_, holder) = self.holders(note.record).find(|(_, holder)| holder.is_borrower == 0)?;
        let (sends, receives) = self.world.posted(key);
        let is_listed = record.kind() == ObjectKind::QueuePair && row.node != ALL_ADAPTERS;
        (is_listed && record.is_released == 0).then(|| QueuePairSummary {
            host: record.host,
            adapter: self.guid_of(row.node),
            process: self.ledger.clients.get(holder.client.index()).process,
            number: row.number,
            kind: row.kind(),
            state: row.state(),
            port: row.path.port,
            peer: (row.path.route.port != 0).then_some((row.path.route, row.destination)),
            sends,
            receives,
            lent: self.is_lent(note.record),
        })
    }
}
