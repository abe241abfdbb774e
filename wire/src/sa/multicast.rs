//! Records of multicast membership (15.2.5.17). `Set` joins a group, and `Delete` leaves it.

use super::{Rate, Record, Selector};
use crate::{Gid, Lid, PKey, QKey, attributes, codes, layout};

codes! {
    /// A set of ways to belong to a group.
    pub struct JoinState(u8) {
        FULL = 1,
        NON_MEMBER = 2,
        SEND_ONLY_NON_MEMBER = 4,
        SEND_ONLY_FULL = 8,
    }
}

impl JoinState {
    /// Whether the port gets the group's packets.
    pub fn receives(self) -> bool {
        self.0 & (Self::FULL.0 | Self::NON_MEMBER.0) != 0
    }

    /// Whether such a member can create a group, and keeps it alive.
    pub fn is_full(self) -> bool {
        self.0 & (Self::FULL.0 | Self::SEND_ONLY_FULL.0) != 0
    }
}

layout! {
    pub struct MemberRecord[52] {
        group_gid: Gid = (0, 128),
        port_gid: Gid = (128, 128),
        qkey: QKey = (256, 32),
        group_lid: Lid = (288, 16),
        mtu_selector: Selector = (304, 2),
        mtu: u8 = (306, 6),
        traffic_class: u8 = (312, 8),
        pkey: PKey = (320, 16),
        rate_selector: Selector = (336, 2),
        rate: Rate = (338, 6),
        packet_life_selector: Selector = (344, 2),
        packet_life: u8 = (346, 6),
        service_level: u8 = (352, 4),
        flow_label: u32 = (356, 20),
        hop_limit: u8 = (376, 8),
        scope: u8 = (384, 4),
        join_state: JoinState = (388, 4),
        proxy_join: bool = (392, 1),
    }
}

attributes!(at super::DATA_OFFSET; MemberRecord = 0x0038);

impl Record for MemberRecord {}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MemberComponents: u64 {
        const GROUP_GID = 1;
        const PORT_GID = 1 << 1;
        const QKEY = 1 << 2;
        const GROUP_LID = 1 << 3;
        const MTU_SELECTOR = 1 << 4;
        const MTU = 1 << 5;
        const TRAFFIC_CLASS = 1 << 6;
        const PKEY = 1 << 7;
        const RATE_SELECTOR = 1 << 8;
        const RATE = 1 << 9;
        const PACKET_LIFE_SELECTOR = 1 << 10;
        const PACKET_LIFE = 1 << 11;
        const SERVICE_LEVEL = 1 << 12;
        const FLOW_LABEL = 1 << 13;
        const HOP_LIMIT = 1 << 14;
        const SCOPE = 1 << 15;
        const JOIN_STATE = 1 << 16;
        const PROXY_JOIN = 1 << 17;
    }
}

impl MemberComponents {
    /// What every request to join or leave must give.
    pub const MEMBERSHIP: Self = Self::GROUP_GID.union(Self::PORT_GID).union(Self::JOIN_STATE);
    /// What a request must also give if it is to create the group.
    pub const CREATION: Self = Self::QKEY
        .union(Self::PKEY)
        .union(Self::SERVICE_LEVEL)
        .union(Self::FLOW_LABEL)
        .union(Self::TRAFFIC_CLASS);
}
