//! Path records (15.2.5.16).

use std::cmp::Ordering;

use super::Record;
use crate::{Gid, Lid, PKey, attributes, codes, layout};

codes! {
    /// How a wanted MTU, rate or packet life is compared. Answers have `EXACTLY`.
    pub struct Selector(u8) {
        GREATER_THAN = 0,
        LESS_THAN = 1,
        EXACTLY = 2,
        BEST = 3,
    }

    /// The code of a data rate. The codes are not in the order of their rates.
    pub struct Rate(u8) {
        SLOWEST = 2,
    }
}

impl Selector {
    pub fn admits(self, offered: u32, wanted: u32) -> bool {
        let required = match self {
            Self::GREATER_THAN => Ordering::Greater,
            Self::LESS_THAN => Ordering::Less,
            Self::EXACTLY => Ordering::Equal,
            _ => return true,
        };
        offered.cmp(&wanted) == required
    }
}

impl Rate {
    /// In units of 500 Mb/s, from `SLOWEST` on.
    const HALF_GIGABITS: [u32; 23] = [
        5, 20, 60, 10, 40, 80, 120, 160, 240, 28, 112, 224, 336, 50, 200, 400, 600, 56, 100, 800,
        1200, 1600, 2400,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        (Self::SLOWEST.0..).take(Self::HALF_GIGABITS.len()).map(Self)
    }

    /// The fastest rate that does not exceed `megabits` a second.
    pub fn at_most(megabits: u32) -> Self {
        let possible = Self::all().filter(|rate| rate.megabits() <= megabits);
        possible.max_by_key(|rate| rate.megabits()).unwrap_or(Self::SLOWEST)
    }

    /// 0 for a code that stands for no rate.
    pub fn megabits(self) -> u32 {
        let index = self.0.checked_sub(Self::SLOWEST.0);
        index
            .and_then(|index| Self::HALF_GIGABITS.get(usize::from(index)))
            .map_or(0, |rate| rate * 500)
    }
}

layout! {
    pub struct PathRecord[64] {
        service_id: u64 = (0, 64),
        destination_gid: Gid = (64, 128),
        source_gid: Gid = (192, 128),
        destination_lid: Lid = (320, 16),
        source_lid: Lid = (336, 16),
        raw_traffic: bool = (352, 1),
        flow_label: u32 = (356, 20),
        hop_limit: u8 = (376, 8),
        traffic_class: u8 = (384, 8),
        reversible: bool = (392, 1),
        /// In a query, the most paths that are wanted for each pair of ports.
        path_count: u8 = (393, 7),
        pkey: PKey = (400, 16),
        qos_class: u16 = (416, 12),
        service_level: u8 = (428, 4),
        mtu_selector: Selector = (432, 2),
        /// The code of an [`Mtu`](crate::Mtu).
        mtu: u8 = (434, 6),
        rate_selector: Selector = (440, 2),
        rate: Rate = (442, 6),
        packet_life_selector: Selector = (448, 2),
        /// The exponent of a [`timeout`](crate::timeout).
        packet_life: u8 = (450, 6),
        preference: u8 = (456, 8),
    }
}

attributes!(at super::DATA_OFFSET; PathRecord = 0x0035);

impl Record for PathRecord {
    const SPLIT: &'static [(&'static str, usize)] = &[("service_id", 2)];
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PathComponents: u64 {
        const SERVICE_ID = 0b11;
        const DESTINATION_GID = 1 << 2;
        const SOURCE_GID = 1 << 3;
        const DESTINATION_LID = 1 << 4;
        const SOURCE_LID = 1 << 5;
        const RAW_TRAFFIC = 1 << 6;
        const FLOW_LABEL = 1 << 8;
        const HOP_LIMIT = 1 << 9;
        const TRAFFIC_CLASS = 1 << 10;
        const REVERSIBLE = 1 << 11;
        const PATH_COUNT = 1 << 12;
        const PKEY = 1 << 13;
        const QOS_CLASS = 1 << 14;
        const SERVICE_LEVEL = 1 << 15;
        const MTU_SELECTOR = 1 << 16;
        const MTU = 1 << 17;
        const RATE_SELECTOR = 1 << 18;
        const RATE = 1 << 19;
        const PACKET_LIFE_SELECTOR = 1 << 20;
        const PACKET_LIFE = 1 << 21;
        const PREFERENCE = 1 << 22;
    }
}
