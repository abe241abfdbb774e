//! The global route header, and what stands in its place on RoCEv2.

use std::net::IpAddr;

use crate::Gid;

const NEXT_HEADER_TRANSPORT: u8 = 0x1b;
pub(crate) const DO_NOT_FRAGMENT: u8 = 0x40;
const PROTOCOL_UDP: u8 = 17;
pub const IPV4_HEADER_BYTES: usize = 20;
pub const UDP_HEADER_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    pub traffic_class: u8,
    pub flow_label: u32,
    /// The bytes from the base transport header to the invariant CRC, both included.
    pub transport_bytes: u16,
    pub hop_limit: u8,
    pub source: Gid,
    pub destination: Gid,
}

impl GlobalRoute {
    pub const BYTES: usize = 40;

    /// Whether, on RoCEv2, its packets are IPv4.
    pub fn is_ipv4(&self) -> bool {
        self.source.address().is_ipv4() && self.destination.address().is_ipv4()
    }

    /// The two addresses at the head of a receive buffer, in any of its forms: source first.
    pub fn addresses(bytes: &[u8; Self::BYTES]) -> [Gid; 2] {
        let ipv6 = |start: usize| Gid(std::array::from_fn(|index| bytes[start + index]));
        let ipv4 = |start: usize| {
            IpAddr::from(std::array::from_fn::<_, 4, _>(|index| bytes[start + index])).into()
        };
        if bytes[0] >> 4 == 6 { [ipv6(8), ipv6(24)] } else { [ipv4(32), ipv4(36)] }
    }

    pub fn emit(&self) -> [u8; Self::BYTES] {
        self.emit_ipv6(NEXT_HEADER_TRANSPORT, self.transport_bytes)
    }

    /// What a RoCEv2 adapter puts at the head of a receive buffer: the packet's IPv6 header, or 20
    /// unused bytes and its IPv4 header.
    pub fn emit_ip(&self) -> [u8; Self::BYTES] {
        let udp_bytes = self.transport_bytes + UDP_HEADER_BYTES as u16;
        let (IpAddr::V4(source), IpAddr::V4(destination)) =
            (self.source.address(), self.destination.address())
        else {
            return self.emit_ipv6(PROTOCOL_UDP, udp_bytes);
        };
        let mut bytes = [0; Self::BYTES];
        let header = &mut bytes[Self::BYTES - IPV4_HEADER_BYTES..];
        let [high, low] = (udp_bytes + IPV4_HEADER_BYTES as u16).to_be_bytes();
        header[..10].copy_from_slice(&[
            0x45,
            self.traffic_class,
            high,
            low,
            0,
            0,
            DO_NOT_FRAGMENT,
            0,
            self.hop_limit,
            PROTOCOL_UDP,
        ]);
        header[12..16].copy_from_slice(&source.octets());
        header[16..].copy_from_slice(&destination.octets());
        let checksum = internet_checksum(header);
        header[10..12].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    fn emit_ipv6(&self, next_header: u8, payload_bytes: u16) -> [u8; Self::BYTES] {
        let first = 6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&first.to_be_bytes());
        bytes[4..6].copy_from_slice(&payload_bytes.to_be_bytes());
        (bytes[6], bytes[7]) = (next_header, self.hop_limit);
        bytes[8..24].copy_from_slice(&self.source.0);
        bytes[24..].copy_from_slice(&self.destination.0);
        bytes
    }
}

fn internet_checksum(header: &[u8]) -> u16 {
    let sum: u32 =
        header.as_chunks().0.iter().map(|&pair| u32::from(u16::from_be_bytes(pair))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    !(folded + (folded >> 16)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_header_fills_the_second_half_and_checks_out() {
        let [source, destination] =
            [[192, 168, 0, 1], [192, 168, 0, 199]].map(|octets| IpAddr::from(octets).into());
        let bytes = GlobalRoute {
            transport_bytes: 87,
            hop_limit: 64,
            source,
            destination,
            ..Default::default()
        }
        .emit_ip();
        assert_eq!(bytes[..20], [0; 20]);
        assert_eq!(bytes[20..32], [0x45, 0, 0, 0x73, 0, 0, 0x40, 0, 0x40, 0x11, 0xb8, 0x61]);
    }
}
