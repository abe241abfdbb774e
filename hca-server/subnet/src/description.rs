//! A subnet as plain data: what a topology file says, before anything runs.

use softib_wire::Guid;

use crate::LinkRate;

/// The vendor of nodes that name none: a locally administered identifier.
pub const DEFAULT_VENDOR: u32 = 0x02_5349;

/// Adapters that have no name of their own are called this, followed by a number.
pub const DEVICE_PREFIX: &str = "softib";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The hosts' names. A host's address follows from its position here.
    pub hosts: Vec<String>,
    pub nodes: Vec<NodeDescription>,
    pub links: Vec<LinkDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeDescription {
    pub role: Role,
    pub guid: Guid,
    pub system_guid: Guid,
    pub vendor_id: u32,
    pub device_id: u16,
    pub description: String,
    /// The number of external ports, which count from 1.
    pub ports: u8,
    /// The GUIDs that differ from those of [`Self::port_guid`]'s rule, by port number.
    pub port_guids: Vec<(u8, Guid)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Adapter { host: usize, device: String },
    Switch { enhanced_port_zero: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkEnd {
    /// A position in [`Description::nodes`].
    pub node: usize,
    pub port: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkDescription {
    pub ends: [LinkEnd; 2],
    pub rate: LinkRate,
}

/// The GUID of the node at `position`, for a node that is given none. It leaves room for the
/// GUIDs of 255 ports.
pub fn generated_guid(position: usize) -> Guid {
    Guid(u64::from(DEFAULT_VENDOR) << 40 | (position as u64 + 1) << 8)
}

impl NodeDescription {
    pub fn new(role: Role, guid: Guid, description: String, ports: u8) -> Self {
        Self {
            role,
            guid,
            system_guid: guid,
            vendor_id: DEFAULT_VENDOR,
            device_id: 1,
            description,
            ports,
            port_guids: Vec::new(),
        }
    }

    pub fn is_switch(&self) -> bool {
        matches!(self.role, Role::Switch { .. })
    }

    /// Unless listed, an adapter's port has the node's GUID plus its number. All the ports of a
    /// switch share the GUID of port 0.
    pub fn port_guid(&self, port: u8) -> Guid {
        let port = if self.is_switch() { 0 } else { port };
        let listed = self.port_guids.iter().find(|(number, _)| *number == port);
        listed.map_or(Guid(self.guid.0.wrapping_add(port.into())), |(_, guid)| *guid)
    }
}

impl Description {
    /// The default fabric: `host1` and `host2` on one switch, which has ports to spare.
    pub fn two_hosts() -> Self {
        let mut description = Self::default();
        let switch = description.add_switch("switch1", 16);
        for port in 1..=2 {
            let adapter = description.add_host(&format!("host{port}"));
            description.connect((adapter, 1), (switch, port));
        }
        description
    }

    /// Returns the switch's position among the nodes.
    pub fn add_switch(&mut self, name: &str, ports: u8) -> usize {
        self.add_node(Role::Switch { enhanced_port_zero: false }, name.into(), ports)
    }

    /// Adds a host with one adapter of one port, and returns the adapter's position.
    pub fn add_host(&mut self, name: &str) -> usize {
        self.hosts.push(name.into());
        self.add_adapter(self.hosts.len() - 1, &format!("{DEVICE_PREFIX}0"), 1)
    }

    /// Returns the adapter's position among the nodes.
    pub fn add_adapter(&mut self, host: usize, device: &str, ports: u8) -> usize {
        let description = format!("{} {device}", self.hosts[host]);
        self.add_node(Role::Adapter { host, device: device.into() }, description, ports)
    }

    /// Links two ports, each given as a node's position and a port number, at the default rate.
    pub fn connect(&mut self, one: (usize, u8), other: (usize, u8)) {
        let ends = [one, other].map(|(node, port)| LinkEnd { node, port });
        self.links.push(LinkDescription { ends, rate: LinkRate::default() });
    }

    fn add_node(&mut self, role: Role, description: String, ports: u8) -> usize {
        let position = self.nodes.len();
        self.nodes.push(NodeDescription::new(role, generated_guid(position), description, ports));
        position
    }
}

/// Whether `name` can name an adapter, and so a directory in sysfs.
pub fn is_device_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    name.len() < crate::limits::TEXT_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(allowed)
}
