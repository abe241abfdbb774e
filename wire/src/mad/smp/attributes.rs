//! The attributes of subnet management (IBA vol. 1, 14.2.5).

use crate::{Guid, Lid, PKey, attributes, codes, layout};

codes! {
    pub struct NodeType(u8) {
        CHANNEL_ADAPTER = 1,
        SWITCH = 2,
        ROUTER = 3,
        /// Only as the producer of a notice.
        CLASS_MANAGER = 4,
    }

    /// The logical state of a link.
    pub struct LinkState(u8) {
        NO_CHANGE = 0,
        DOWN = 1,
        INITIALIZE = 2,
        ARMED = 3,
        ACTIVE = 4,
    }

    /// The physical state of a link.
    pub struct PhysicalLinkState(u8) {
        NO_CHANGE = 0,
        SLEEP = 1,
        POLLING = 2,
        DISABLED = 3,
        TRAINING = 4,
        LINK_UP = 5,
    }

    pub struct ManagerState(u8) {
        NOT_ACTIVE = 0,
        DISCOVERING = 1,
        STANDBY = 2,
        MASTER = 3,
    }
}

/// Bits of [`PortInfo::capability_mask`].
pub mod capability {
    pub const IS_SUBNET_MANAGER: u32 = 1 << 1;
    pub const TRAPS: u32 = 1 << 3;
    pub const AUTOMATIC_MIGRATION: u32 = 1 << 5;
    pub const SERVICE_LEVEL_MAPPING: u32 = 1 << 6;
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub const CAPABILITY_MASK2: u32 = 1 << 15;
    pub const COMMUNICATION_MANAGEMENT: u32 = 1 << 16;
    pub const CAPABILITY_MASK_NOTICE: u32 = 1 << 22;
    pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
    pub const OTHER_LOCAL_CHANGES_NOTICE: u32 = 1 << 26;
    /// What the same bit means on Ethernet.
    pub const IP_BASED_GIDS: u32 = 1 << 26;
    pub const MULTICAST_TABLE_TOP: u32 = 1 << 30;
}

/// Bits of [`PortInfo::capability_mask2`].
pub mod capability2 {
    pub const WIDTH_2X: u16 = 1 << 4;
    pub const SPEED_HDR: u16 = 1 << 5;
    pub const SPEED_NDR: u16 = 1 << 10;
}

layout! {
    pub struct NodeDescription[64] {
        /// UTF-8, padded with zeros.
        text: [u8; 64] = (0, 512),
    }

    pub struct NodeInfo[40] {
        base_version: u8 = (0, 8),
        class_version: u8 = (8, 8),
        node_type: NodeType = (16, 8),
        port_count: u8 = (24, 8),
        system_image_guid: Guid = (32, 64),
        node_guid: Guid = (96, 64),
        port_guid: Guid = (160, 64),
        partition_capacity: u16 = (224, 16),
        device_id: u16 = (240, 16),
        revision: u32 = (256, 32),
        /// The port by which the request came in.
        local_port: u8 = (288, 8),
        vendor_id: u32 = (296, 24),
    }

    pub struct SwitchInfo[20] {
        linear_table_capacity: u16 = (0, 16),
        random_table_capacity: u16 = (16, 16),
        multicast_table_capacity: u16 = (32, 16),
        linear_table_top: Lid = (48, 16),
        default_port: u8 = (64, 8),
        default_multicast_primary_port: u8 = (72, 8),
        default_multicast_other_port: u8 = (80, 8),
        life_time: u8 = (88, 5),
        /// Set by a link's change; writing a one clears it.
        port_state_change: bool = (93, 1),
        optimized_lane_mapping: u8 = (94, 2),
        lids_per_port: u16 = (96, 16),
        partition_enforcement_capacity: u16 = (112, 16),
        can_enforce_inbound: bool = (128, 1),
        can_enforce_outbound: bool = (129, 1),
        can_filter_raw_inbound: bool = (130, 1),
        can_filter_raw_outbound: bool = (131, 1),
        enhanced_port0: bool = (132, 1),
        multicast_table_top: Lid = (144, 16),
    }

    /// The block of a port's GUIDs that the modifier names.
    pub struct GuidInfo[64] {
        guids: [Guid; 8] = (0, 512),
    }

    /// The modifier is the port's number.
    pub struct PortInfo[64] {
        m_key: u64 = (0, 64),
        gid_prefix: u64 = (64, 64),
        lid: Lid = (128, 16),
        manager_lid: Lid = (144, 16),
        capability_mask: u32 = (160, 32),
        diagnostic_code: u16 = (192, 16),
        m_key_lease_period: u16 = (208, 16),
        local_port: u8 = (224, 8),
        width_enabled: u8 = (232, 8),
        width_supported: u8 = (240, 8),
        width_active: u8 = (248, 8),
        speed_supported: u8 = (256, 4),
        state: LinkState = (260, 4),
        physical_state: PhysicalLinkState = (264, 4),
        link_down_default: PhysicalLinkState = (268, 4),
        m_key_protection: u8 = (272, 2),
        lmc: u8 = (277, 3),
        speed_active: u8 = (280, 4),
        speed_enabled: u8 = (284, 4),
        neighbor_mtu: u8 = (288, 4),
        manager_service_level: u8 = (292, 4),
        lane_capacity: u8 = (296, 4),
        init_type: u8 = (300, 4),
        lane_high_limit: u8 = (304, 8),
        arbitration_high_capacity: u8 = (312, 8),
        arbitration_low_capacity: u8 = (320, 8),
        init_type_reply: u8 = (328, 4),
        mtu_capacity: u8 = (332, 4),
        lane_stall_count: u8 = (336, 3),
        head_of_queue_life: u8 = (339, 5),
        operational_lanes: u8 = (344, 4),
        enforce_inbound: bool = (348, 1),
        enforce_outbound: bool = (349, 1),
        filter_raw_inbound: bool = (350, 1),
        filter_raw_outbound: bool = (351, 1),
        m_key_violations: u16 = (352, 16),
        p_key_violations: u16 = (368, 16),
        q_key_violations: u16 = (384, 16),
        guid_capacity: u8 = (400, 8),
        client_reregister: bool = (408, 1),
        multicast_trap_suppression: u8 = (409, 2),
        subnet_timeout: u8 = (411, 5),
        response_time: u8 = (419, 5),
        local_physical_errors: u8 = (424, 4),
        overrun_errors: u8 = (428, 4),
        max_credit_hint: u16 = (432, 16),
        round_trip_latency: u32 = (456, 24),
        capability_mask2: u16 = (480, 16),
        extended_speed_active: u8 = (496, 4),
        extended_speed_supported: u8 = (500, 4),
        extended_speed_enabled: u8 = (507, 5),
    }

    /// The modifier's lower half is the block; on a switch its upper half is the port.
    pub struct PKeyTable[64] {
        pkeys: [PKey; 32] = (0, 512),
    }

    /// On a switch the modifier's second byte is the input port, its lowest the output port.
    pub struct LaneMappingTable[8] {
        /// The virtual lane of each service level.
        lanes: [u8; 16] = (0, 64),
    }

    pub struct ArbitrationEntry[2] {
        lane: u8 = (4, 4),
        weight: u8 = (8, 8),
    }

    /// The modifier's upper half is the block (1 and 2 low priority, 3 and 4 high); on a switch
    /// its lower half is the port.
    pub struct ArbitrationTable[64] {
        entries: [ArbitrationEntry; 32] = (0, 512),
    }

    /// The output ports of the 64 LIDs in the block that the modifier names.
    pub struct LinearForwardingTable[64] {
        ports: [u8; 64] = (0, 512),
    }

    /// Sixteen output ports of 32 multicast LIDs. The modifier's top four bits choose the ports,
    /// its lowest nine the LIDs.
    pub struct MulticastForwardingTable[64] {
        port_masks: [u16; 32] = (0, 512),
    }

    pub struct ManagerInfo[21] {
        guid: Guid = (0, 64),
        sm_key: u64 = (64, 64),
        activity_count: u32 = (128, 32),
        priority: u8 = (160, 4),
        state: ManagerState = (164, 4),
    }

    /// A vendor's extension of [`PortInfo`], which alone tells FDR10 from QDR.
    pub struct MellanoxPortInfo[16] {
        state_change_enable: u8 = (24, 8),
        speed_supported: u8 = (56, 8),
        speed_enabled: u8 = (88, 8),
        speed_active: u8 = (120, 8),
    }
}

attributes! {
    at super::DATA.start;
    NodeDescription = 0x0010,
    NodeInfo = 0x0011,
    SwitchInfo = 0x0012,
    GuidInfo = 0x0014,
    PortInfo = 0x0015,
    PKeyTable = 0x0016,
    LaneMappingTable = 0x0017,
    ArbitrationTable = 0x0018,
    LinearForwardingTable = 0x0019,
    MulticastForwardingTable = 0x001b,
    ManagerInfo = 0x0020,
    MellanoxPortInfo = 0xff90,
}
