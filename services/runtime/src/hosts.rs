//! Hosts' names and addresses. A host is known by its index, in the topology's order.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use crate::{FabricError, RealAdapter, environment};

/// Hosts are numbered upwards from this address, inside one /16.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 73, 0, 1).to_bits();
const MOST_HOSTS: u32 = 0xfffe;

/// The loopback address that is `host`'s own.
pub fn host_address(host: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_ADDRESS.wrapping_add(host))
}

/// The host that would have `address`, in a fabric large enough.
pub fn host_at(address: Ipv4Addr) -> Option<u32> {
    address.to_bits().checked_sub(FIRST_ADDRESS).filter(|&host| host < MOST_HOSTS)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub index: u32,
    pub name: String,
    address: Ipv4Addr,
}

impl Host {
    pub fn new(index: u32, name: impl Into<String>) -> Self {
        Self { index, name: name.into(), address: host_address(index) }
    }

    /// Its loopback address, unless it has a real IPv4 one.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }
}

/// A fabric's hosts. As text, one line each: the name, then the address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hosts(Vec<Host>);

impl Hosts {
    /// Names must hold no white space.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self((0..).zip(names).map(|(index, name)| Host::new(index, name)).collect())
    }

    /// Gives the first host its real address, if there is one and it is IPv4.
    pub fn bound_to(mut self, address: Option<IpAddr>) -> Self {
        if let (Some(first), Some(IpAddr::V4(address))) = (self.0.first_mut(), address) {
            first.address = address;
        }
        self
    }

    /// Gives every host the address of the real adapter that they share, if there is one.
    pub fn sharing(mut self, adapter: Option<&RealAdapter>) -> Self {
        if let Some(address) = adapter.and_then(|adapter| adapter.address) {
            self.0.iter_mut().for_each(|host| host.address = address);
        }
        self
    }

    pub(crate) fn parse(text: &str) -> Self {
        let host = |(index, line): (u32, &str)| {
            let (name, address) = line.split_once(' ')?;
            Some(Host { index, name: name.into(), address: address.parse().ok()? })
        };
        Self((0..).zip(text.lines()).filter_map(host).collect())
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Host> {
        self.0.iter()
    }

    pub fn get(&self, index: u32) -> Option<&Host> {
        self.0.get(index as usize)
    }

    /// The host with this name, in any case, or with this address.
    pub fn find(&self, name: &str) -> Result<&Host, FabricError> {
        let by_address = || self.iter().find(|host| name.parse() == Ok(host.address));
        self.iter()
            .find(|host| host.name.eq_ignore_ascii_case(name))
            .or_else(by_address)
            .ok_or_else(|| FabricError::UnknownHost { name: name.to_owned() })
    }

    /// The host that this process runs on: the one that `$SOFTIB_HOST` names, else the first.
    pub fn current(&self) -> Result<&Host, FabricError> {
        match std::env::var(environment::HOST) {
            Ok(name) if !name.is_empty() => self.find(&name),
            _ => self.get(0).ok_or(FabricError::NoHosts),
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|host| writeln!(f, "{} {}", host.name, host.address()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_lead_back_to_their_hosts() {
        for host in [0, 1, 254, 255, 256, MOST_HOSTS - 1] {
            assert!(host_address(host).is_loopback());
            assert_eq!(host_at(host_address(host)), Some(host));
        }
        assert_eq!(host_at(Ipv4Addr::LOCALHOST), None);
        assert_eq!(host_at(Ipv4Addr::new(192, 0, 2, 1)), None);
    }

    #[test]
    fn a_host_is_found_by_name_or_address() {
        let hosts = Hosts::parse(&Hosts::new(["alpha", "beta"]).to_string());
        assert_eq!(hosts.find("BETA").unwrap().index, 1);
        assert_eq!(hosts.find("127.73.0.1").unwrap().name, "alpha");
        assert!(hosts.find("127.73.0.3").is_err());
    }
}
