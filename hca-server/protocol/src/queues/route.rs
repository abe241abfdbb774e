//! The address vector.

use softib_wire::{Gid, Lid};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Where packets go and which port they leave by: the contents of an address handle, or of a
/// connected queue pair's path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
#[repr(C)]
pub struct Route {
    /// With `source_gid_index`, `flow_label`, `hop_limit` and `traffic_class`: only when global.
    pub destination_gid: Gid,
    pub flow_label: u32,
    pub destination_lid: Lid,
    /// The adapter's port, from 1.
    pub port: u8,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
    /// Nonzero when packets carry a global route header.
    pub global: u8,
    pub source_gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub reserved: [u8; 2],
}

impl Route {
    pub fn is_global(&self) -> bool {
        self.global != 0
    }
}
