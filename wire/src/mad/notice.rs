//! Notices, the payload of traps and reports (IBA vol. 1, 13.4.8.2 and 14.2.5.1).

use super::smp::NodeType;
use crate::{Field, Gid, Guid, Layout, Lid, Qpn, attributes, codes, layout};

codes! {
    pub struct NoticeType(u8) {
        FATAL = 0,
        URGENT = 1,
        SECURITY = 2,
        SUBNET_MANAGEMENT = 3,
        INFORMATIONAL = 4,
    }

    /// The generic traps of subnet management.
    pub struct TrapNumber(u16) {
        GID_IN_SERVICE = 64,
        GID_OUT_OF_SERVICE = 65,
        MULTICAST_GROUP_CREATED = 66,
        MULTICAST_GROUP_DELETED = 67,
        LINK_STATE_CHANGED = 128,
        LOCAL_CHANGES = 144,
        SYSTEM_IMAGE_CHANGED = 145,
        BAD_M_KEY = 256,
        BAD_P_KEY = 257,
        BAD_Q_KEY = 258,
    }
}

layout! {
    /// The 64 bytes that fit in an SMP. Other classes append the issuer's GID.
    pub struct Notice[64] {
        is_generic: bool = (0, 1),
        kind: NoticeType = (1, 7),
        /// The issuer's node type, 4 for a class manager, or a vendor's identifier.
        producer: u32 = (8, 24),
        trap: TrapNumber = (32, 16),
        issuer_lid: Lid = (48, 16),
        toggle: bool = (64, 1),
        count: u16 = (65, 15),
        details: [u8; 54] = (80, 432),
    }

    /// The details of trap 128.
    pub struct LinkStateDetails[54] {
        switch_lid: Lid = (0, 16),
    }

    /// The details of trap 144.
    pub struct LocalChangeDetails[54] {
        lid: Lid = (16, 16),
        other_changes: bool = (47, 1),
        capability_mask: u32 = (48, 32),
        description_changed: bool = (95, 1),
        capability_mask2: u16 = (96, 16),
    }

    /// The details of trap 145.
    pub struct SystemImageDetails[54] {
        lid: Lid = (16, 16),
        system_image_guid: Guid = (48, 64),
    }

    /// The details of trap 256.
    pub struct BadMKeyDetails[54] {
        lid: Lid = (16, 16),
        directed_source_lid: Lid = (32, 16),
        method: u8 = (48, 8),
        attribute: u16 = (64, 16),
        modifier: u32 = (80, 32),
        m_key: u64 = (112, 64),
        directed: bool = (184, 1),
        path_truncated: bool = (185, 1),
        hop_count: u8 = (186, 6),
        return_path: [u8; 30] = (192, 240),
    }

    /// The details of traps 257 and 258.
    pub struct BadKeyDetails[54] {
        source_lid: Lid = (16, 16),
        destination_lid: Lid = (32, 16),
        key: u32 = (48, 32),
        service_level: u8 = (80, 4),
        source_qpn: Qpn = (88, 24),
        destination_qpn: Qpn = (120, 24),
        source_gid: Gid = (144, 128),
        destination_gid: Gid = (272, 128),
    }
}

attributes!(Notice = 0x0002);

impl Notice {
    pub fn generic(
        kind: NoticeType,
        producer: NodeType,
        trap: TrapNumber,
        issuer_lid: Lid,
    ) -> Self {
        let producer = producer.0.into();
        Self { is_generic: true, kind, producer, trap, issuer_lid, ..Self::default() }
    }

    pub fn details<D: Layout>(&self) -> D {
        const { assert!(D::SIZE == 54) };
        Field::read_bits(&self.details, 0, D::BITS)
    }

    #[must_use]
    pub fn with_details<D: Layout>(mut self, details: &D) -> Self {
        const { assert!(D::SIZE == 54) };
        details.emit(&mut self.details);
        self
    }
}
