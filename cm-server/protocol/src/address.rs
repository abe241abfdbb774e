//! The addresses that identifiers bind and resolve.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};

use softib_wire::{Gid, PKey, codes};

codes! {
    /// The numbers are those of `sa_family`.
    pub struct Family(u16) {
        UNSPECIFIED = 0,
        IPV4 = 2,
        IPV6 = 10,
        INFINIBAND = 27,
    }
}

plain! {
    /// An IP address and a port, or a GID and a service ID. All zero is no address.
    pub struct Address {
        /// An IPv4 address is in its IPv4-mapped form.
        pub gid: Gid,
        /// The port is its low 16 bits; in an IP address the rest is zero.
        pub service: u64,
        /// InfiniBand: which bits of `service` the caller has chosen.
        pub service_mask: u64,
        /// IPv6: the interface of a link-local address.
        pub scope: u32,
        pub family: Family,
        /// InfiniBand only.
        pub pkey: PKey,
    }
}

impl Address {
    pub fn infiniband(gid: Gid, pkey: PKey, service: u64) -> Self {
        Self { gid, service, service_mask: u64::MAX, scope: 0, family: Family::INFINIBAND, pkey }
    }

    /// The wildcard of `family`, with no port.
    pub fn wildcard(family: Family) -> Self {
        match family {
            Family::IPV4 => SocketAddr::from(([0; 4], 0)).into(),
            _ => Self { family, ..Self::default() },
        }
    }

    /// 127.0.0.1 or ::1, with no port.
    pub fn localhost(family: Family) -> Self {
        match family {
            Family::IPV4 => SocketAddr::from(([127, 0, 0, 1], 0)).into(),
            _ => Self { gid: Gid(Ipv6Addr::LOCALHOST.octets()), family, ..Self::default() },
        }
    }

    pub fn port(&self) -> u16 {
        self.service as u16
    }

    pub fn set_port(&mut self, port: u16) {
        self.service = self.service & !0xffff | u64::from(port);
    }

    pub fn socket(&self) -> Option<SocketAddr> {
        let address = Ipv6Addr::from(self.gid.0);
        match self.family {
            Family::IPV4 => Some((address.to_ipv4_mapped()?, self.port()).into()),
            Family::IPV6 => Some(SocketAddrV6::new(address, self.port(), 0, self.scope).into()),
            _ => None,
        }
    }

    pub fn is_wildcard(&self) -> bool {
        self.gid.address().is_unspecified()
    }

    /// Whether it is 127.0.0.1 or ::1, which mean the caller's own host.
    pub fn is_localhost(&self) -> bool {
        [Family::IPV4, Family::IPV6].iter().any(|&family| self.gid == Self::localhost(family).gid)
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        let (family, scope) = match socket {
            SocketAddr::V4(_) => (Family::IPV4, 0),
            SocketAddr::V6(socket) => (Family::IPV6, socket.scope_id()),
        };
        let (gid, service) = (socket.ip().into(), socket.port().into());
        Self { gid, service, scope, family, ..Self::default() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.socket() {
            Some(socket) => socket.fmt(f),
            None if self.family == Family::UNSPECIFIED => f.write_str("no address"),
            None => write!(f, "[{}] service {:#x}", self.gid, self.service),
        }
    }
}
