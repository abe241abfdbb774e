//! Attaching queue pairs to multicast groups.

use softib_hca_protocol::{AttachMulticast, DetachMulticast, Refusal, rules};
use softib_ipc::field;
use softib_ipc::store::{Key, List};
use softib_wire::{Gid, Lid};

use crate::control::ledger::Adapter;
use crate::control::turn::{Change, Turn};
use crate::state::{Attachment, QueuePair};

impl<'a> Turn<'a> {
    /// Attaching twice is the same as attaching once.
    pub fn attach_multicast(&mut self, call: &AttachMulticast) -> Result<(), Refusal> {
        let (queue_pair, group, lid) = (self.owned(call.queue_pair)?.row(), call.group, call.lid);
        let row = self.queue_pair_row(queue_pair);
        self.subject = Some(row.number);
        self.open_adapter()?;
        rules::check_group(self.fabric.link_layer(), row.kind(), group, lid)?;
        if self.find_attachment(queue_pair, group, lid).is_some() {
            return Ok(());
        }
        self.check_multicast_limits(row.node, group)?;
        let attachment = Attachment { group, queue_pair, lid, ..Attachment::default() };
        let key = self.insert(&self.state.attachments, &attachment, "multicast attachments")?;
        self.attachment_list(queue_pair).push_back(self.step, key);
        self.ledger.adapters.update(self.step, row.node, |adapter| adapter.attachments += 1);
        self.changes.push(Change::Membership { attachment, node: row.node, attached: true });
        Ok(())
    }

    pub fn detach_multicast(&mut self, call: &DetachMulticast) -> Result<(), Refusal> {
        let (queue_pair, group, lid) = (self.owned(call.queue_pair)?.row(), call.group, call.lid);
        let number = self.queue_pair_row(queue_pair).number;
        let key = self.find_attachment(queue_pair, group, lid);
        self.detach(queue_pair, key.ok_or(Refusal::NotAttached { number, group, lid })?);
        Ok(())
    }

    pub fn detach_from_all_groups(&mut self, queue_pair: Key<QueuePair>) {
        self.attachments(queue_pair).into_iter().for_each(|key| self.detach(queue_pair, key));
    }

    pub fn attachments(&self, queue_pair: Key<QueuePair>) -> Vec<Key<Attachment>> {
        self.attachment_list(queue_pair).keys().collect()
    }

    /// Brings the engines, and the count of each group's members, up to date.
    pub fn apply_membership(&mut self, attachment: &Attachment, node: u32, attached: bool) {
        let Attachment { group, queue_pair, lid, .. } = *attachment;
        self.world.sync_group(group, queue_pair.index(), lid, attached);
        let groups = self.caches.groups.entry(node).or_default();
        let members = groups.entry(group).or_default();
        *members = if attached { *members + 1 } else { *members - 1 };
        if *members == 0 {
            groups.remove(&group);
        }
    }

    fn detach(&mut self, queue_pair: Key<QueuePair>, key: Key<Attachment>) {
        let node = self.queue_pair_row(queue_pair).node;
        self.attachment_list(queue_pair).remove(self.step, key);
        if let Some(attachment) = self.state.attachments.remove(self.step, key) {
            // Only the field is journalled: one step may end all of an adapter's attachments.
            let count = field!(Adapter, attachments);
            self.ledger.adapters.update_field(self.step, node, count, |count| *count -= 1);
            self.changes.push(Change::Membership { attachment, node, attached: false });
        }
    }

    fn check_multicast_limits(&self, node: u32, group: Gid) -> Result<(), Refusal> {
        let (limits, groups) = (self.limits(), self.caches.groups.get(&node));
        let members = groups.and_then(|groups| groups.get(&group)).copied().unwrap_or(0);
        let other_groups = groups.map_or(0, |groups| groups.len() as u32) - u32::from(members != 0);
        let counts = [
            ("max_mcast_grp", other_groups, limits.multicast_groups),
            ("max_mcast_qp_attach", members, limits.multicast_group_members),
            (
                "max_total_mcast_qp_attach",
                self.ledger.adapters.get(node).attachments,
                limits.multicast_attachments,
            ),
        ];
        match counts.into_iter().find(|&(_, count, limit)| count >= limit) {
            Some((field, _, limit)) => Err(Refusal::MulticastFull { field: field.into(), limit }),
            None => Ok(()),
        }
    }

    fn find_attachment(
        &self,
        queue_pair: Key<QueuePair>,
        group: Gid,
        lid: Lid,
    ) -> Option<Key<Attachment>> {
        let is_it = |row: Attachment| (row.group, row.lid) == (group, lid);
        self.attachment_list(queue_pair)
            .keys()
            .find(|&key| self.state.attachments.get(key).is_some_and(is_it))
    }

    fn attachment_list(&self, queue_pair: Key<QueuePair>) -> List<'a, Attachment> {
        self.ledger.attachments_of(queue_pair.index(), &self.state.attachments)
    }
}
