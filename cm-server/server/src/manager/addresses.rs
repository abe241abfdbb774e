//! From addresses to ports: binding, listening and resolving.

use rustix::io::Errno;
use softib_cm_protocol::{
    Address, Details, EventKind, Family, ListListeners, Listener, PortSpace, Refusal,
};
use softib_runtime::LinkLayer;
use softib_subnet::{Host, Port, PortState};
use softib_wire::{Gid, PKey};

use super::{Manager, Result};
use crate::port_spaces::Binding;
use crate::tables::{Flags, Id, IdKey, Phase, WaitingEvent};

/// The longest backlog, and that of a listener that states none.
const MOST_BACKLOG: u32 = 4096;

/// Where a RoCE port has the GID of its host's address.
const ADDRESS_GID_INDEX: usize = 1;

/// A port, and the GID by which it is meant.
type Place<'a> = (Port<'a>, Gid);

impl<'a> Manager<'a> {
    pub(super) fn bind(&mut self, key: IdKey, mut id: Id, address: Address) -> Result<Details> {
        self.prepare_binding(key, &mut id, address)?;
        Ok(self.keep_binding(key, &id))
    }

    pub(super) fn listen(&mut self, key: IdKey, mut id: Id, backlog: u32) -> Result<Details> {
        if id.phase == Phase::IDLE {
            self.prepare_binding(key, &mut id, Address::wildcard(Family::IPV4))?;
        }
        id.expect("listen", &[Phase::BOUND])?;
        id.phase = Phase::LISTENING;
        id.backlog = if backlog == 0 { MOST_BACKLOG } else { backlog.min(MOST_BACKLOG) };
        // A listener shares its port with nobody, whatever it agreed to when it bound it.
        self.ports.choose(&Binding::of(key, &id))?;
        self.listeners.insert(key, &id);
        Ok(self.keep_binding(key, &id))
    }

    pub(super) fn resolve_address(
        &mut self,
        key: IdKey,
        mut id: Id,
        source: Option<Address>,
        destination: Address,
    ) -> Result<Details> {
        self.check_room_for_event(key, &id)?;
        if id.phase == Phase::IDLE {
            let any = Address { pkey: destination.pkey, ..Address::wildcard(destination.family) };
            self.prepare_binding(key, &mut id, source.unwrap_or(any))?;
        }
        id.expect("resolve an address", &[Phase::BOUND])?;
        let (from, to) = (id.local.family, destination.family);
        if from != to {
            return Err(Refusal::invalid(format!("the source is {from}, the destination {to}")));
        }
        let event = match self.find_ends(&id, &destination)? {
            Some((local, remote_gid)) => {
                self.settle_ends(&mut id, local, destination, remote_gid);
                WaitingEvent::new(key, EventKind::ADDRESS_RESOLVED)
            }
            None => {
                self.explain_unknown_address(&id, &destination);
                WaitingEvent::failed(key, EventKind::ADDRESS_ERROR, Errno::HOSTUNREACH)
            }
        };
        let details = self.keep_binding(key, &id);
        self.post(event);
        Ok(details)
    }

    pub(super) fn list_listeners(&self, filter: ListListeners) -> Vec<Listener> {
        let ids = self.listeners.matching(filter).into_iter().filter_map(|key| self.tables.id(key));
        ids.map(|id| Listener { process: id.process, space: id.bound_space, address: id.local })
            .collect()
    }

    /// Changes only `id`.
    fn prepare_binding(&mut self, key: IdKey, id: &mut Id, mut address: Address) -> Result<()> {
        id.bound_space = match address.family {
            Family::IPV4 | Family::IPV6 => id.space,
            Family::INFINIBAND => native_space(id.space, &address)?,
            other => return Err(Refusal::UnknownFamily(other)),
        };
        id.expect("bind", &[Phase::IDLE])?;
        if address.family == Family::INFINIBAND {
            let service = id.bound_space.service((address.service & address.service_mask) as u16);
            address = Address::infiniband(address.gid, address.pkey, service);
        }
        id.local = address;
        id.remote = Address::wildcard(address.family);
        if !address.is_wildcard() {
            let host = self.host_of(id)?;
            let place = self.place_on(host, &address).ok_or_else(|| foreign(host, address))?;
            tie(id, place);
        }
        if !id.has(Flags::FAMILY_CHOSEN) {
            id.flags.set(Flags::OWN_FAMILY_ONLY, address.family == Family::IPV4);
        }
        id.local.set_port(self.ports.choose(&Binding::of(key, id))?);
        id.flags.insert(Flags::HOLDS_PORT);
        id.phase = Phase::BOUND;
        Ok(())
    }

    fn keep_binding(&mut self, key: IdKey, id: &Id) -> Details {
        self.ports.set(Binding::of(key, id));
        self.save(key, id);
        self.details(id)
    }

    fn host_of(&self, id: &Id) -> Result<Host<'a>> {
        let host = self.around.subnet.host(id.process.host);
        let no_adapter = || Refusal::NoAdapter { host: self.host_name(id.process.host) };
        host.filter(|host| host.ports().next().is_some()).ok_or_else(no_adapter)
    }

    /// Where `address` lies on `host`. The host's own address is on its first active port.
    fn place_on(&self, host: Host<'a>, address: &Address) -> Option<Place<'a>> {
        let is_ip = address.family != Family::INFINIBAND;
        let owner = self.subnet.host_at(address.gid.address()).filter(|_| is_ip);
        let is_own = owner.is_some_and(|owner| owner.index() == host.index());
        if !(address.is_wildcard() || address.is_localhost() || is_own) {
            let port = host.ports().find(|port| port.gid_index(address.gid).is_some())?;
            return Some((port, address.gid));
        }
        let active = host.ports().find(|port| port.state() == PortState::Active);
        let port = active.or_else(|| host.ports().next())?;
        let is_routed = is_ip && self.subnet.link_layer() != LinkLayer::InfiniBand;
        Some((port, port.gid(if is_routed { ADDRESS_GID_INDEX } else { 0 })?))
    }

    /// Whether `gid` is that of another machine, which `host` reaches through its real address.
    pub(super) fn is_outside(&self, host: u32, gid: Gid) -> bool {
        let address = gid.address();
        let own = self.subnet.bound_address().filter(|_| host == 0);
        own.is_some_and(|own| own.is_ipv4() == address.is_ipv4())
            && !gid.is_multicast()
            && self.subnet.host_at(address).is_none()
            && self.subnet.port_with_gid(gid).is_none()
    }

    /// The local port and the remote GID, unless nobody has `destination`.
    fn find_ends(&self, id: &Id, destination: &Address) -> Result<Option<(Place<'a>, Gid)>> {
        let (subnet, host) = (self.around.subnet, self.host_of(id)?);
        let bound = subnet.port(id.port).filter(|_| id.is_tied());
        let bound = bound.map(|port| (port, id.path.local_gid));
        if let Some(here) = self.place_on(host, destination) {
            let local = bound.unwrap_or(here);
            let means_host = destination.is_wildcard() || destination.is_localhost();
            return Ok(Some((local, if means_host { local.1 } else { here.1 })));
        }

        let is_outside = self.is_outside(host.index(), destination.gid);
        let remote = match destination.family {
            _ if is_outside => Some(destination.gid),
            // Whether anybody has this GID is for the subnet administrator to say.
            Family::INFINIBAND => Some(destination.gid),
            // A program that is about to join a group only wants its own port chosen.
            _ if destination.gid.is_multicast() => Some(destination.gid),
            _ => (subnet.host_at(destination.gid.address()))
                .or_else(|| subnet.port_with_gid(destination.gid)?.node().host())
                .and_then(|host| Some(self.place_on(host, destination)?.1)),
        };
        let address = destination.gid.address();
        let is_routed = is_outside || address.is_ipv4() || subnet.host_at(address).is_some();
        let family = if is_routed { destination.family } else { Family::INFINIBAND };
        Ok(bound.or_else(|| self.place_on(host, &Address::wildcard(family))).zip(remote))
    }

    fn settle_ends(&self, id: &mut Id, local: Place<'a>, destination: Address, remote_gid: Gid) {
        tie(id, local);
        id.path.remote_gid = remote_gid;
        id.phase = Phase::ADDRESS_RESOLVED;
        id.remote = destination;
        let is_ip = destination.family != Family::INFINIBAND;
        if is_ip && destination.is_wildcard() {
            id.remote.gid = Address::localhost(destination.family).gid;
        }
        // The source is of the destination's sort: local, a host's address or a port's GID.
        if is_ip && id.remote.is_localhost() && id.local.is_wildcard() {
            id.local.gid = id.remote.gid;
        } else if id.local.is_wildcard() || id.local.is_localhost() && !id.remote.is_localhost() {
            let own = softib_runtime::host_address(id.process.host);
            let is_outside = self.is_outside(id.process.host, destination.gid);
            let by_host = is_ip && destination.gid.address().is_ipv4() && !is_outside;
            id.local.gid = if by_host { std::net::IpAddr::from(own).into() } else { local.1 };
        }
    }
}

/// Ties an identifier to a port, in the port's first partition unless its address names another.
pub fn tie(id: &mut Id, (port, gid): Place<'_>) {
    id.port = port.id();
    id.adapter = port.node().guid();
    id.lid = port.lid();
    id.path.local_gid = gid;
    id.pkey = match id.local.pkey {
        PKey(0) => port.pkey(0).unwrap_or(PKey::DEFAULT),
        named => named,
    };
}

fn foreign(host: Host<'_>, address: Address) -> Refusal {
    Refusal::ForeignAddress { address, host: host.name(), own: host.address().to_string() }
}

/// The port space that the chosen bits of an InfiniBand address's service ID allow.
fn native_space(space: PortSpace, address: &Address) -> Result<PortSpace> {
    let chosen = address.service_mask & !0xffff;
    let fits = |&candidate: &PortSpace| {
        (space == PortSpace::IB || space == candidate)
            && address.service & chosen == candidate.service(0) & chosen
    };
    let outside = Refusal::OutsidePortSpace { service: address.service, space };
    [PortSpace::IB, PortSpace::TCP, PortSpace::UDP].into_iter().find(fits).ok_or(outside)
}
