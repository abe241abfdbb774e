//! IP addresses, to and from the C library's structures.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::ptr::null_mut;

use libc::{AF_INET, AF_INET6, sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage};

use super::{Blank, Result, check};

pub struct SocketAddress(sockaddr_storage);

impl SocketAddress {
    pub fn as_ptr(&mut self) -> *mut sockaddr {
        (&raw mut self.0).cast()
    }
}

impl From<SocketAddr> for SocketAddress {
    fn from(address: SocketAddr) -> Self {
        let mut storage = Self(sockaddr_storage::blank());
        let port = address.port().to_be();
        // SAFETY: the storage is zeroed, and is large and aligned enough for every family.
        unsafe {
            match address {
                SocketAddr::V4(address) => {
                    let to = &mut *storage.as_ptr().cast::<sockaddr_in>();
                    (to.sin_family, to.sin_port) = (AF_INET as _, port);
                    to.sin_addr.s_addr = address.ip().to_bits().to_be();
                }
                SocketAddr::V6(address) => {
                    let to = &mut *storage.as_ptr().cast::<sockaddr_in6>();
                    (to.sin6_family, to.sin6_port) = (AF_INET6 as _, port);
                    (to.sin6_addr.s6_addr, to.sin6_scope_id) =
                        (address.ip().octets(), address.scope_id());
                }
            }
        }
        storage
    }
}

/// # Safety
/// The pointer is null, or leads to a whole address of the family that it says.
pub unsafe fn read_address(address: *const sockaddr) -> Option<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            AF_INET => {
                let from = address.cast::<sockaddr_in>().read_unaligned();
                let ip = Ipv4Addr::from_bits(u32::from_be(from.sin_addr.s_addr));
                Some((ip, u16::from_be(from.sin_port)).into())
            }
            AF_INET6 => {
                let from = address.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (from.sin6_addr.s6_addr.into(), u16::from_be(from.sin6_port));
                Some(SocketAddrV6::new(ip, port, 0, from.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

/// The IPv4 addresses of the machine's interfaces.
pub fn local_addresses() -> Result<Vec<Ipv4Addr>> {
    let mut list = null_mut();
    // SAFETY: the list's entries and their addresses are valid until it is freed.
    unsafe {
        check("getifaddrs", libc::getifaddrs(&mut list))?;
        let entries = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
        let ipv4 = |entry: &libc::ifaddrs| match read_address(entry.ifa_addr)? {
            SocketAddr::V4(address) => Some(*address.ip()),
            SocketAddr::V6(_) => None,
        };
        let addresses = entries.filter_map(ipv4).collect();
        libc::freeifaddrs(list);
        Ok(addresses)
    }
}
