//! The attributes of performance management (IBA vol. 1, 16.1).

use crate::{attributes, layout};

/// As `port`: the sum over all of a node's ports.
pub const ALL_PORTS: u8 = 0xff;

/// Bits of the class's capability mask.
pub mod capability {
    pub const ALL_PORT_SELECT: u16 = 1 << 8;
    pub const EXTENDED_COUNTERS: u16 = 1 << 9;
    pub const TRANSMIT_WAIT: u16 = 1 << 12;
}

layout! {
    /// Counters that stop at their maximum. Data is counted in words of four bytes.
    pub struct PortCounters[44] {
        port: u8 = (8, 8),
        /// Which counters a Set clears, from `symbol_errors` in bit 0 to `received_packets`.
        select: u16 = (16, 16),
        symbol_errors: u16 = (32, 16),
        link_recoveries: u8 = (48, 8),
        link_downs: u8 = (56, 8),
        receive_errors: u16 = (64, 16),
        remote_physical_errors: u16 = (80, 16),
        switch_relay_errors: u16 = (96, 16),
        transmit_discards: u16 = (112, 16),
        transmit_constraint_errors: u8 = (128, 8),
        receive_constraint_errors: u8 = (136, 8),
        select2: u8 = (144, 8),
        link_integrity_errors: u8 = (152, 4),
        buffer_overruns: u8 = (156, 4),
        qp1_dropped: u16 = (160, 16),
        vl15_dropped: u16 = (176, 16),
        transmitted_words: u32 = (192, 32),
        received_words: u32 = (224, 32),
        transmitted_packets: u32 = (256, 32),
        received_packets: u32 = (288, 32),
        transmit_wait: u32 = (320, 32),
    }

    pub struct ExtendedPortCounters[72] {
        port: u8 = (8, 8),
        /// Which counters a Set clears, in their order from bit 0.
        select: u16 = (16, 16),
        transmitted_words: u64 = (64, 64),
        received_words: u64 = (128, 64),
        transmitted_packets: u64 = (192, 64),
        received_packets: u64 = (256, 64),
        transmitted_unicast: u64 = (320, 64),
        received_unicast: u64 = (384, 64),
        transmitted_multicast: u64 = (448, 64),
        received_multicast: u64 = (512, 64),
    }
}

attributes! {
    at 64;
    PortCounters = 0x0012,
    ExtendedPortCounters = 0x001d,
}
