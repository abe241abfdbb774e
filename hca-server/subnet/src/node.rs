//! Nodes: adapters and switches.

use std::fmt;
use std::sync::atomic::AtomicU64;

use softib_wire::Guid;

use crate::layout::{get, get_bytes, get_index, get_text, limits, node, put, put_text};
use crate::{Host, Port, PortId, Subnet};

softib_wire::name! {
    /// A node's position in the description. Hot-plugged adapters come after the described nodes.
    NodeId(u32)
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(crate) subnet: &'a Subnet,
    id: NodeId,
    pub(crate) row: &'a [AtomicU64],
}

impl<'a> Node<'a> {
    #[inline]
    pub(crate) fn new(subnet: &'a Subnet, id: NodeId) -> Self {
        Self { subnet, id, row: subnet.layout.nodes.row(subnet.words(), id.0 as usize) }
    }

    pub fn id(self) -> NodeId {
        self.id
    }

    /// False once an adapter has been unplugged.
    pub fn is_present(self) -> bool {
        get(&self.row[node::PRESENT]) != 0
    }

    #[inline]
    pub fn is_switch(self) -> bool {
        get(&self.row[node::HOST]) == 0
    }

    /// A switch has no host.
    pub fn host(self) -> Option<Host<'a>> {
        self.subnet.host(get_index(&self.row[node::HOST])?)
    }

    /// The name by which an adapter's host knows it, such as `mlx5_0`; empty for a switch.
    pub fn device_name(self) -> String {
        get_text(&self.row[node::DEVICE_NAME])
    }

    pub fn guid(self) -> Guid {
        Guid(get(&self.row[node::GUID]))
    }

    pub fn system_guid(self) -> Guid {
        Guid(get(&self.row[node::SYSTEM_GUID]))
    }

    pub fn set_system_guid(self, guid: Guid) {
        put(&self.row[node::SYSTEM_GUID], guid.0);
        self.ports().for_each(Port::announce);
    }

    pub fn vendor_id(self) -> u32 {
        get(&self.row[node::VENDOR]) as u32
    }

    pub fn device_id(self) -> u16 {
        get(&self.row[node::DEVICE]) as u16
    }

    pub fn has_enhanced_port_zero(self) -> bool {
        get(&self.row[node::ENHANCED_PORT_ZERO]) != 0
    }

    pub fn description(self) -> String {
        get_text(&self.row[node::DESCRIPTION])
    }

    /// The `NodeDescription` attribute.
    pub fn description_bytes(self) -> [u8; limits::TEXT_BYTES] {
        let mut bytes = [0; limits::TEXT_BYTES];
        get_bytes(&self.row[node::DESCRIPTION], &mut bytes);
        bytes
    }

    pub fn set_description(self, description: &str) {
        put_text(&self.row[node::DESCRIPTION], description);
        self.ports().for_each(Port::announce);
    }

    /// The number of external ports: a switch's port 0 does not count.
    #[inline]
    pub fn port_count(self) -> u8 {
        get(&self.row[node::PORTS]) as u8
    }

    #[inline]
    pub fn port(self, number: u8) -> Option<Port<'a>> {
        let offset = number.checked_sub(self.lowest_port_number())?;
        (number <= self.port_count())
            .then(|| Port::new(self.subnet, PortId(self.first_port().0 + u32::from(offset))))
    }

    /// In order of their numbers, a switch's port 0 included.
    pub fn ports(self) -> impl Iterator<Item = Port<'a>> {
        (self.lowest_port_number()..=self.port_count()).filter_map(move |number| self.port(number))
    }

    #[inline]
    pub(crate) fn lowest_port_number(self) -> u8 {
        u8::from(!self.is_switch())
    }

    #[inline]
    pub(crate) fn first_port(self) -> PortId {
        PortId(get(&self.row[node::FIRST_PORT]) as u32)
    }

    pub(crate) fn next_adapter(self) -> Option<Self> {
        get_index(&self.row[node::NEXT_ADAPTER]).map(|id| Self::new(self.subnet, NodeId(id)))
    }
}

/// `host1 softib0`, or `switch "leaf3"`.
impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.host(), self.description()) {
            (Some(host), _) => write!(f, "{} {}", host.name(), self.device_name()),
            (None, description) if description.is_empty() => write!(f, "switch {}", self.guid()),
            (None, description) => write!(f, "switch {description:?}"),
        }
    }
}
