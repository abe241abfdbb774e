//! Where a MAD goes, or where it came from.

use rkyv::{Archive, Deserialize, Serialize};
use softib_subnet::PortId;
use softib_wire::{Gid, Lid, QKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A local port and a remote queue pair. The address of a received MAD is the one to answer to.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Archive,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout
)]
#[repr(C)]
pub struct Address {
    /// The local port.
    pub port: PortId,
    pub qpn: Qpn,
    /// A controlled key stands for the sending queue pair's own.
    pub qkey: QKey,
    pub lid: Lid,
    /// In the local port's table. SMPs and alternate queue pairs ignore it.
    pub pkey_index: u16,
    pub service_level: u8,
    /// Which of the local port's LIDs.
    pub path_bits: u8,
    /// Nonzero if there is a global route header, as there always is on Ethernet. The fields
    /// below belong to it.
    pub global: u8,
    /// Which of the local port's GIDs.
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub reserved: u16,
    pub flow_label: u32,
    pub gid: Gid,
}

impl Address {
    /// For an SMP that has a directed route from end to end.
    pub fn directed(port: PortId) -> Self {
        Self::subnet_management(port, Lid::PERMISSIVE)
    }

    /// QP0 of the port with `lid`.
    pub fn subnet_management(port: PortId, lid: Lid) -> Self {
        Self { port, lid, ..Self::default() }
    }

    /// QP1 of the port with `lid`, in the partition of the local port's first P_Key.
    pub fn general_services(port: PortId, lid: Lid) -> Self {
        Self {
            port,
            lid,
            qpn: Qpn::GENERAL_SERVICES,
            qkey: QKey::GENERAL_SERVICES,
            ..Self::default()
        }
    }

    /// Adds a global route header, from the local GID at `gid_index` to `gid`.
    #[must_use]
    pub fn with_gid(self, gid_index: u8, gid: Gid) -> Self {
        Self { global: 1, gid_index, gid, hop_limit: 64, ..self }
    }

    pub fn is_global(&self) -> bool {
        self.global != 0
    }
}
