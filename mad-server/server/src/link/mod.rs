//! Carries one MAD from port to port, over the same routes as data. Every MAD passes here.

mod directed;
mod tapped;

use rustc_hash::FxHashMap;
use softib_mad_protocol::{Address, PortId};
use softib_subnet::{Flow, LinkLayer, Loss, Port, Route, Subnet};
use softib_tap::Tap;
use softib_wire::grh::GlobalRoute;
use softib_wire::mad::{Class, MAD_SIZE, Mad};
use softib_wire::{Gid, Lid, PKey, QKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::tapped::Departure;

/// A MAD with its local route, base transport and datagram headers, and its invariant CRC.
const PACKET_BYTES: u64 = MAD_SIZE as u64 + 8 + 12 + 8 + 4;
const GLOBAL_HEADER_BYTES: u64 = GlobalRoute::BYTES as u64;

/// A queue pair's number and keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct QueuePair {
    pub qpn: Qpn,
    pub qkey: QKey,
    /// Zero if each MAD's address chooses among the port's.
    pub pkey: PKey,
    pub reserved: u16,
}

impl QueuePair {
    pub const SUBNET_MANAGEMENT: Self = Self::new(Qpn::SUBNET_MANAGEMENT, QKey(0), PKey(0));
    pub const GENERAL_SERVICES: Self =
        Self::new(Qpn::GENERAL_SERVICES, QKey::GENERAL_SERVICES, PKey(0));

    pub const fn new(qpn: Qpn, qkey: QKey, pkey: PKey) -> Self {
        Self { qpn, qkey, pkey, reserved: 0 }
    }

    pub fn is_subnet_management(&self) -> bool {
        self.qpn == Qpn::SUBNET_MANAGEMENT
    }

    /// The Q_Key in its packets to `address`.
    pub fn qkey_for(&self, address: &Address) -> QKey {
        if address.qkey.is_controlled() { self.qkey } else { address.qkey }
    }

    /// The P_Key in its packets from `source` to `address`.
    fn pkey_for(&self, source: Port<'_>, address: &Address) -> Result<PKey, Dropped> {
        let pkey =
            if self.pkey.0 == 0 { source.pkey(address.pkey_index.into()) } else { Some(self.pkey) };
        pkey.filter(|pkey| pkey.partition() != 0).ok_or(Dropped::NoPKey(address.pkey_index))
    }
}

/// What the packet's headers tell the port that it reaches.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Arrival {
    /// The way back, but for the P_Key's index.
    pub address: Address,
    /// The port by which it came into the node.
    pub entry: PortId,
    /// The queue pair that it asks for, and the keys that it shows, which are still to be checked.
    pub wanted: QueuePair,
}

impl Arrival {
    pub fn new(address: Address, entry: PortId, wanted: QueuePair) -> Self {
        Self { address, entry, wanted }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Dropped {
    #[error(transparent)]
    Route(#[from] Loss),
    #[error("fault {fault} hit it")]
    Injected { fault: u32 },
    #[error("only QP1 can send to an application's queue pair, or out of the fabric")]
    NotFromQp1,
    #[error("the send queue of QP1 is full")]
    Congestion,
    #[error("its port does not exist")]
    NoPort,
    #[error("entry {0} of the port's P_Key table is empty")]
    NoPKey(u16),
    #[error("entry {0} of the port's GID table is empty")]
    NoGid(u8),
    #[error("the port that it reached does not have GID {0}")]
    WrongGid(Gid),
    #[error("on Ethernet it needs a GID")]
    NeedsGid,
    #[error("its directed route has hop pointer {pointer} and hop count {count}")]
    Hops { pointer: u8, count: u8 },
    #[error("its directed route goes on by LID from an adapter")]
    NotASwitch,
}

/// A MAD that gets through.
pub struct Passage {
    pub arrival: Arrival,
    /// In nanoseconds. Only faults delay or duplicate it.
    pub delay: u64,
    pub copies: u8,
}

pub struct Link<'a> {
    subnet: &'a Subnet,
    tap: Tap,
    /// The ports at both ends of each link that the last MAD crossed.
    trail: Vec<u32>,
    /// How many MADs the tap has seen, by source, destination and class.
    flows: FxHashMap<(PortId, Option<PortId>, Class), u32>,
    /// A restart forgets those counts. This keeps it from meeting the same faults again.
    restarts: u32,
}

impl<'a> Link<'a> {
    pub fn new(subnet: &'a Subnet, tap: Tap, restarts: u32) -> Self {
        Self { subnet, tap, trail: Vec::new(), flows: FxHashMap::default(), restarts }
    }

    /// Takes `mad` to its destination, counting it on every link. A directed route's hop pointer
    /// and return path change on the way.
    pub fn carry(
        &mut self,
        from: &QueuePair,
        to: &Address,
        mad: &mut Mad,
    ) -> Result<Passage, Dropped> {
        let source = self.subnet.port(to.port).ok_or(Dropped::NoPort)?;
        let as_sent = self.tap.is_active().then_some(*mad);
        self.trail.clear();
        let outcome = if !from.is_subnet_management() {
            self.carry_general(source, from, to)
        } else if mad.class() == Class::SUBNET_DIRECTED_ROUTE {
            self.carry_directed(source, to.lid, mad)
        } else {
            self.carry_lid_routed(source, to)
        };
        // What never leaves its node meets no fault.
        match as_sent.filter(|_| !self.trail.is_empty()) {
            Some(mad) => self.pass_tap(&Departure { source, from, to, mad: &mad }, outcome),
            None => outcome.map(|arrival| Passage { arrival, delay: 0, copies: 1 }),
        }
    }

    /// Checks that the local port has what the address asks of it.
    pub fn check_source(&self, from: &QueuePair, to: &Address) -> Result<(), Dropped> {
        let source = self
            .subnet
            .port(to.port)
            .filter(|port| port.node().is_present())
            .ok_or(Dropped::NoPort)?;
        from.pkey_for(source, to)?;
        self.source_gid(source, to).map(drop)
    }

    fn carry_lid_routed(&mut self, source: Port<'a>, to: &Address) -> Result<Arrival, Dropped> {
        let route =
            self.travel(source.route_to_lid(to.lid, Flow::SubnetManagement), PACKET_BYTES)?;
        let path_bits = path_bits(self.destination(&route)?, to.lid);
        let address =
            Address::subnet_management(route.destination, source_lid(source, to.path_bits));
        Ok(Arrival::new(
            Address { path_bits, ..address },
            route.entry(),
            QueuePair::SUBNET_MANAGEMENT,
        ))
    }

    fn carry_general(
        &mut self,
        source: Port<'a>,
        from: &QueuePair,
        to: &Address,
    ) -> Result<Arrival, Dropped> {
        let (pkey, source_gid) = (from.pkey_for(source, to)?, self.source_gid(source, to)?);
        let bytes = PACKET_BYTES + if to.is_global() { GLOBAL_HEADER_BYTES } else { 0 };
        let flow = Flow::Data { pkey, service_level: to.service_level & 0xf };
        let route = self.travel(source.route(to.lid, to.gid, flow), bytes)?;
        let destination = self.destination(&route)?;
        let mut address = Address {
            port: route.destination,
            qpn: from.qpn,
            qkey: from.qkey_for(to),
            lid: source_lid(source, to.path_bits),
            path_bits: path_bits(destination, to.lid),
            service_level: to.service_level & 0xf,
            ..Address::default()
        };
        if let Some(gid) = source_gid {
            let index = destination.gid_index(to.gid).ok_or(Dropped::WrongGid(to.gid))?;
            let (traffic_class, flow_label) = (to.traffic_class, to.flow_label);
            address = Address { traffic_class, flow_label, ..address.with_gid(index as u8, gid) };
        }
        Ok(Arrival::new(address, route.entry(), QueuePair::new(to.qpn, address.qkey, pkey)))
    }

    fn source_gid(&self, source: Port<'_>, to: &Address) -> Result<Option<Gid>, Dropped> {
        match (to.is_global(), self.subnet.link_layer()) {
            (true, _) => {
                source.gid(to.gid_index.into()).map(Some).ok_or(Dropped::NoGid(to.gid_index))
            }
            (false, LinkLayer::InfiniBand) => Ok(None),
            (false, LinkLayer::Roce) => Err(Dropped::NeedsGid),
        }
    }

    /// Counts a packet along its route, or as far as it gets.
    fn travel(&mut self, route: Result<Route, Loss>, bytes: u64) -> Result<Route, Dropped> {
        match &route {
            Ok(route) => self.subnet.count_traffic(&route.hops, 1, bytes),
            Err(loss) => loss.count(self.subnet, 1, bytes),
        }
        let hops = route.as_ref().map_or_else(|loss| &loss.hops, |route| &route.hops);
        self.trail.extend(hops.iter().flat_map(|hop| [hop.from.0, hop.to.0]));
        Ok(route?)
    }

    fn destination(&self, route: &Route) -> Result<Port<'a>, Dropped> {
        self.subnet.port(route.destination).ok_or(Dropped::NoPort)
    }
}

/// The bits of `lid` that choose among the port's LIDs.
fn path_bits(port: Port<'_>, lid: Lid) -> u8 {
    (lid.0 & ((1 << (port.settings().lmc & 7)) - 1)) as u8
}

fn source_lid(port: Port<'_>, bits: u8) -> Lid {
    Lid(port.lid().0 | u16::from(path_bits(port, Lid(bits.into()))))
}
