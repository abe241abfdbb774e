//! A switch's forwarding tables. An adapter's read as empty and ignore writes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::AcqRel;

use softib_wire::Lid;

use crate::Node;
use crate::layout::{get, node, put, switch_tables};

/// A set of a switch's ports, by number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortMask(pub [u64; 4]);

impl PortMask {
    pub fn insert(&mut self, port: u8) {
        self.0[usize::from(port / 64)] |= 1 << (port % 64);
    }

    pub fn contains(self, port: u8) -> bool {
        self.0[usize::from(port / 64)] >> (port % 64) & 1 != 0
    }

    /// The 16 ports from `16 * position` on, as a `MulticastForwardingTable` has them.
    pub fn group(self, position: u8) -> u16 {
        (self.0[usize::from(position / 4 % 4)] >> (position % 4 * 16)) as u16
    }

    pub fn set_group(&mut self, position: u8, ports: u16) {
        let difference = u64::from(self.group(position) ^ ports);
        self.0[usize::from(position / 4 % 4)] ^= difference << (position % 4 * 16);
    }
}

impl<'a> Node<'a> {
    /// The entry of a linear forwarding table that stands for no port.
    pub const NO_PORT: u8 = 0xff;

    /// The port by which the switch forwards packets to `lid`, if it has an entry within its top.
    #[inline]
    pub fn unicast_port(self, lid: Lid) -> Option<u8> {
        let words = self.unicast_words().filter(|_| lid <= self.switch_settings().linear_top)?;
        let word = words.get(usize::from(lid.0 / 8))?;
        Some((!get(word)).to_ne_bytes()[usize::from(lid.0 % 8)])
            .filter(|port| *port != Self::NO_PORT)
    }

    /// The entries of the 64 LIDs from `64 * block` on; `None` beyond the table's end.
    pub fn unicast_block(self, block: usize) -> Option<[u8; 64]> {
        let words: &[AtomicU64; 8] = self.unicast_words()?.as_chunks().0.get(block)?;
        Some(zerocopy::transmute!(words.each_ref().map(|word| !get(word))))
    }

    /// Ignores a block beyond the table's end.
    pub fn set_unicast_block(self, block: usize, ports: &[u8; 64]) {
        let Some(words) =
            self.unicast_words().and_then(|words| words.as_chunks::<8>().0.get(block))
        else {
            return;
        };
        // Entries are stored inverted, so that an untouched page holds `NO_PORT`.
        for (word, entries) in words.iter().zip(ports.as_chunks().0) {
            put(word, !u64::from_ne_bytes(*entries));
        }
        self.subnet.invalidate_routes();
    }

    /// The ports to which the switch copies packets to `lid`; `None` beyond the table's end.
    pub fn multicast_ports(self, lid: Lid) -> Option<PortMask> {
        Some(PortMask(self.multicast_words(lid)?.each_ref().map(get)))
    }

    /// Ignores a LID beyond the table's end.
    pub fn set_multicast_ports(self, lid: Lid, ports: PortMask) {
        let Some(words) = self.multicast_words(lid) else { return };
        let changed =
            words.iter().zip(ports.0).filter(|(word, new)| word.swap(*new, AcqRel) != *new);
        if changed.count() > 0 {
            self.subnet.invalidate_routes();
        }
    }

    /// The switch's tables and all that follow them.
    #[inline]
    pub(crate) fn switch_tables(self) -> Option<&'a [AtomicU64]> {
        let words = self.subnet.layout.switch_words.row(self.subnet.words(), 0);
        self.is_switch().then(|| &words[get(&self.row[node::TABLES]) as usize..])
    }

    #[inline]
    fn unicast_words(self) -> Option<&'a [AtomicU64]> {
        self.switch_tables()?.get(switch_tables::UNICAST)
    }

    fn multicast_words(self, lid: Lid) -> Option<&'a [AtomicU64; 4]> {
        let index = lid.0.checked_sub(Lid::FIRST_MULTICAST.0)?;
        self.switch_tables()?.get(switch_tables::MULTICAST)?.as_chunks().0.get(usize::from(index))
    }
}
