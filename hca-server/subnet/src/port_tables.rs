//! A port's tables: P_Keys, GUIDs, service level to lane, and lane arbitration.

use std::sync::atomic::AtomicU64;

use softib_wire::{Guid, PKey};

use crate::Port;
use crate::layout::{
    get, get_bytes, limits, node, port, port_tables, put, put_bytes, switch_tables,
};

/// Pairs of a lane and a weight, as on the wire.
pub type ArbitrationTable = [u8; 2 * limits::ARBITRATION_ENTRIES];

/// Each service level uses the lane of its number, modulo the number of lanes.
const POWER_ON_LANE_MAP: u64 = 0x0123_4567_0123_4567;

/// The default P_Key in entry 0.
const POWER_ON_PKEYS: u64 = PKey::DEFAULT.0 as u64;

impl<'a> Port<'a> {
    pub fn pkey_capacity(self) -> usize {
        if self.is_end_port() { limits::PKEYS_PER_END_PORT } else { limits::PKEYS_PER_SWITCH_PORT }
    }

    /// `None` beyond the table's end. An empty entry is 0.
    pub fn pkey(self, index: usize) -> Option<PKey> {
        (index < self.pkey_capacity()).then(|| self.pkey_word(index / 4)[index % 4])
    }

    /// The whole table.
    pub fn pkeys(self) -> impl Iterator<Item = PKey> {
        (0..self.pkey_capacity() / 4).flat_map(move |word| self.pkey_word(word))
    }

    /// The entry that admits a packet which carries `pkey`.
    pub fn pkey_index_admitting(self, pkey: PKey) -> Option<usize> {
        self.pkeys().position(|own| own.admits(pkey))
    }

    /// Writes the entries from `first` on, as far as the table goes.
    pub fn set_pkeys(self, first: usize, pkeys: &[PKey]) {
        let mut changed = false;
        for (index, pkey) in (first..self.pkey_capacity()).zip(pkeys) {
            let difference = u64::from(self.pkey_word(index / 4)[index % 4].0 ^ pkey.0);
            if difference != 0 {
                let word = &self.tables_to_write()[port_tables::PKEYS][index / 4];
                put(word, get(word) ^ difference << (16 * (index % 4)));
                changed = true;
            }
        }
        if changed {
            self.subnet.invalidate_routes();
            self.announce();
        }
    }

    /// `None` beyond the table's end. Entry 0 is the port's own GUID; an empty entry is 0.
    pub fn guid_at(self, index: usize) -> Option<Guid> {
        match index {
            0 => Some(self.guid()),
            1..limits::GUIDS_PER_PORT => {
                Some(Guid(self.table_word(port_tables::GUIDS.start + index)))
            }
            _ => None,
        }
    }

    /// Entry 0 cannot be changed, nor anything beyond the table's end.
    pub fn set_guid_at(self, index: usize, guid: Guid) {
        if index > 0 && self.guid_at(index).is_some_and(|old| old != guid) {
            put(&self.tables_to_write()[port_tables::GUIDS][index], guid.0);
            self.subnet.invalidate_routes();
            self.announce();
        }
    }

    /// The `SLtoVLMappingTable` for packets that leave by this port. In a switch it depends on
    /// the port by which they came; an adapter ignores `entry`.
    pub fn lane_map(self, entry: u8) -> [u8; 8] {
        let written = get(&self.node().row[node::HAS_LANE_MAPS]) != 0;
        let word = if written { self.lane_map_word(entry).map_or(0, get) } else { 0 };
        (word ^ POWER_ON_LANE_MAP).to_be_bytes()
    }

    pub fn set_lane_map(self, entry: u8, map: [u8; 8]) {
        if let Some(word) = self.lane_map_word(entry).filter(|_| self.lane_map(entry) != map) {
            put(&self.node().row[node::HAS_LANE_MAPS], 1);
            put(word, u64::from_be_bytes(map) ^ POWER_ON_LANE_MAP);
            self.subnet.invalidate_routes();
        }
    }

    pub fn arbitration(self, high_priority: bool) -> ArbitrationTable {
        let mut table = ArbitrationTable::default();
        get_bytes(self.arbitration_words(high_priority), &mut table);
        table
    }

    pub fn set_arbitration(self, high_priority: bool, table: ArbitrationTable) {
        put(&self.row[port::HAS_TABLES], 1);
        put_bytes(self.arbitration_words(high_priority), &table);
    }

    pub(crate) fn lane(self, entry: u8, service_level: u8) -> u8 {
        let shift = 60 - 4 * (service_level & 0xf);
        (u64::from_be_bytes(self.lane_map(entry)) >> shift) as u8 & 0xf
    }

    pub(crate) fn tables(self) -> &'a [AtomicU64] {
        self.subnet.layout.port_tables.row(self.subnet.words(), self.id().0 as usize)
    }

    fn tables_to_write(self) -> &'a [AtomicU64] {
        put(&self.row[port::HAS_TABLES], 1);
        self.tables()
    }

    /// Does not touch the tables' page until something has been written to it.
    pub(crate) fn table_word(self, index: usize) -> u64 {
        if get(&self.row[port::HAS_TABLES]) == 0 { 0 } else { get(&self.tables()[index]) }
    }

    fn pkey_word(self, index: usize) -> [PKey; 4] {
        let power_on = if index == 0 { POWER_ON_PKEYS } else { 0 };
        let word = self.table_word(port_tables::PKEYS.start + index) ^ power_on;
        [0, 16, 32, 48].map(|shift| PKey((word >> shift) as u16))
    }

    fn lane_map_word(self, entry: u8) -> Option<&'a AtomicU64> {
        let node = self.node();
        let Some(tables) = node.switch_tables() else {
            return Some(&self.tables()[port_tables::LANE_MAP]);
        };
        let pair =
            usize::from(entry) * (usize::from(node.port_count()) + 1) + usize::from(self.number());
        (entry <= node.port_count()).then(|| &tables[switch_tables::LANE_MAPS + pair])
    }

    fn arbitration_words(self, high_priority: bool) -> &'a [AtomicU64] {
        let words = &self.tables()[port_tables::ARBITRATION];
        let (low, high) = words.split_at(words.len() / 2);
        if high_priority { high } else { low }
    }
}
