//! The ways through the subnet that an engine has lately used.

use std::cell::{Cell, OnceCell};
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use softib_hca_protocol::queues::Route;
use softib_subnet::{Flow, Hop, LinkLayer, Loss, NodeId, Port, PortId, PortState, Subnet};
use softib_wire::grh::GlobalRoute;
use softib_wire::packet::{Envelope, LocalRoute};
use softib_wire::{Gid, Lid, Mtu, PKey};

use crate::state::Path;

/// An engine forgets all its ways rather than keep more.
const MOST_WAYS: usize = 1 << 16;

/// Stands for the adapter of another machine.
const OUTSIDE: u32 = u32::MAX;
/// What Linux gives a packet, and what a receiver is told of one that has crossed a network.
const HOP_LIMIT: u8 = 64;

/// Where a path leads while the subnet stays as it is.
pub struct Way {
    pub node: u32,
    pub path: Path,
    /// The port where it begins, or where it comes into the fabric.
    pub source: PortId,
    pub source_lid: Lid,
    pub source_gid: Gid,
    pub pkey: PKey,
    /// The source port's.
    pub mtu: Mtu,
    pub end: Result<End, Loss>,
    /// Packets and bytes that the ports' counters do not show yet: two engines that counted each
    /// message would fight over the counters' cache lines.
    uncounted: Cell<(u64, u64)>,
    ports: OnceCell<Vec<u32>>,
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
        let source_gid = source.gid(route.source_gid_index.into()).unwrap_or_default();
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
        } else if source.leads_outside(route.destination_gid) {
            source.check_way_out(source_gid, route.destination_gid).map(|()| End {
                ports: Vec::new(),
                node: OUTSIDE,
                port_number: 0,
                path_bits: 0,
                mtu: source.mtu(),
                has_gid: true,
                hops: outward_hop(source),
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
            source: source.id(),
            source_lid: if source.has_lid(with_path_bits) { with_path_bits } else { source.lid() },
            source_gid,
            pkey,
            mtu: source.mtu(),
            end,
            uncounted: Cell::default(),
            ports: OnceCell::new(),
        })
    }

    /// The way of packets from another machine to the port that has the address `local`.
    fn inward(subnet: &Subnet, peer: IpAddr, local: IpAddr, pkey: PKey) -> Option<Self> {
        let port =
            subnet.port_with_gid(local.into()).filter(|port| port.state() == PortState::Active)?;
        let route = Route {
            destination_gid: local.into(),
            global: 1,
            hop_limit: HOP_LIMIT,
            ..Route::default()
        };
        let hops =
            outward_hop(port).into_iter().map(|hop| Hop { from: hop.to, to: hop.from }).collect();
        let end = End {
            ports: vec![port.id()],
            node: port.node().id().0,
            port_number: port.number(),
            path_bits: 0,
            mtu: port.mtu(),
            has_gid: true,
            hops,
        };
        Some(Self {
            node: OUTSIDE,
            path: Path { route, ..Path::default() },
            source: port.id(),
            source_lid: Lid(0),
            source_gid: peer.into(),
            pkey,
            mtu: port.mtu(),
            end: Ok(end),
            uncounted: Cell::default(),
            ports: OnceCell::new(),
        })
    }

    #[inline]
    pub fn leaves_fabric(&self) -> bool {
        self.end.as_ref().is_ok_and(|end| end.node == OUTSIDE)
    }

    /// Whether it leaves the fabric or comes into it.
    pub fn crosses_network(&self) -> bool {
        self.node == OUTSIDE || self.leaves_fabric()
    }

    /// The ports at both ends of each link that it crosses, as the tap wants them.
    pub fn ports(&self) -> &[u32] {
        let hops = self.end.as_ref().map_or_else(|loss| &loss.hops, |end| &end.hops);
        self.ports.get_or_init(|| hops.iter().flat_map(|hop| [hop.from.0, hop.to.0]).collect())
    }

    #[inline]
    pub fn global_route(&self) -> GlobalRoute {
        let Route { traffic_class, flow_label, hop_limit, destination_gid, .. } = self.path.route;
        GlobalRoute {
            traffic_class,
            flow_label,
            transport_bytes: 0,
            hop_limit,
            source: self.source_gid,
            destination: destination_gid,
        }
    }

    /// The outer headers of its packets. The source port counts only on RoCEv2.
    #[inline]
    pub fn envelope(&self, subnet: &Subnet, source_port: u16) -> Envelope {
        let (route, global) = (&self.path.route, self.global_route());
        let local = LocalRoute {
            lane: 0,
            service_level: route.service_level,
            source: self.source_lid,
            destination: route.destination_lid,
        };
        match subnet.link_layer() {
            LinkLayer::InfiniBand => {
                Envelope::InfiniBand { local, global: route.is_global().then_some(global) }
            }
            LinkLayer::Roce => Envelope::Roce { route: global, source_port },
        }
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

/// The port's cable stands for the way to the real network, for counters and faults.
fn outward_hop(port: Port<'_>) -> Vec<Hop> {
    port.peer().map(|peer| Hop { from: port.id(), to: peer.id() }).into_iter().collect()
}

pub fn is_multicast(subnet: &Subnet, path: &Path) -> bool {
    match subnet.link_layer() {
        LinkLayer::InfiniBand => path.route.destination_lid.is_multicast(),
        LinkLayer::Roce => path.route.destination_gid.is_multicast(),
    }
}

/// An adapter and a path as whole words, which are quicker to hash than their fields.
type Name = (u64, u64, u64, u64, u64);

#[inline]
fn name(node: u32, path: &Path) -> Name {
    let words: [u64; 4] = zerocopy::transmute!(path.route);
    let rest = u64::from(node) << 32
        | u64::from(path.pkey_index) << 16
        | u64::from(path.port) << 8
        | u64::from(path.timeout);
    (words[0], words[1], words[2], words[3], rest)
}

#[derive(Default)]
pub struct Ways {
    generation: u64,
    known: FxHashMap<Name, Rc<Way>>,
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
        self.forget_stale(subnet);
        if let Some(way) = self.known.get(&name(node, path)).filter(|_| !is_subnet_management) {
            return Some(Rc::clone(way));
        }
        let way = Rc::new(Way::find(subnet, node, *path, is_subnet_management)?);
        if !is_subnet_management {
            self.known.insert(name(node, path), Rc::clone(&way));
        }
        Some(way)
    }

    /// `None` if no active port has the address `local`.
    #[inline]
    pub fn find_inward(
        &mut self,
        subnet: &Subnet,
        peer: IpAddr,
        local: IpAddr,
        pkey: PKey,
    ) -> Option<Rc<Way>> {
        self.forget_stale(subnet);
        let route = Route { destination_gid: peer.into(), ..Route::default() };
        Some(Rc::clone(
            match self
                .known
                .entry(name(OUTSIDE, &Path { route, pkey_index: pkey.0, ..Path::default() }))
            {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    place.insert(Rc::new(Way::inward(subnet, peer, local, pkey)?))
                }
            },
        ))
    }

    #[inline]
    fn forget_stale(&mut self, subnet: &Subnet) {
        let generation = subnet.generation();
        if generation != self.generation || self.known.len() > MOST_WAYS {
            self.known.clear();
            self.generation = generation;
        }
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
