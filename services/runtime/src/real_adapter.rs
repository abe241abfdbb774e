//! The adapter of the machine that a fabric drives in place of a simulated one.

use std::net::Ipv4Addr;

use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct RealAdapter {
    /// As libibverbs calls it.
    pub name: String,
    /// The machine's address that leads through it, which all hosts of the fabric then have.
    pub address: Option<Ipv4Addr>,
    /// For each port, the entry of its GID table that programs find in the first place.
    pub first_gids: Vec<u8>,
}

impl RealAdapter {
    /// Turns a program's index of a GID into the adapter's, or back. Programs take the first entry,
    /// which on RoCE is seldom the one that can be routed, so the two trade places.
    pub fn swap_gid_index(&self, port: u8, index: u8) -> u8 {
        match self.first_gids.get(usize::from(port).wrapping_sub(1)) {
            Some(&first) if index == 0 => first,
            Some(&first) if index == first => 0,
            _ => index,
        }
    }
}
