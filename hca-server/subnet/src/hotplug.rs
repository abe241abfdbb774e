//! Adapters that come and go while the fabric runs. Only one process may plug and unplug.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::AcqRel;

use crate::layout::{get, get_index, header, limits, node, put, put_index};
use crate::{
    Host, LinkRate, Node, NodeDescription, NodeId, Port, PortId, Role, Subnet, generated_guid,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlugError {
    #[error("{host} already has a device {device}")]
    NameTaken { host: String, device: String },
    #[error("{0:?} is no device name: use 1 to 63 letters, digits, `_`, `-` or `.`")]
    BadName(String),
    #[error("`ports` is {0}; an added adapter can have 1 to {max}", max = limits::PORTS_PER_SPARE_ADAPTER)]
    PortCount(u8),
    #[error("{} added adapters are present, which is the maximum", limits::SPARE_ADAPTERS)]
    TooMany,
    #[error("the adapter needs {needed} free switch ports, and the fabric has {free}")]
    NoSwitchPort { needed: u8, free: usize },
}

impl<'a> Host<'a> {
    /// The first name, of `prefix` and a number, that none of the host's adapters has.
    pub fn unused_device_name(self, prefix: &str) -> String {
        let mut names = (0..).map(|number| format!("{prefix}{number}"));
        names.find(|name| self.adapter_named(name).is_none()).unwrap_or_default()
    }

    /// Plugs in a new adapter and cables its ports to free switch ports, if possible of a switch
    /// that the host is already on.
    pub fn plug_adapter(self, device: &str, ports: u8) -> Result<Node<'a>, PlugError> {
        self.check_new_adapter(device, ports)?;
        let subnet = self.subnet;
        let sockets: Vec<_> = self.free_switch_ports().take(ports.into()).collect();
        if sockets.len() < ports.into() {
            return Err(PlugError::NoSwitchPort { needed: ports, free: sockets.len() });
        }
        let (slot, serial) = subnet.take_spare_slot().ok_or(PlugError::TooMany)?;
        let role = Role::Adapter { host: self.index() as usize, device: device.into() };
        let guid = generated_guid(limits::NODES + serial);
        let description =
            NodeDescription::new(role, guid, format!("{} {device}", self.name()), ports);

        let node = subnet.spare_node(slot);
        let first_port =
            subnet.layout.sizes.ports + slot * usize::from(limits::PORTS_PER_SPARE_ADAPTER);
        let rows = (first_port as u32..).take(limits::PORTS_PER_SPARE_ADAPTER.into());
        rows.for_each(|id| Port::new(subnet, PortId(id)).erase());
        node.describe(&description, PortId(first_port as u32));
        put_index(&subnet.spare_hosts()[slot], self.index());
        put(&node.row[node::PRESENT], 1);
        for (port, socket) in node.ports().zip(sockets) {
            port.connect(socket, LinkRate::default());
            subnet.invalidate_routes();
            port.announce();
            socket.announce();
        }
        Ok(node)
    }

    fn check_new_adapter(self, device: &str, ports: u8) -> Result<(), PlugError> {
        if !crate::is_device_name(device) {
            Err(PlugError::BadName(device.into()))
        } else if self.adapter_named(device).is_some() {
            Err(PlugError::NameTaken { host: self.name(), device: device.into() })
        } else if !(1..=limits::PORTS_PER_SPARE_ADAPTER).contains(&ports) {
            Err(PlugError::PortCount(ports))
        } else {
            Ok(())
        }
    }

    fn free_switch_ports(self) -> impl Iterator<Item = Port<'a>> {
        let own: Vec<_> = self.ports().filter_map(|port| Some(port.peer()?.node().id())).collect();
        let mut switches: Vec<_> = self.subnet.nodes().filter(|node| node.is_switch()).collect();
        switches.sort_by_key(|switch| !own.contains(&switch.id()));
        let external_ports = switches.into_iter().flat_map(|switch| switch.ports().skip(1));
        external_ports.filter(|port| port.peer().is_none_or(|peer| !peer.node().is_present()))
    }
}

impl Node<'_> {
    /// Takes an adapter's links down and removes it from its host, for good. Its [`NodeId`] and
    /// [`PortId`]s still read as before, until hundreds of later adapters have used up the others.
    pub fn unplug(self) {
        if !self.is_switch() {
            self.ports().for_each(Port::set_unplugged);
            put(&self.row[node::PRESENT], 0);
            self.ports().for_each(Port::announce);
        }
    }
}

impl Port<'_> {
    fn erase(self) {
        let words = [self.row, self.tables(), self.subnet.counters(self.id())];
        words.into_iter().flatten().for_each(|word| put(word, 0));
    }
}

impl Subnet {
    /// The adapters in the spare rows, present or not, with their hosts.
    pub(crate) fn plugged_adapters(&self) -> impl Iterator<Item = (Node<'_>, u32)> {
        let used = get(&self.words()[header::PLUGGED]) as usize;
        let slots = self.spare_hosts().iter().enumerate().take(used);
        slots.filter_map(|(slot, host)| get_index(host).map(|host| (self.spare_node(slot), host)))
    }

    /// The slots take turns. Returns one, and a number that no other adapter has had.
    fn take_spare_slot(&self) -> Option<(usize, usize)> {
        (0..limits::SPARE_ADAPTERS)
            .map(|_| self.words()[header::PLUGGED].fetch_add(1, AcqRel) as usize)
            .map(|serial| (serial % limits::SPARE_ADAPTERS, serial))
            .find(|(slot, _)| !self.spare_node(*slot).is_present())
    }

    fn spare_node(&self, slot: usize) -> Node<'_> {
        Node::new(self, NodeId((self.layout.sizes.nodes + slot) as u32))
    }

    fn spare_hosts(&self) -> &[AtomicU64] {
        self.layout.spare_hosts.row(self.words(), 0)
    }
}
