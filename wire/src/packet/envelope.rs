//! The headers before the transport's, and the CRCs that cover them.

use super::{Sealer, crc};
use crate::Lid;
use crate::grh::{GlobalRoute, IPV4_HEADER_BYTES, UDP_HEADER_BYTES};

/// The UDP port of RoCEv2.
pub const ROCE_PORT: u16 = 4791;
const LOCAL_BYTES: usize = 8;
const LONGEST_PREFIX: usize = LOCAL_BYTES + GlobalRoute::BYTES + UDP_HEADER_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LocalRoute {
    pub lane: u8,
    pub service_level: u8,
    pub source: Lid,
    pub destination: Lid,
}

/// The `transport_bytes` of a route in an envelope are taken from the packet. Its IPv4 header has
/// the identification 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope {
    InfiniBand { local: LocalRoute, global: Option<GlobalRoute> },
    Roce { route: GlobalRoute, source_port: u16 },
}

/// An envelope's bytes, from `start` on. Before them is room for a stand-in local route header.
struct Prefix {
    bytes: [u8; LONGEST_PREFIX],
    start: usize,
    end: usize,
}

impl Envelope {
    /// Fills in the invariant CRC at the end of a packet.
    #[inline]
    pub fn seal(&self, packet: &mut [u8]) {
        Sealer::new(*self).seal(packet, 0);
    }

    /// A sealed packet as a link carries it: from its local route header to its variant CRC, or
    /// as an IP packet.
    pub fn frame(&self, packet: &[u8]) -> Vec<u8> {
        let prefix = self.prefix(packet.len());
        let mut frame = [&prefix.bytes[prefix.start..prefix.end], packet].concat();
        if let Self::InfiniBand { .. } = self {
            frame.extend(crc::variant(&frame).to_le_bytes());
        }
        frame
    }

    #[inline]
    fn prefix(&self, packet_bytes: usize) -> Prefix {
        let (mut bytes, transport_bytes) = ([0; LONGEST_PREFIX], packet_bytes as u16);
        match *self {
            Self::InfiniBand { local, global } => {
                let end = LOCAL_BYTES + global.map_or(0, |_| GlobalRoute::BYTES);
                (bytes[0], bytes[1]) = (
                    local.lane << 4,
                    local.service_level << 4 | if global.is_some() { 3 } else { 2 },
                );
                for (at, field) in [
                    (2, local.destination.0),
                    (4, ((end + packet_bytes) / 4) as u16),
                    (6, local.source.0),
                ] {
                    bytes[at..at + 2].copy_from_slice(&field.to_be_bytes());
                }
                if let Some(route) = global {
                    bytes[LOCAL_BYTES..end]
                        .copy_from_slice(&GlobalRoute { transport_bytes, ..route }.emit());
                }
                Prefix { bytes, start: 0, end }
            }
            Self::Roce { route, source_port } => {
                let udp = LOCAL_BYTES + GlobalRoute::BYTES;
                bytes[LOCAL_BYTES..udp]
                    .copy_from_slice(&GlobalRoute { transport_bytes, ..route }.emit_ip());
                let start = if route.is_ipv4() { udp - IPV4_HEADER_BYTES } else { LOCAL_BYTES };
                for (at, field) in [
                    (0, source_port),
                    (2, ROCE_PORT),
                    (4, transport_bytes + UDP_HEADER_BYTES as u16),
                ] {
                    bytes[udp + at..udp + at + 2].copy_from_slice(&field.to_be_bytes());
                }
                Prefix { bytes, start, end: LONGEST_PREFIX }
            }
        }
    }

    /// The invariant CRC as far as the start of a packet. The fields that switches and routers may
    /// change count as all ones.
    pub(super) fn invariant_crc(&self, packet_bytes: usize) -> u32 {
        let Prefix { mut bytes, mut start, end } = self.prefix(packet_bytes);
        let mut mask = |places: &[usize], from: usize| {
            places.iter().for_each(|place| bytes[from + place] = 0xff)
        };
        let global = match self {
            Self::InfiniBand { global, .. } => global.map(|_| false),
            Self::Roce { route, .. } => {
                mask(&[0, 1], end - 2);
                start -= LOCAL_BYTES;
                Some(route.is_ipv4())
            }
        };
        match global {
            None => {}
            Some(true) => mask(&[0, 1, 2, 3, 4, 5, 6, 7, 9, 16, 18, 19], start),
            Some(false) => mask(&[0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 15], start),
        }
        match global {
            None => bytes[0] |= 0xf0,
            Some(true) => {}
            Some(false) => bytes[start + LOCAL_BYTES] |= 0x0f,
        }
        crc32fast::hash(&bytes[start..end])
    }
}
