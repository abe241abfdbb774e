//! From a description to the shared memory.

use softib_ipc::memory::{MemoryError, SharedMemory};

use crate::layout::{
    Layout, Sizes, get, header, host, limits, node, port, put, put_index, put_text, switch_tables,
};
use crate::{
    Description, Host, LinkDescription, LinkEnd, LinkLayer, LinkRate, Node, NodeDescription,
    NodeId, Port, PortId, Role, Subnet,
};

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("there are {count} {what}; the maximum is {}", limits::NODES)]
    TooMany { what: &'static str, count: usize },
    #[error("node {node} has {ports} ports; it can have 1 to {}", limits::PORTS_PER_NODE)]
    PortCount { node: usize, ports: u8 },
    #[error("node {node} belongs to host {host}, which is not described")]
    UnknownHost { node: usize, host: usize },
    #[error("a link ends at port {} of node {}, which is missing or has a link", .0.port, .0.node)]
    LinkEnd(LinkEnd),
    #[error("cannot make the subnet's shared memory: {0}")]
    Memory(#[from] MemoryError),
}

impl Subnet {
    /// Builds the subnet as it is at power-on: on InfiniBand, cabled ports are in INIT and have no
    /// LID.
    pub fn build(description: &Description, link_layer: LinkLayer) -> Result<Self, BuildError> {
        check(description)?;
        let sizes = Sizes {
            hosts: description.hosts.len(),
            nodes: description.nodes.len(),
            ports: description.nodes.iter().map(port_rows).sum(),
            switch_words: description.nodes.iter().map(table_words).sum(),
        };
        let layout = Layout::new(sizes);
        let (memory, file) = SharedMemory::create("softib-subnet", layout.words * 8)?;
        let subnet = Self::over(&memory, file, layout, link_layer)?;
        subnet.write_header();
        for (host, name) in subnet.hosts().zip(&description.hosts) {
            put_text(&host.row[host::NAME], name);
        }
        subnet.write_nodes(&description.nodes);
        description.links.iter().try_for_each(|link| subnet.write_link(link))?;
        Ok(subnet)
    }

    fn write_header(&self) {
        let sizes = self.layout.sizes;
        for (word, value) in [
            (header::ETHERNET, usize::from(self.link_layer == LinkLayer::Roce)),
            (header::HOSTS, sizes.hosts),
            (header::NODES, sizes.nodes),
            (header::PORTS, sizes.ports),
            (header::SWITCH_WORDS, sizes.switch_words),
            (header::GENERATION, 1),
        ] {
            put(&self.words()[word], value as u64);
        }
    }

    /// Goes backwards, so that each host's list of adapters comes out in order.
    fn write_nodes(&self, nodes: &[NodeDescription]) {
        let Sizes { mut ports, mut switch_words, .. } = self.layout.sizes;
        for (position, description) in nodes.iter().enumerate().rev() {
            ports -= port_rows(description);
            switch_words -= table_words(description);
            let node = Node::new(self, NodeId(position as u32));
            node.describe(description, PortId(ports as u32));
            put(&node.row[node::TABLES], switch_words as u64);
            put(&node.row[node::PRESENT], 1);
            if let Role::Adapter { host, .. } = description.role {
                let first = &Host::new(self, host as u32).row[host::FIRST_ADAPTER];
                put(&node.row[node::NEXT_ADAPTER], get(first));
                put_index(first, node.id().0);
            }
        }
    }

    fn write_link(&self, link: &LinkDescription) -> Result<(), BuildError> {
        let free_port = |end: LinkEnd| {
            let node = u32::try_from(end.node).ok().and_then(|id| self.node(NodeId(id)));
            node.and_then(|node| node.port(end.port))
                .filter(|port| {
                    end.port != 0 && port.peer().is_none() && link.ends[0] != link.ends[1]
                })
                .ok_or(BuildError::LinkEnd(end))
        };
        free_port(link.ends[0])?.connect(free_port(link.ends[1])?, link.rate);
        Ok(())
    }
}

impl Node<'_> {
    pub(crate) fn describe(self, description: &NodeDescription, first_port: PortId) {
        match &description.role {
            Role::Adapter { host, device } => {
                put_index(&self.row[node::HOST], *host as u32);
                put_text(&self.row[node::DEVICE_NAME], device);
            }
            Role::Switch { enhanced_port_zero } => {
                put(&self.row[node::ENHANCED_PORT_ZERO], (*enhanced_port_zero).into());
            }
        }
        put(&self.row[node::GUID], description.guid.0);
        put(&self.row[node::SYSTEM_GUID], description.system_guid.0);
        put(&self.row[node::VENDOR], description.vendor_id.into());
        put(&self.row[node::DEVICE], description.device_id.into());
        put_text(&self.row[node::DESCRIPTION], &description.description);
        put(&self.row[node::FIRST_PORT], first_port.0.into());
        put(&self.row[node::PORTS], description.ports.into());
        for (number, port) in (self.lowest_port_number()..=u8::MAX).zip(self.ports()) {
            put(&port.row[port::GUID], description.port_guid(number).0);
            put(&port.row[port::RATE], LinkRate::default().to_word());
            put_index(&port.row[port::NODE], self.id().0);
        }
    }
}

impl Port<'_> {
    /// The cable exists once both ends name each other, that is, with the last store.
    pub(crate) fn connect(self, peer: Self, rate: LinkRate) {
        for (end, other) in [(self, peer), (peer, self)] {
            put(&end.row[port::RATE], rate.to_word());
            // A switch's port 0 must not be what limits the rate of a path to it.
            let port_zero = end.end_port();
            if rate.megabits() > port_zero.rate().megabits() {
                put(&port_zero.row[port::RATE], rate.to_word());
            }
            put_index(&end.row[port::PEER], other.id().0);
        }
    }
}

fn check(description: &Description) -> Result<(), BuildError> {
    for (what, count) in [("hosts", description.hosts.len()), ("nodes", description.nodes.len())] {
        if count > limits::NODES {
            return Err(BuildError::TooMany { what, count });
        }
    }
    for (node, NodeDescription { role, ports, .. }) in description.nodes.iter().enumerate() {
        if !(1..=limits::PORTS_PER_NODE).contains(ports) {
            return Err(BuildError::PortCount { node, ports: *ports });
        }
        if let Role::Adapter { host, .. } = *role
            && host >= description.hosts.len()
        {
            return Err(BuildError::UnknownHost { node, host });
        }
    }
    Ok(())
}

fn port_rows(node: &NodeDescription) -> usize {
    usize::from(node.ports) + usize::from(node.is_switch())
}

fn table_words(node: &NodeDescription) -> usize {
    if node.is_switch() { switch_tables::words(node.ports) } else { 0 }
}
