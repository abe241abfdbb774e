//! Socket addresses.

use std::net::SocketAddr;

use softib_cm_protocol::{Address, Family};
use softib_wire::PKey;
use zerocopy::{FromBytes, IntoBytes};

use super::abi::{InfinibandAddress, Ipv4Address, Ipv6Address};
use super::failure::{Failure, Result};

fn family(bytes: &[u8]) -> Family {
    Family::read_from_prefix(bytes).map_or(Family::UNSPECIFIED, |(family, _)| family)
}

pub fn size_of_family(family: Family) -> u16 {
    let size = match family {
        Family::IPV4 => size_of::<Ipv4Address>(),
        Family::IPV6 => size_of::<Ipv6Address>(),
        Family::INFINIBAND => size_of::<InfinibandAddress>(),
        _ => 0,
    };
    size as u16
}

pub fn parse(bytes: &[u8]) -> Result<Address> {
    let family = family(bytes);
    let address = match family {
        Family::IPV4 => Ipv4Address::read_from_prefix(bytes)
            .ok()
            .map(|(given, _)| SocketAddr::from((given.address, given.port.get())).into()),
        Family::IPV6 => Ipv6Address::read_from_prefix(bytes).ok().map(|(given, _)| Address {
            scope: given.scope,
            ..SocketAddr::from((given.address.0, given.port.get())).into()
        }),
        Family::INFINIBAND => InfinibandAddress::read_from_prefix(bytes).ok().map(|(given, _)| {
            let (pkey, service) = (PKey(given.pkey.get()), given.service.get());
            let service_mask = given.service_mask.get();
            Address { service_mask, ..Address::infiniband(given.gid, pkey, service) }
        }),
        _ => None,
    };
    address.ok_or_else(|| Failure::invalid(format!("it cannot take an address of family {family}")))
}

/// For the commands that state an address's size.
pub fn parse_sized(bytes: &[u8], size: u16) -> Result<Address> {
    let address = parse(bytes)?;
    match size_of_family(address.family) {
        expected if expected == size => Ok(address),
        expected => Err(Failure::invalid(format!(
            "the address has {size} bytes; its family's have {expected}"
        ))),
    }
}

pub fn is_absent(bytes: &[u8]) -> bool {
    family(bytes) == Family::UNSPECIFIED
}

/// All zero if there is no address, or it does not fit.
pub fn emit<const SIZE: usize>(address: &Address) -> [u8; SIZE] {
    let mut bytes = [0; SIZE];
    let (family, port, gid) = (address.family.0, address.port().into(), address.gid);
    let _fits = match address.socket() {
        Some(SocketAddr::V4(socket)) => {
            let address = socket.ip().octets();
            Ipv4Address { family, port, address, padding: [0; 8] }
                .write_to_prefix(&mut bytes)
                .is_ok()
        }
        Some(SocketAddr::V6(_)) => {
            let given = Ipv6Address { family, port, flow: 0, address: gid, scope: address.scope };
            given.write_to_prefix(&mut bytes).is_ok()
        }
        None => {
            let (service, service_mask) = (address.service.into(), address.service_mask.into());
            let pkey = address.pkey.0.into();
            let given =
                InfinibandAddress { family, pkey, flow: 0, gid, service, service_mask, scope: 0 };
            given.write_to_prefix(&mut bytes).is_ok()
        }
    };
    bytes
}
