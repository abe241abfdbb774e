//! A subnet brought up without a manager, for tests of what runs on top of one.

use std::collections::HashMap;

use softib_wire::Lid;

use crate::shortest_paths::{ShortestPaths, Switch};
use crate::{LinkLayer, Node, NodeId, Port, PortState, Subnet, SwitchSettings};

impl Subnet {
    /// Does directly what a manager does with MADs: gives out LIDs in the order of the hosts,
    /// writes the forwarding tables and activates the ports. Ethernet needs none of it.
    pub fn configure_without_manager(&self) {
        if self.link_layer == LinkLayer::Roce {
            return;
        }
        let switches: Vec<_> = self.nodes().filter(|node| node.is_switch()).collect();
        let adapter_ports = self.hosts().flat_map(|host| host.ports());
        let end_ports = adapter_ports.chain(switches.iter().filter_map(|switch| switch.port(0)));
        for (lid, port) in (1..Lid::FIRST_MULTICAST.0).zip(end_ports) {
            port.change_settings(|settings| (settings.lid, settings.sm_lid) = (Lid(lid), Lid(1)));
        }
        write_tables(&switches);
        for state in [PortState::Armed, PortState::Active] {
            for port in self.nodes().flat_map(Node::ports) {
                let _down_or_beyond = port.set_state(state);
            }
        }
    }
}

fn write_tables(switches: &[Node<'_>]) {
    let positions: HashMap<_, _> = switches.iter().map(|switch| switch.id()).zip(0..).collect();
    let paths = ShortestPaths::new(switches.iter().map(|node| survey(*node, &positions)).collect());
    for (position, switch) in switches.iter().enumerate() {
        for (block, ports) in paths.table(position).iter().enumerate() {
            switch.set_unicast_block(block, ports);
        }
        switch
            .set_switch_settings(SwitchSettings { linear_top: paths.top(), ..Default::default() });
    }
}

fn survey(node: Node<'_>, positions: &HashMap<NodeId, usize>) -> Switch {
    let mut switch = Switch::default();
    switch.destinations.extend(node.port(0).map(Port::lid).map(|lid| (0, lid)));
    for (port, peer) in node.ports().filter_map(|port| Some((port.number(), port.linked_peer()?))) {
        match positions.get(&peer.node().id()) {
            Some(position) => switch.neighbors.push((port, *position)),
            None => switch.destinations.push((port, peer.lid())),
        }
    }
    switch
}
