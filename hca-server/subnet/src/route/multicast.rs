//! Replication of multicast packets.

use std::collections::{HashSet, VecDeque};

use softib_wire::Lid;

use super::{Flow, Hop, Loss, Tree, cross};
use crate::{LinkLayer, Node, Port, PortMask};

impl Port<'_> {
    /// The copies of a packet from this adapter's port to a multicast group.
    ///
    /// On InfiniBand they follow the switches' tables for `lid`; tables with a cycle give each port
    /// one copy. Ethernet switches flood, so every reachable adapter gets one. A copy that is
    /// dropped on the way is left out; only the loss of all of them, on the first link, is an error.
    pub fn route_multicast(self, lid: Lid, flow: Flow) -> Result<Tree, Loss> {
        let first = cross(self, 0, flow).map_err(|(at, cause)| Loss::new(at, cause, Vec::new()))?;
        let mut tree =
            Tree { destinations: Vec::new(), hops: vec![Hop { from: self.id(), to: first.id() }] };
        let mut reached = HashSet::from([self.id(), first.end_port().id()]);
        let mut arrivals = VecDeque::from([first]);
        while let Some(entry) = arrivals.pop_front() {
            let node = entry.node();
            if !node.is_switch() {
                tree.destinations.push(entry.id());
                continue;
            }
            let members = node.copies_to(lid);
            for exit in node.ports().filter(|exit| members.contains(exit.number())) {
                if let Ok(next) = cross(exit, entry.number(), flow)
                    && reached.insert(next.end_port().id())
                {
                    tree.hops.push(Hop { from: exit.id(), to: next.id() });
                    arrivals.push_back(next);
                }
            }
        }
        Ok(tree)
    }
}

impl Node<'_> {
    fn copies_to(self, lid: Lid) -> PortMask {
        let top = self.switch_settings().multicast_top;
        match self.subnet.link_layer {
            LinkLayer::Roce => PortMask([u64::MAX; 4]),
            LinkLayer::InfiniBand if top != Lid(0) && lid > top => PortMask::default(),
            LinkLayer::InfiniBand => self.multicast_ports(lid).unwrap_or_default(),
        }
    }
}
