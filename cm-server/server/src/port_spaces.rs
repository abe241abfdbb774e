//! Which identifier has which port, and the rules for sharing one. This is a cache of the table of
//! identifiers.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use softib_cm_protocol::{Address, Family, PortSpace, Process, Refusal};

use crate::tables::{Flags, Id, IdKey, Phase};

/// Linux's default `ip_local_port_range`.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Binding {
    pub id: IdKey,
    pub process: Process,
    pub space: PortSpace,
    pub address: Address,
    pub reusable: bool,
    pub own_family_only: bool,
    pub listening: bool,
}

impl Binding {
    pub fn of(key: IdKey, id: &Id) -> Self {
        let listening = id.phase == Phase::LISTENING;
        Self {
            id: key,
            process: id.process,
            space: id.bound_space,
            address: id.local,
            reusable: id.has(Flags::REUSE_ADDRESS) && !listening,
            own_family_only: id.has(Flags::OWN_FAMILY_ONLY),
            listening,
        }
    }

    fn place(&self) -> Place {
        (self.process.host, self.space, self.address.port())
    }

    fn covers_host(&self) -> bool {
        self.address.is_wildcard() || self.address.is_localhost()
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let same_family = self.address.family == other.address.family;
        let apart = self.id == other.id
            || self.reusable && other.reusable
            || self.own_family_only && other.own_family_only && !same_family;
        let overlap = self.covers_host()
            || other.covers_host()
            || same_family && self.address.gid == other.address.gid;
        overlap && !apart
    }

    /// `ip` is the destination in the request's IP header, if it has one.
    fn takes(&self, ip: Option<&Address>, native: &Address) -> bool {
        let wanted = if self.address.family == Family::INFINIBAND { Some(native) } else { ip };
        self.listening
            && wanted.is_some_and(|wanted| {
                if wanted.family == self.address.family {
                    self.covers_host() || wanted.is_localhost() || wanted.gid == self.address.gid
                } else {
                    self.covers_host() && !self.own_family_only
                }
            })
    }
}

/// A host, a space and a port.
type Place = (u32, PortSpace, u16);

#[derive(Default)]
pub struct PortSpaces {
    places: FxHashMap<Place, Vec<Binding>>,
    /// Ephemeral ports take turns, so that none is used again soon.
    turn: usize,
}

impl PortSpaces {
    /// Checks that `binding` may have its port, or chooses a free one if it names none.
    pub fn choose(&mut self, binding: &Binding) -> Result<u16, Refusal> {
        let place @ (host, space, port) = binding.place();
        if port == 0 {
            let count = EPHEMERAL.len();
            let port_at = |turn: usize| EPHEMERAL.start() + (turn % count) as u16;
            let is_free = |&turn: &usize| !self.places.contains_key(&(host, space, port_at(turn)));
            self.turn = (self.turn + 1..).take(count).find(is_free).ok_or(Refusal::NoFreePort)?;
            return Ok(port_at(self.turn));
        }
        match self.at(place).find(|other| binding.clashes_with(other)) {
            None => Ok(port),
            Some(other) => Err(Refusal::AddressInUse {
                wanted: binding.address,
                taken: other.address,
                pid: other.process.pid,
            }),
        }
    }

    /// Adds the binding, or replaces its identifier's.
    pub fn set(&mut self, binding: Binding) {
        let bindings = self.places.entry(binding.place()).or_default();
        bindings.retain(|other| other.id != binding.id);
        bindings.push(binding);
    }

    pub fn remove(&mut self, binding: &Binding) {
        let place = binding.place();
        if let Some(bindings) = self.places.get_mut(&place) {
            bindings.retain(|other| other.id != binding.id);
            if bindings.is_empty() {
                self.places.remove(&place);
            }
        }
    }

    /// The listener for a request to the GID and service in `native`.
    pub fn listener(&self, host: u32, ip: Option<&Address>, native: &Address) -> Option<IdKey> {
        let (space, port) = PortSpace::split(native.service)?;
        self.at((host, space, port)).find(|it| it.takes(ip, native)).map(|it| it.id)
    }

    fn at(&self, place: Place) -> impl Iterator<Item = &Binding> {
        self.places.get(&place).into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use rustix::io::Errno;

    use super::*;

    fn address(text: &str) -> Address {
        text.parse::<SocketAddr>().unwrap().into()
    }

    fn binding(index: u32, text: &str) -> Binding {
        Binding {
            id: IdKey::new(index, 1),
            process: Process::default(),
            space: PortSpace::TCP,
            address: address(text),
            reusable: false,
            own_family_only: address(text).family == Family::IPV4,
            listening: false,
        }
    }

    fn second(first: Binding, second: Binding) -> Option<Errno> {
        let mut spaces = PortSpaces::default();
        spaces.set(first);
        spaces.choose(&second).err().map(|refusal| refusal.errno())
    }

    #[test]
    fn a_port_is_shared_as_in_linux() {
        let (own, any, any6) = ("10.0.0.1:7", "0.0.0.0:7", "[::]:7");
        assert_eq!(second(binding(0, own), binding(1, own)), Some(Errno::ADDRINUSE));
        assert_eq!(second(binding(0, any), binding(1, own)), Some(Errno::ADDRNOTAVAIL));
        assert_eq!(second(binding(0, any), binding(1, any6)), Some(Errno::ADDRNOTAVAIL));
        assert_eq!(second(binding(0, own), binding(1, "10.0.0.2:7")), None);

        let first = binding(0, any);
        assert_eq!(second(first, Binding { own_family_only: true, ..binding(1, any6) }), None);
        assert_eq!(second(first, Binding { space: PortSpace::UDP, ..binding(1, any) }), None);
        let process = Process { host: 1, pid: 0 };
        assert_eq!(second(first, Binding { process, ..binding(1, any) }), None);

        let reusable = |index| Binding { reusable: true, ..binding(index, own) };
        assert_eq!(second(reusable(0), reusable(1)), None);
        assert_eq!(second(binding(0, own), reusable(1)), Some(Errno::ADDRINUSE));
    }

    #[test]
    fn ephemeral_ports_run_out_and_come_back() {
        let mut spaces = PortSpaces::default();
        let mut last = binding(0, "0.0.0.0:0");
        for index in 0..EPHEMERAL.len() as u32 {
            last = binding(index, "0.0.0.0:0");
            last.address.set_port(spaces.choose(&last).unwrap());
            assert!(EPHEMERAL.contains(&last.address.port()));
            spaces.set(last);
        }
        let another = binding(u32::MAX, "0.0.0.0:0");
        assert_eq!(spaces.choose(&another), Err(Refusal::NoFreePort));
        spaces.remove(&last);
        assert_eq!(spaces.choose(&another), Ok(last.address.port()));
    }

    #[test]
    fn a_request_finds_the_listener_of_its_address() {
        let finds = |listener: Binding, to: Option<&str>| {
            let mut spaces = PortSpaces::default();
            spaces.set(Binding { listening: true, ..listener });
            let service = PortSpace::TCP.service(7);
            let native = Address::infiniband(Default::default(), Default::default(), service);
            spaces.listener(0, to.map(address).as_ref(), &native).is_some()
        };
        assert!(finds(binding(0, "0.0.0.0:7"), Some("10.0.0.1:7")));
        assert!(finds(binding(0, "[::]:7"), Some("10.0.0.1:7")));
        assert!(!finds(binding(0, "0.0.0.0:7"), Some("[::1]:7")));
        assert!(!finds(binding(0, "10.0.0.2:7"), Some("10.0.0.1:7")));
        assert!(!finds(binding(0, "0.0.0.0:8"), Some("10.0.0.1:7")));
        assert!(!finds(binding(0, "0.0.0.0:7"), None));
    }
}
