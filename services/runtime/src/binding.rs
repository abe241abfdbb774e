//! The real address at which a fabric's first host speaks RoCEv2.

use std::net::IpAddr;

use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Binding {
    pub address: IpAddr,
    /// The networks whose packets are taken, each with the length of its prefix. Empty means all.
    pub allowed: Vec<(IpAddr, u8)>,
}

impl Binding {
    pub fn allows(&self, peer: IpAddr) -> bool {
        let contains = |&(network, prefix): &(IpAddr, u8)| match (network, peer) {
            (IpAddr::V4(network), IpAddr::V4(peer)) => {
                (network.to_bits() ^ peer.to_bits()).leading_zeros() >= prefix.into()
            }
            (IpAddr::V6(network), IpAddr::V6(peer)) => {
                (network.to_bits() ^ peer.to_bits()).leading_zeros() >= prefix.into()
            }
            _ => false,
        };
        self.allowed.is_empty() || self.allowed.iter().any(contains)
    }
}
