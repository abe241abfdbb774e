//! The ways through the subnet that an engine has lately used.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use softib_subnet::{Flow, Hop, LinkLayer, Loss, NodeId, PortId, Subnet};
use softib_wire::{Gid, Lid, Mtu, PKey};

use crate::state::Path;

/// An engine forgets all its ways rather than keep more.
const MOST_WAYS: usize = 1 << 16;

/// Where a path leads while the subnet stays as it is.
pub struct Way {
    pub node: u32,
    pub path: Path,
    pub source_lid: Lid,
    pub source_gid: Gid,
    pub pkey: PKey,
    /// The source port's.
    pub mtu: Mtu,
    pub end: Result<End, Loss>,
    /// Packets and bytes that the ports' counters do not show yet: two engines that counted each
    /// message would fight over the counters' cache lines.
    uncounted: Cell<(u64, u64)>,
}

pub struct End {
    /// One port, or for a multicast group, any number.
    pub ports: Vec<PortId>,
    /// The adapter and the port number of the first.
    pub node: u32,
    pub port_number: u8,
    /// The bits of the destination LID that its port's base LID does not have.
    pub path_bits: u8,
    pub mtu: Mtu,
    /// Whether the port has the GID to which a global packet is sent.
    pub has_gid: bool,
    pub hops: Vec<Hop>,
}

impl Way {
    fn find(subnet: &Subnet, node: u32, path: Path, is_subnet_management: bool) -> Option<Self> {
        let (source, route) = (subnet.node(NodeId(node))?.port(path.port)?, path.route);
        let pkey = source.pkey(path.pkey_index.into()).unwrap_or_default();
        let flow = if is_subnet_management {
            Flow::SubnetManagement
        } else {
            Flow::Data { pkey, service_level: route.service_level }
        };
        let end = if is_multicast(subnet, &path) {
            source.route_multicast(route.destination_lid, flow).map(|tree| {
                let ports = tree.destinations.into_iter().chain([source.id()]).collect();
                End {
                    ports,
                    node,
                    port_number: path.port,
                    path_bits: 0,
                    mtu: source.mtu(),
                    has_gid: true,
                    hops: tree.hops,
                }
            })
        } else {
            source.route(route.destination_lid, route.destination_gid, flow).map(|found| {
                let port = subnet.port(found.destination).unwrap_or(source);
                let has_gid = !route.is_global() || port.gid_index(route.destination_gid).is_some();
                let (node, port_number) = (port.node().id().0, port.number());
                let path_bits = route.destination_lid.0.saturating_sub(port.lid().0) as u8;
                End {
                    ports: vec![port.id()],
                    node,
                    port_number,
                    path_bits,
                    mtu: found.mtu,
                    has_gid,
                    hops: found.hops,
                }
            })
        };
        let with_path_bits = Lid(source.lid().0 | u16::from(route.source_path_bits));
        Some(Self {
            node,
            path,
            source_lid: if source.has_lid(with_path_bits) { with_path_bits } else { source.lid() },
            source_gid: source.gid(route.source_gid_index.into()).unwrap_or_default(),
            pkey,
            mtu: source.mtu(),
            end,
            uncounted: Cell::default(),
        })
    }

    #[inline]
    pub fn count(&self, packets: u64, bytes: u64) {
        let (earlier_packets, earlier_bytes) = self.uncounted.get();
        self.uncounted.set((earlier_packets + packets, earlier_bytes + bytes));
    }

    #[inline]
    pub fn has_uncounted(&self) -> bool {
        self.uncounted.get().0 > 0
    }

    /// Adds the traffic so far to the ports' counters.
    pub fn settle(&self, subnet: &Subnet) {
        let (packets, bytes) = self.uncounted.take();
        match &self.end {
            Ok(end) if is_multicast(subnet, &self.path) => {
                subnet.count_multicast_traffic(&end.hops, packets, bytes)
            }
            Ok(end) => subnet.count_traffic(&end.hops, packets, bytes),
            Err(loss) => loss.count(subnet, packets, bytes),
        }
    }
}

pub fn is_multicast(subnet: &Subnet, path: &Path) -> bool {
    match subnet.link_layer() {
        LinkLayer::InfiniBand => path.route.destination_lid.is_multicast(),
        LinkLayer::Roce => path.route.destination_gid.is_multicast(),
    }
}

#[derive(Default)]
pub struct Ways {
    generation: u64,
    known: FxHashMap<(u32, Path), Rc<Way>>,
    /// Those with traffic that is not counted yet.
    unsettled: Vec<Rc<Way>>,
}

impl Ways {
    /// `None` if the adapter has no such port. Subnet management's ways are not remembered.
    #[inline]
    pub fn find(
        &mut self,
        subnet: &Subnet,
        node: u32,
        path: &Path,
        is_subnet_management: bool,
    ) -> Option<Rc<Way>> {
        let generation = subnet.generation();
        if generation != self.generation || self.known.len() > MOST_WAYS {
            self.known.clear();
            self.generation = generation;
        }
        if let Some(way) = self.known.get(&(node, *path)).filter(|_| !is_subnet_management) {
            return Some(Rc::clone(way));
        }
        let way = Rc::new(Way::find(subnet, node, *path, is_subnet_management)?);
        if !is_subnet_management {
            self.known.insert((node, *path), Rc::clone(&way));
        }
        Some(way)
    }

    #[inline]
    pub fn count(&mut self, way: &Rc<Way>, packets: u64, bytes: u64) {
        if packets > 0 {
            if !way.has_uncounted() {
                self.unsettled.push(Rc::clone(way));
            }
            way.count(packets, bytes);
        }
    }

    pub fn settle(&mut self, subnet: &Subnet) {
        self.unsettled.drain(..).for_each(|way| way.settle(subnet));
    }
}
