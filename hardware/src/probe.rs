//! Finding the adapter that the user has named, and what the fabric must know of it.

use std::net::{IpAddr, Ipv4Addr};

use softib_cm_protocol::PortSpace;
use softib_hca_protocol::queues::CARRIED_BYTES;
use softib_runtime::RealAdapter;

use crate::model;
use crate::system::{self, Device, EventChannel, Failure, GidEntry, Identifier};

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("this machine has no RDMA adapter `{}`: {}", name.escape_debug(), alternatives(found))]
    Missing { name: String, found: Vec<String> },
    #[error("cannot use {name}: {failure}; check the rights on /dev/infiniband, and `ulimit -l`")]
    Unusable { name: String, failure: Failure },
    #[error("cannot reach the system's connection manager: {0}; try `modprobe rdma_ucm`")]
    NoConnectionManager(Failure),
    #[error("{0} speaks iWARP; only InfiniBand and RoCE adapters can be used")]
    Iwarp(String),
    #[error("{0} cannot send {CARRIED_BYTES} bytes inline, which the SDK relies on")]
    TooLittleInline(String),
}

fn alternatives(found: &[String]) -> String {
    match found {
        [] => "libibverbs finds none at all".into(),
        _ => format!("it has {}", found.join(", ")),
    }
}

/// Tries what the servers will do first, so that the user hears what stands in the way.
pub fn probe(name: &str) -> Result<RealAdapter, ProbeError> {
    let found = Device::names();
    if !found.iter().any(|it| it == name) {
        return Err(ProbeError::Missing { name: name.into(), found });
    }
    let unusable = |failure| ProbeError::Unusable { name: name.into(), failure };
    let device = Device::open(name).map_err(unusable)?;
    if device.is_iwarp() {
        return Err(ProbeError::Iwarp(name.into()));
    }
    if model::inline_bytes(&device).map_err(unusable)? == 0 {
        return Err(ProbeError::TooLittleInline(name.into()));
    }
    let address = address_through(name).map_err(ProbeError::NoConnectionManager)?;
    let ports = device.query().map_err(unusable)?.phys_port_cnt;
    let gids = device.gids().map_err(unusable)?;
    let first_gids = (1..=ports).map(|port| best_gid(&gids, port, address)).collect();
    Ok(RealAdapter { name: name.into(), address, first_gids })
}

/// Binding an address ties an identifier to the adapter that has it, on RoCE and on IPoIB alike.
fn address_through(name: &str) -> system::Result<Option<Ipv4Addr>> {
    let channel = EventChannel::new()?;
    for address in system::local_addresses()?.into_iter().filter(|&it| it != Ipv4Addr::LOCALHOST) {
        let mut identifier = Identifier::new(&channel, PortSpace::TCP)?;
        if identifier.bind((address, 0).into()).is_ok()
            && identifier.adapter().as_deref() == Some(name)
        {
            return Ok(Some(address));
        }
    }
    Ok(None)
}

/// The RoCEv2 entry that is likeliest to reach other machines; on InfiniBand, the first.
fn best_gid(gids: &[GidEntry], port: u8, address: Option<Ipv4Addr>) -> u8 {
    let rank = |entry: &&GidEntry| match entry.gid.address() {
        IpAddr::V4(own) if Some(own) == address => 0,
        IpAddr::V4(_) => 1,
        IpAddr::V6(own) if !own.is_unicast_link_local() => 2,
        IpAddr::V6(_) => 3,
    };
    let candidates = gids.iter().filter(|entry| entry.port == port && entry.is_roce_v2);
    candidates.min_by_key(rank).map_or(0, |entry| entry.index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_gid_is_the_roce_v2_one_of_the_adapter_s_address() {
        let addresses = ["fe80::1", "10.0.0.1", "10.0.0.2"].map(|it| it.parse::<IpAddr>().unwrap());
        let both_versions = addresses.into_iter().flat_map(|it| [(it, false), (it, true)]);
        let entry = |(index, (address, is_roce_v2)): (u8, (IpAddr, bool))| GidEntry {
            port: 1,
            index,
            gid: address.into(),
            is_roce_v2,
        };
        let gids: Vec<_> = (0..).zip(both_versions).map(entry).collect();
        assert_eq!(best_gid(&gids, 1, Some(Ipv4Addr::new(10, 0, 0, 2))), 5);
        assert_eq!(best_gid(&gids, 1, None), 3);
        assert_eq!(best_gid(&gids[..2], 1, None), 1);
        assert_eq!(best_gid(&gids, 2, None), 0);
    }
}
