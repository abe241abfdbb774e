//! Carries one MAD from port to port, over the same routes as data. Every MAD passes here.

mod directed;

use std::hash::{DefaultHasher, Hash, Hasher};

use softib_ipc::store::{Step, Value};
use softib_mad_protocol::{Address, PortId};
use softib_subnet::{Flow, LinkLayer, Loss, Port, Route, Subnet};
use softib_wire::mad::{Class, MAD_SIZE, Mad};
use softib_wire::{Gid, Lid, PKey, QKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A MAD with its local route, base transport and datagram headers, and its invariant CRC.
const PACKET_BYTES: u64 = MAD_SIZE as u64 + 8 + 12 + 8 + 4;
const GLOBAL_HEADER_BYTES: u64 = 40;

/// The queue pair from which a MAD is sent.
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
}

/// What the packet's headers tell the port that it reaches. Its keys are still to be checked.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The way back, but for the P_Key's index.
    pub address: Address,
    /// The port by which it came into the node.
    pub entry: PortId,
    pub qpn: Qpn,
    pub pkey: PKey,
    pub qkey: QKey,
}

#[derive(Debug, thiserror::Error)]
pub enum Dropped {
    #[error(transparent)]
    Route(#[from] Loss),
    #[error("the link lost it, as the fabric was told to")]
    ByChance,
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

/// Which MADs are lost by chance.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct LossState {
    draws: u32,
    class: Class,
    percent: u8,
    reserved: u16,
}

impl From<softib_mad_protocol::Loss> for LossState {
    fn from(loss: softib_mad_protocol::Loss) -> Self {
        Self { class: loss.class, percent: loss.percent, ..Self::default() }
    }
}

pub struct Link<'a> {
    pub subnet: &'a Subnet,
    pub loss: &'a Value<LossState>,
    pub seed: u64,
}

impl<'a> Link<'a> {
    /// Takes `mad` to its destination, counting it on every link. A directed route's hop pointer
    /// and return path change on the way.
    pub fn carry(
        &self,
        step: &Step<'_>,
        from: &QueuePair,
        to: &Address,
        mad: &mut Mad,
    ) -> Result<Arrival, Dropped> {
        let source = self.subnet.port(to.port).ok_or(Dropped::NoPort)?;
        if self.loses(step, mad.class()) {
            Err(Dropped::ByChance)
        } else if !from.is_subnet_management() {
            self.carry_general(source, from, to)
        } else if mad.class() == Class::SUBNET_DIRECTED_ROUTE {
            self.carry_directed(source, to.lid, mad)
        } else {
            let route =
                self.travel(source.route_to_lid(to.lid, Flow::SubnetManagement), PACKET_BYTES)?;
            let path_bits = path_bits(self.destination(&route)?, to.lid);
            let address =
                Address::subnet_management(route.destination, source_lid(source, to.path_bits));
            Ok(Arrival::at_qp0(Address { path_bits, ..address }, route.entry()))
        }
    }

    fn carry_general(
        &self,
        source: Port<'a>,
        from: &QueuePair,
        to: &Address,
    ) -> Result<Arrival, Dropped> {
        let pkey = match from.pkey {
            PKey(0) => source.pkey(to.pkey_index.into()).filter(|pkey| pkey.partition() != 0),
            own => Some(own),
        };
        let pkey = pkey.ok_or(Dropped::NoPKey(to.pkey_index))?;
        let source_gid = self.source_gid(source, to)?;
        let bytes = PACKET_BYTES + if to.is_global() { GLOBAL_HEADER_BYTES } else { 0 };
        let flow = Flow::Data { pkey, service_level: to.service_level & 0xf };
        let route = self.travel(source.route(to.lid, to.gid, flow), bytes)?;
        let destination = self.destination(&route)?;
        let mut address = Address {
            port: route.destination,
            qpn: from.qpn,
            qkey: if to.qkey.is_controlled() { from.qkey } else { to.qkey },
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
        Ok(Arrival { address, entry: route.entry(), qpn: to.qpn, pkey, qkey: address.qkey })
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
    fn travel(&self, route: Result<Route, Loss>, bytes: u64) -> Result<Route, Dropped> {
        match &route {
            Ok(route) => self.subnet.count_traffic(&route.hops, 1, bytes),
            Err(loss) => loss.count(self.subnet, 1, bytes),
        }
        Ok(route?)
    }

    fn destination(&self, route: &Route) -> Result<Port<'a>, Dropped> {
        self.subnet.port(route.destination).ok_or(Dropped::NoPort)
    }

    fn loses(&self, step: &Step<'_>, class: Class) -> bool {
        let loss = self.loss.get();
        if loss.percent == 0 || loss.class != class {
            return false;
        }
        self.loss.set(step, &LossState { draws: loss.draws.wrapping_add(1), ..loss });
        let mut hasher = DefaultHasher::new();
        (self.seed, loss.draws).hash(&mut hasher);
        hasher.finish() % 100 < loss.percent.into()
    }
}

impl Arrival {
    fn at_qp0(address: Address, entry: PortId) -> Self {
        Self { address, entry, qpn: Qpn::SUBNET_MANAGEMENT, pkey: PKey::DEFAULT, qkey: QKey(0) }
    }
}

/// The bits of `lid` that choose among the port's LIDs.
fn path_bits(port: Port<'_>, lid: Lid) -> u8 {
    (lid.0 & ((1 << (port.settings().lmc & 7)) - 1)) as u8
}

fn source_lid(port: Port<'_>, bits: u8) -> Lid {
    Lid(port.lid().0 | u16::from(path_bits(port, Lid(bits.into()))))
}
