//! IP addressing on top of connection management (annex A11).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::{codes, layout};

codes! {
    /// The part of a service ID above the port.
    pub struct PortSpace(u16) {
        IPOIB = 0x0002,
        TCP = 0x0106,
        UDP = 0x0111,
        IB = 0x013f,
    }
}

impl PortSpace {
    pub fn is_known(self) -> bool {
        matches!(self, Self::IPOIB | Self::TCP | Self::UDP | Self::IB)
    }

    pub fn service(self, port: u16) -> u64 {
        u64::from(self.0) << 16 | u64::from(port)
    }

    /// The space and the port that a service ID names.
    pub fn split(service: u64) -> Option<(Self, u16)> {
        Some((Self(u16::try_from(service >> 16).ok()?), service as u16))
    }
}

layout! {
    /// Leads the private data of a request between IP addresses.
    pub struct IpHeader[36] {
        version: u8 = (0, 8),
        ip_version: u8 = (8, 4),
        source_port: u16 = (16, 16),
        source: [u8; 16] = (32, 128),
        destination: [u8; 16] = (160, 128),
    }
}

impl IpHeader {
    /// Both addresses are of one family.
    pub fn new(source: SocketAddr, destination: IpAddr) -> Self {
        let field = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        Self {
            version: 0,
            ip_version: if source.is_ipv4() { 4 } else { 6 },
            source_port: source.port(),
            source: field(source.ip()),
            destination: field(destination),
        }
    }

    /// The source and the destination, unless a version is unknown.
    pub fn addresses(&self) -> Option<(SocketAddr, IpAddr)> {
        let address = |field| match (self.version, self.ip_version) {
            (0, 4) => Some(IpAddr::V4(Ipv4Addr::from_bits(u128::from_be_bytes(field) as u32))),
            (0, 6) => Some(IpAddr::V6(Ipv6Addr::from(field))),
            _ => None,
        };
        Some((SocketAddr::new(address(self.source)?, self.source_port), address(self.destination)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv4_address_ends_its_field() {
        let (source, destination) = ("10.0.0.1:258".parse().unwrap(), "10.0.0.2".parse().unwrap());
        let header = IpHeader::new(source, destination);
        let mut bytes = [0; 36];
        bytes[..4].copy_from_slice(&[0, 0x40, 1, 2]);
        bytes[16..20].copy_from_slice(&[10, 0, 0, 1]);
        bytes[32..].copy_from_slice(&[10, 0, 0, 2]);
        assert_eq!(header.to_bytes(), bytes);
        assert_eq!(header.addresses(), Some((source, destination)));
        assert_eq!(IpHeader { ip_version: 5, ..header }.addresses(), None);
    }
}
