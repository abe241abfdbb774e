//! What the manager knows about the subnet.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use softib_subnet::{LinkSpeed, LinkWidth, PortMask};
use softib_wire::mad::smp::{NodeDescription, NodeInfo, NodeType, PortInfo, SwitchInfo};
use softib_wire::{Gid, Guid, Lid};

/// A port, by its node's position in the model and its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub node: usize,
    pub port: u8,
}

impl Place {
    pub fn with_port(self, port: u8) -> Self {
        Self { port, ..self }
    }
}

#[derive(Clone, Default)]
pub struct Port {
    /// Only an end port that has been reached has one.
    pub guid: Option<Guid>,
    pub info: PortInfo,
    pub peer: Option<Place>,
}

/// A switch's forwarding tables, as the manager means them to be.
#[derive(Default)]
pub struct Tables {
    pub linear: Vec<[u8; 64]>,
    pub multicast: FxHashMap<Lid, PortMask>,
    /// Whether the switch is known to hold them.
    pub written: bool,
}

pub struct Node {
    pub info: NodeInfo,
    pub description: NodeDescription,
    pub switch: SwitchInfo,
    /// The directed route by which it was found.
    pub path: Vec<u8>,
    /// By number. An adapter's entry 0 is unused.
    pub ports: Vec<Port>,
    pub tables: Tables,
}

impl Node {
    pub fn new(info: NodeInfo, path: Vec<u8>) -> Self {
        Self {
            info,
            description: NodeDescription::default(),
            switch: SwitchInfo::default(),
            path,
            ports: vec![Port::default(); usize::from(info.port_count) + 1],
            tables: Tables::default(),
        }
    }

    pub fn is_switch(&self) -> bool {
        self.info.node_type == NodeType::SWITCH
    }
}

#[derive(Default)]
pub struct Model {
    /// The manager's own node comes first.
    pub nodes: Vec<Node>,
    /// The manager's own port.
    pub home: Place,
    pub nodes_by_guid: FxHashMap<Guid, usize>,
    pub ports_by_guid: FxHashMap<Guid, Place>,
    pub ports_by_lid: FxHashMap<Lid, Place>,
    /// The switches' ports 0, in the order of their LIDs.
    pub switches: Vec<Place>,
}

impl Model {
    pub fn node(&self, place: Place) -> &Node {
        &self.nodes[place.node]
    }

    /// All ports of the switches, and the adapters' ports that have been reached.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        (0..self.nodes.len()).flat_map(|node| self.places_of(node))
    }

    pub fn places_of(&self, node: usize) -> impl Iterator<Item = Place> {
        let places = (0..=self.nodes[node].info.port_count).map(move |port| Place { node, port });
        places.filter(|place| self.node(*place).is_switch() || self[*place].guid.is_some())
    }

    pub fn end_ports(&self) -> impl Iterator<Item = Place> {
        self.places().filter(|place| self[*place].guid.is_some())
    }

    /// The port whose addresses `place` goes by.
    pub fn end_port(&self, place: Place) -> Place {
        if self.node(place).is_switch() { place.with_port(0) } else { place }
    }

    pub fn lid(&self, place: Place) -> Lid {
        self[self.end_port(place)].info.lid
    }

    pub fn gid(&self, place: Place) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, self[place].guid.unwrap_or_default())
    }

    pub fn port_with_gid(&self, gid: Gid) -> Option<Place> {
        self.ports_by_guid.get(&gid.guid()).copied().filter(|place| self.gid(*place) == gid)
    }

    /// The directed route to a port's agent. An adapter's must be entered by that very port.
    pub fn path_to(&self, place: Place) -> Vec<u8> {
        match self[place].peer {
            Some(peer) if !self.node(place).is_switch() && place != self.home => {
                self.path_through(peer)
            }
            _ => self.node(place).path.clone(),
        }
    }

    /// The directed route to whatever lies behind `exit`.
    pub fn path_through(&self, exit: Place) -> Vec<u8> {
        [&self.node(exit).path[..], &[exit.port]].concat()
    }

    /// The ports by which a packet leaves each node on its way between two end ports, if the
    /// tables lead there.
    pub fn exits(&self, source: Place, destination: Place) -> Option<Vec<Place>> {
        let lid = usize::from(self.lid(destination).0);
        let (mut at, mut exits) = (source, Vec::new());
        while at != destination {
            let node = self.node(at);
            let exit = match node.is_switch() {
                true => at.with_port(*node.tables.linear.as_flattened().get(lid)?),
                false if exits.is_empty() => at,
                false => return None,
            };
            at = self.end_port(node.ports.get(usize::from(exit.port))?.peer?);
            exits.push(exit);
            if exits.len() > softib_subnet::limits::HOPS {
                return None;
            }
        }
        Some(exits)
    }
}

impl Index<Place> for Model {
    type Output = Port;

    fn index(&self, place: Place) -> &Port {
        &self.nodes[place.node].ports[usize::from(place.port)]
    }
}

impl IndexMut<Place> for Model {
    fn index_mut(&mut self, place: Place) -> &mut Port {
        &mut self.nodes[place.node].ports[usize::from(place.port)]
    }
}

impl Port {
    /// The rate of the port's link, in megabits a second.
    pub fn megabits(&self) -> u32 {
        let codes = (self.info.speed_active, self.info.extended_speed_active);
        let speed = LinkSpeed::ALL
            .into_iter()
            .find(|speed| (speed.base_code(), speed.extended_code()) == codes);
        let lanes = LinkWidth::try_from(self.info.width_active).map_or(1, LinkWidth::lanes);
        lanes * speed.unwrap_or(LinkSpeed::Sdr).megabits()
    }
}
