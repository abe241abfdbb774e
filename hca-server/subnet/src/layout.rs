//! Where everything lies in the shared memory, in words.
//!
//! Zero is every word's state at power-on, so a page that nobody uses is never allocated.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::{Counter, Watcher};

/// The sizes of the subnet and of its nodes' tables.
pub mod limits {
    use softib_wire::Mtu;

    /// There are no more unicast LIDs.
    pub const NODES: usize = 0xbfff;
    pub const PORTS_PER_NODE: u8 = 254;
    /// The bytes in a host's name, a device's name or a node's description.
    pub const TEXT_BYTES: usize = 64;
    /// How many hot-plugged adapters can be present at once.
    pub const SPARE_ADAPTERS: usize = 256;
    pub const PORTS_PER_SPARE_ADAPTER: u8 = 4;
    pub const PKEYS_PER_END_PORT: usize = 64;
    /// The size of the enforcement table at a switch's external port.
    pub const PKEYS_PER_SWITCH_PORT: usize = 32;
    pub const GUIDS_PER_PORT: usize = 8;
    pub const DATA_LANES: u8 = 8;
    /// The entries in each of a port's two arbitration tables.
    pub const ARBITRATION_ENTRIES: usize = 8;
    pub const UNICAST_ENTRIES: usize = 0xc000;
    pub const MULTICAST_ENTRIES: usize = 1024;
    pub const HOPS: usize = 64;
    pub const MTU: Mtu = Mtu::Bytes4096;
}

const TEXT: usize = limits::TEXT_BYTES / 8;
const PAGE: usize = 512;

pub(crate) mod header {
    pub const ETHERNET: usize = 0;
    pub const HOSTS: usize = 1;
    pub const NODES: usize = 2;
    pub const PORTS: usize = 3;
    pub const SWITCH_WORDS: usize = 4;
    pub const GENERATION: usize = 8;
    /// How many adapters were ever plugged in.
    pub const PLUGGED: usize = 9;
    /// The first host's real address as a GID, in two words, or zero.
    pub const BOUND: usize = 10;
    /// Half a word for each watcher.
    pub const PENDING: usize = 16;
    pub const WORDS: usize = 24;
}

pub(crate) mod host {
    use super::{Range, TEXT};

    /// The first described adapter, plus one.
    pub const FIRST_ADAPTER: usize = 0;
    pub const NAME: Range<usize> = 1..1 + TEXT;
    pub const WORDS: usize = NAME.end;
}

pub(crate) mod node {
    use super::{Range, TEXT};

    pub const PRESENT: usize = 0;
    /// The host plus one; zero for a switch.
    pub const HOST: usize = 1;
    pub const FIRST_PORT: usize = 2;
    pub const PORTS: usize = 3;
    /// Where a switch's tables begin, among the switch words.
    pub const TABLES: usize = 4;
    pub const HAS_LANE_MAPS: usize = 5;
    pub const SWITCH_SETTINGS: usize = 6;
    pub const ACKNOWLEDGED_LINKS: usize = 7;
    pub const GUID: usize = 8;
    pub const SYSTEM_GUID: usize = 9;
    pub const VENDOR: usize = 10;
    pub const DEVICE: usize = 11;
    pub const ENHANCED_PORT_ZERO: usize = 12;
    /// The host's next described adapter, plus one.
    pub const NEXT_ADAPTER: usize = 13;
    pub const DESCRIPTION: Range<usize> = 14..14 + TEXT;
    pub const DEVICE_NAME: Range<usize> = DESCRIPTION.end..DESCRIPTION.end + TEXT;
    pub const WORDS: usize = DEVICE_NAME.end;
}

pub(crate) mod port {
    use super::Range;

    pub const NODE: usize = 0;
    /// The port at the cable's other end, plus one.
    pub const PEER: usize = 1;
    pub const LINK: usize = 2;
    pub const RATE: usize = 3;
    pub const GUID: usize = 4;
    pub const CAPABILITIES: usize = 5;
    pub const REREGISTRATIONS: usize = 6;
    /// Nonzero once anything in [`super::port_tables`] has been written.
    pub const HAS_TABLES: usize = 7;
    pub const SETTINGS: Range<usize> = 8..13;
    pub const WORDS: usize = SETTINGS.end;
}

pub(crate) mod port_tables {
    use super::{Range, limits};

    pub const PKEYS: Range<usize> = 0..limits::PKEYS_PER_END_PORT / 4;
    pub const GUIDS: Range<usize> = PKEYS.end..PKEYS.end + limits::GUIDS_PER_PORT;
    pub const ARBITRATION: Range<usize> = GUIDS.end..GUIDS.end + limits::ARBITRATION_ENTRIES / 2;
    pub const LANE_MAP: usize = ARBITRATION.end;
    pub const WORDS: usize = LANE_MAP + 1;
}

pub(crate) mod switch_tables {
    use super::{Range, limits};

    pub const UNICAST: Range<usize> = 0..limits::UNICAST_ENTRIES / 8;
    pub const MULTICAST: Range<usize> = UNICAST.end..UNICAST.end + limits::MULTICAST_ENTRIES * 4;
    /// One word for each pair of ports, port 0 included.
    pub const LANE_MAPS: usize = MULTICAST.end;

    pub fn words(ports: u8) -> usize {
        (LANE_MAPS + (usize::from(ports) + 1).pow(2)).next_multiple_of(super::PAGE)
    }
}

/// Each counter's total, then its total when it was last reset.
pub(crate) const COUNTER_WORDS: usize = (2 * Counter::COUNT).next_multiple_of(8);

/// The numbers of described things, from which the layout follows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub hosts: usize,
    pub nodes: usize,
    pub ports: usize,
    pub switch_words: usize,
}

impl Sizes {
    pub fn all_nodes(self) -> usize {
        self.nodes + limits::SPARE_ADAPTERS
    }

    pub fn all_ports(self) -> usize {
        self.ports + limits::SPARE_ADAPTERS * usize::from(limits::PORTS_PER_SPARE_ADAPTER)
    }
}

/// An array of rows of equal length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    start: usize,
    row_words: usize,
}

impl Region {
    #[inline]
    pub fn row(self, words: &[AtomicU64], index: usize) -> &[AtomicU64] {
        let start = self.start + index * self.row_words;
        &words[start..start + self.row_words]
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub sizes: Sizes,
    pub hosts: Region,
    pub nodes: Region,
    /// For each spare adapter, its host plus one, so that a search touches no unused row.
    pub spare_hosts: Region,
    /// For each watcher, a bit for each port.
    pub changed: Region,
    pub ports: Region,
    pub port_tables: Region,
    pub counters: Region,
    pub switch_words: Region,
    pub words: usize,
}

impl Layout {
    pub fn new(sizes: Sizes) -> Self {
        let mut end = header::WORDS;
        let mut region = |rows: usize, row_words: usize, alignment: usize| {
            let start = end.next_multiple_of(alignment);
            end = start + rows * row_words;
            Region { start, row_words }
        };
        Self {
            sizes,
            hosts: region(sizes.hosts, host::WORDS, 8),
            spare_hosts: region(1, limits::SPARE_ADAPTERS, 8),
            changed: region(Watcher::COUNT, sizes.all_ports().div_ceil(64), 8),
            nodes: region(sizes.all_nodes(), node::WORDS, 8),
            ports: region(sizes.all_ports(), port::WORDS, 8),
            port_tables: region(sizes.all_ports(), port_tables::WORDS, 8),
            counters: region(sizes.all_ports(), COUNTER_WORDS, 8),
            switch_words: region(1, sizes.switch_words, PAGE),
            words: end,
        }
    }
}

/// Every read pairs with the [`put`] that it sees, and so with all that its writer did before.
#[inline]
pub(crate) fn get(word: &AtomicU64) -> u64 {
    word.load(Acquire)
}

#[inline]
pub(crate) fn put(word: &AtomicU64, value: u64) {
    word.store(value, Release);
}

/// Reads a word that holds an index plus one.
#[inline]
pub(crate) fn get_index(word: &AtomicU64) -> Option<u32> {
    (get(word) as u32).checked_sub(1)
}

pub(crate) fn put_index(word: &AtomicU64, index: u32) {
    put(word, u64::from(index) + 1);
}

pub(crate) fn get_bytes(words: &[AtomicU64], bytes: &mut [u8]) {
    for (word, chunk) in words.iter().zip(bytes.as_chunks_mut().0) {
        *chunk = get(word).to_ne_bytes();
    }
}

pub(crate) fn put_bytes(words: &[AtomicU64], bytes: &[u8]) {
    for (word, chunk) in words.iter().zip(bytes.as_chunks().0) {
        put(word, u64::from_ne_bytes(*chunk));
    }
}

/// Pads `text` with zeros, or cuts it between two characters.
pub(crate) fn padded(text: &str) -> [u8; limits::TEXT_BYTES] {
    let text = &text[..text.floor_char_boundary(limits::TEXT_BYTES)];
    let mut bytes = [0; limits::TEXT_BYTES];
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    bytes
}

pub(crate) fn get_text(words: &[AtomicU64]) -> String {
    let mut bytes = [0; limits::TEXT_BYTES];
    get_bytes(words, &mut bytes);
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}

pub(crate) fn put_text(words: &[AtomicU64], text: &str) {
    put_bytes(words, &padded(text));
}
