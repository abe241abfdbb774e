//! Walks the subnet outwards by directed routes, and builds the model anew.

use std::mem;

use softib_wire::mad::smp::{LinkState, ManagerState, NodeInfo, PortInfo, SwitchInfo};

use super::Manager;
use super::jobs::Task;
use super::stages::Stage;
use crate::model::{Node, Place};

impl Manager {
    pub(super) fn begin_discovery(&mut self) -> Stage {
        let written =
            mem::take(&mut self.model).nodes.into_iter().filter(|node| node.tables.written);
        self.old_tables.extend(written.map(|node| (node.info.node_guid, node.tables)));
        if self.state != ManagerState::MASTER {
            self.old_tables.clear();
        }
        self.is_surveyed = false;
        self.rivals.clear();
        self.changed_ports.clear();
        self.plan(Place::default(), Task::FindHome);
        Stage::Discover
    }

    pub(super) fn found_home(&mut self, info: NodeInfo) {
        if let Some(entry) = self.found_node(info, Vec::new()) {
            self.model.home = self.model.end_port(entry);
            self.own_guid = info.port_guid;
        }
    }

    pub(super) fn found_behind(&mut self, exit: Place, info: NodeInfo) {
        if let Some(entry) = self.found_node(info, self.model.path_through(exit)) {
            self.model[exit].peer = Some(entry);
            self.model[entry].peer = Some(exit);
        }
    }

    pub(super) fn found_switch(&mut self, place: Place, info: SwitchInfo) {
        self.model.nodes[place.node].switch = SwitchInfo { port_state_change: false, ..info };
        if info.port_state_change {
            self.plan(place, Task::AcknowledgeLinks);
        } else {
            self.read_switch_ports(place);
        }
    }

    pub(super) fn read_switch_ports(&mut self, switch: Place) {
        for port in 0..=self.model.node(switch).info.port_count {
            self.plan(switch.with_port(port), Task::ReadPort);
        }
    }

    pub(super) fn found_port(&mut self, place: Place, info: PortInfo) {
        self.model[place].info = info;
        let leads_on =
            place.port != 0 && (self.model.node(place).is_switch() || place == self.model.home);
        if leads_on && info.state > LinkState::DOWN {
            self.plan(place, Task::Probe);
        }
    }

    /// Returns the port by which the node was entered, unless the node has no such port.
    fn found_node(&mut self, info: NodeInfo, path: Vec<u8>) -> Option<Place> {
        let known = self.model.nodes_by_guid.get(&info.node_guid).copied();
        let node = known.unwrap_or_else(|| self.add_node(info, path));
        let entry = Place { node, port: info.local_port };
        self.model.nodes[node].ports.get(usize::from(entry.port))?;
        let end_port = self.model.end_port(entry);
        if self.model[end_port].guid.replace(info.port_guid).is_none() {
            self.model.ports_by_guid.insert(info.port_guid, end_port);
            let is_switch = self.model.node(entry).is_switch();
            self.plan(end_port, if is_switch { Task::ReadSwitch } else { Task::ReadPort });
            if known.is_none() {
                self.plan(end_port, Task::ReadDescription);
            }
        }
        Some(entry)
    }

    fn add_node(&mut self, info: NodeInfo, path: Vec<u8>) -> usize {
        let tables = self.old_tables.remove(&info.node_guid).unwrap_or_default();
        self.model.nodes_by_guid.insert(info.node_guid, self.model.nodes.len());
        self.model.nodes.push(Node { tables, ..Node::new(info, path) });
        self.model.nodes.len() - 1
    }
}
