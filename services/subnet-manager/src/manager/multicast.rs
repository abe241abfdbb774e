//! Fills the switches' multicast forwarding tables.
//!
//! The unicast routes to one switch form a tree. A group uses the part of such a tree that joins
//! its members. Its root depends only on the group's LID, so a join or a leave adds or removes
//! branches and never disturbs the other members.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use softib_subnet::PortMask;
use softib_wire::Lid;
use softib_wire::mad::smp::MulticastForwardingTable;

use super::Manager;
use super::jobs::Task;
use crate::model::{Model, Place, Tables};

const LIDS_IN_BLOCK: u16 = 32;
const PORTS_IN_POSITION: u8 = 16;

impl Tables {
    pub(super) fn multicast_block(&self, block: u16, position: u8) -> MulticastForwardingTable {
        let first = Lid::FIRST_MULTICAST.0 + block * LIDS_IN_BLOCK;
        let ports = |index| {
            self.multicast.get(&Lid(first + index as u16)).map_or(0, |mask| mask.group(position))
        };
        MulticastForwardingTable { port_masks: std::array::from_fn(ports) }
    }
}

impl Manager {
    /// What another manager, or an earlier process, has left in the switch must be overwritten.
    /// The table's top tells how far that reaches.
    pub(super) fn distrust_multicast_table(&mut self, switch: Place) {
        let node = &mut self.model.nodes[switch.node];
        let used = (Lid::FIRST_MULTICAST.0..=node.switch.multicast_table_top.0).map(Lid);
        let used = used.take(node.switch.multicast_table_capacity.into());
        node.tables.multicast.extend(used.map(|lid| (lid, PortMask([u64::MAX; 4]))));
    }

    pub(super) fn plan_all_groups(&mut self) {
        let in_switches =
            self.model.nodes.iter().flat_map(|node| node.tables.multicast.keys().copied());
        let lids = in_switches.chain(self.administrator.groups.lids()).collect();
        self.plan_groups(lids);
    }

    pub(super) fn plan_changed_groups(&mut self) {
        let lids = self.administrator.groups.take_changed_lids();
        self.plan_groups(lids);
    }

    fn plan_groups(&mut self, lids: BTreeSet<Lid>) {
        let mut blocks = BTreeSet::new();
        for lid in lids {
            let members = self.administrator.groups.members(lid, &self.model);
            let masks = tree(&self.model, lid, &members);
            for switch in self.model.switches.clone() {
                let changed = self.replace_mask(switch, lid, masks.get(&switch.node).copied());
                let block = (lid.0 - Lid::FIRST_MULTICAST.0) / LIDS_IN_BLOCK;
                blocks.extend(changed.map(|position| (switch, block, position)));
            }
        }
        for (switch, block, position) in blocks {
            self.plan(switch, Task::WriteMulticast { block, position });
        }
    }

    /// Returns the positions in which the mask has changed.
    fn replace_mask(
        &mut self,
        switch: Place,
        lid: Lid,
        new: Option<PortMask>,
    ) -> impl Iterator<Item = u8> + use<> {
        let node = &mut self.model.nodes[switch.node];
        let old = match new {
            Some(mask) => node.tables.multicast.insert(lid, mask),
            None => node.tables.multicast.remove(&lid),
        };
        let positions = 0..=node.info.port_count / PORTS_IN_POSITION;
        if new.is_some() && node.switch.multicast_table_top < lid {
            node.switch.multicast_table_top = lid;
            self.plan(switch, Task::WriteSwitch);
        }
        let [old, new] = [old, new].map(Option::unwrap_or_default);
        positions.filter(move |position| old.group(*position) != new.group(*position))
    }
}

/// Each switch's ports for a group, whose `members` are ports and whether they receive. A link
/// carries the group's packets in a direction in which there is a receiver.
fn tree(model: &Model, lid: Lid, members: &[(Place, bool)]) -> FxHashMap<usize, PortMask> {
    let mut masks = FxHashMap::<usize, PortMask>::default();
    let Some(root) = usize::from(lid.0).checked_rem(model.switches.len()) else { return masks };
    let mut receivers_below = FxHashMap::<Place, usize>::default();
    for (member, receives) in members {
        for upward in model.exits(*member, model.switches[root]).unwrap_or_default() {
            *receivers_below.entry(upward).or_default() += usize::from(*receives);
        }
    }
    let receivers = members.iter().filter(|(_, receives)| *receives).count();
    for (upward, below) in receivers_below {
        let downward = model[upward].peer.filter(|_| below > 0);
        for exit in downward.into_iter().chain((below < receivers).then_some(upward)) {
            masks.entry(exit.node).or_default().insert(exit.port);
        }
    }
    masks
}
