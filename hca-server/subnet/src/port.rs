//! Ports and their addresses.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use softib_wire::{Gid, Guid, Lid, Mtu};

use crate::layout::{get, get_index, limits, port};
use crate::{LinkLayer, LinkRate, Node, NodeId, Subnet};

softib_wire::name! {
    /// Names one port among all those of the subnet. The numbers are dense, so they can index arrays.
    PortId(u32)
}

#[derive(Clone, Copy)]
pub struct Port<'a> {
    pub(crate) subnet: &'a Subnet,
    id: PortId,
    pub(crate) row: &'a [AtomicU64],
}

impl<'a> Port<'a> {
    #[inline]
    pub(crate) fn new(subnet: &'a Subnet, id: PortId) -> Self {
        Self { subnet, id, row: subnet.layout.ports.row(subnet.words(), id.0 as usize) }
    }

    #[inline]
    pub fn id(self) -> PortId {
        self.id
    }

    #[inline]
    pub fn node(self) -> Node<'a> {
        Node::new(self.subnet, NodeId(get_index(&self.row[port::NODE]).unwrap_or_default()))
    }

    #[inline]
    pub fn number(self) -> u8 {
        let node = self.node();
        (self.id.0.wrapping_sub(node.first_port().0) as u8).wrapping_add(node.lowest_port_number())
    }

    /// Whether packets can begin and end here: at an adapter's port, or a switch's port 0.
    pub fn is_end_port(self) -> bool {
        self.end_port().id == self.id
    }

    /// The port whose addresses this one goes by: itself, or its switch's port 0.
    #[inline]
    pub fn end_port(self) -> Self {
        let node = self.node();
        if node.is_switch() { Self::new(self.subnet, node.first_port()) } else { self }
    }

    pub fn guid(self) -> Guid {
        Guid(get(&self.row[port::GUID]))
    }

    /// The base LID; 0 until a manager gives one.
    pub fn lid(self) -> Lid {
        self.end_port().settings().lid
    }

    /// Whether `lid` is one of the 2^LMC that this port answers to.
    pub fn has_lid(self, lid: Lid) -> bool {
        let settings = self.end_port().settings();
        let lmc = settings.lmc & 7;
        settings.lid.is_unicast() && lid.0 >> lmc == settings.lid.0 >> lmc
    }

    /// The width and speed of the cable, or of the last one.
    pub fn rate(self) -> LinkRate {
        LinkRate::from_word(get(&self.row[port::RATE]))
    }

    /// The active MTU.
    pub fn mtu(self) -> Mtu {
        Mtu::try_from(self.settings().neighbor_mtu).unwrap_or(limits::MTU)
    }

    /// `PortInfo:CapabilityMask` of an end port.
    pub fn capability_mask(self) -> u32 {
        use softib_wire::mad::smp::capability::*;
        const MANAGED: u32 = TRAPS
            | SERVICE_LEVEL_MAPPING
            | SYSTEM_IMAGE_GUID
            | EXTENDED_SPEEDS
            | CAPABILITY_MASK2
            | CAPABILITY_MASK_NOTICE
            | OTHER_LOCAL_CHANGES_NOTICE;
        const ADAPTER: u32 = AUTOMATIC_MIGRATION | COMMUNICATION_MANAGEMENT | CLIENT_REREGISTRATION;
        let built_in = match self.subnet.link_layer {
            // Without subnet management, software has nobody to announce itself to.
            LinkLayer::Roce => return COMMUNICATION_MANAGEMENT | IP_BASED_GIDS,
            LinkLayer::InfiniBand if self.node().is_switch() => MANAGED | MULTICAST_TABLE_TOP,
            LinkLayer::InfiniBand => MANAGED | ADAPTER,
        };
        built_in | self.software_capabilities()
    }

    /// `PortInfo:CapabilityMask2` of an end port.
    pub fn capability_mask2(self) -> u16 {
        use softib_wire::mad::smp::capability2::*;
        WIDTH_2X | SPEED_HDR | SPEED_NDR
    }

    /// The bits of `PortInfo:CapabilityMask` that the host's software has turned on.
    pub fn software_capabilities(self) -> u32 {
        get(&self.row[port::CAPABILITIES]) as u32
    }

    pub fn change_software_capabilities(self, set: u32, clear: u32) {
        let change = |old: u64| Some((old | u64::from(set)) & !u64::from(clear));
        let _always_stored = self.row[port::CAPABILITIES].fetch_update(AcqRel, Acquire, change);
        self.announce();
    }

    /// The manager asks this port's clients to register with it again.
    pub fn request_reregistration(self) {
        self.row[port::REREGISTRATIONS].fetch_add(1, AcqRel);
        self.announce();
    }

    /// An entry of the GID table, which has [`limits::GUIDS_PER_PORT`]; `None` if it is empty.
    ///
    /// On Ethernet, entry 0 is link-local and entry 1 is the host's address.
    pub fn gid(self, index: usize) -> Option<Gid> {
        match (self.subnet.link_layer, index) {
            (LinkLayer::InfiniBand, _) => {
                let guid = self.guid_at(index).filter(|guid| guid.0 != 0)?;
                Some(Gid::new(self.end_port().settings().gid_prefix, guid))
            }
            (LinkLayer::Roce, 0) => {
                // Every fabric has the same GUIDs. One that can meet others must not take their
                // link-local GIDs for its own.
                let bound = self.subnet.bound_address().map(Gid::from).unwrap_or_default();
                let salt = (bound.prefix() ^ bound.guid().0).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                Some(Gid::new(Gid::DEFAULT_PREFIX, Guid(self.guid().0 ^ salt)))
            }
            (LinkLayer::Roce, 1) => {
                let host = self.node().host()?;
                let bound = self.subnet.bound_address().filter(|_| host.index() == 0);
                Some(bound.unwrap_or(IpAddr::V4(host.address())).into())
            }
            (LinkLayer::Roce, _) => None,
        }
    }

    pub fn gid_index(self, gid: Gid) -> Option<usize> {
        (0..limits::GUIDS_PER_PORT).find(|index| self.gid(*index) == Some(gid))
    }

    #[inline]
    pub(crate) fn is_in_use(self) -> bool {
        get(&self.row[port::NODE]) != 0
    }
}

/// `host1 softib0 port 1`, or `switch "leaf3" port 7`.
impl fmt::Display for Port<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.node(), self.number())
    }
}
