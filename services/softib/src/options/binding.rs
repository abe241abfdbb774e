//! `--bind`: the first host's port on a real network.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use anyhow::{Context, Result, bail, ensure};
use softib_subnet::Subnet;
use softib_wire::Mtu;
use softib_wire::packet::ROCE_PORT;

/// The longest IP, UDP and transport headers, and the CRC.
const PACKET_OVERHEAD: u32 = 96;

/// Gives the first host `address`, and the largest MTU that its interface can carry.
pub fn apply(subnet: &Subnet, address: IpAddr) -> Result<()> {
    ensure!(
        !address.is_unspecified() && !address.is_multicast(),
        "`--bind` needs one address of this machine, which becomes the port's GID; {address} is none"
    );
    ensure!(
        !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local()),
        "`--bind` cannot take the link-local {address}, since a GID names no interface"
    );
    let socket = match UdpSocket::bind((address, ROCE_PORT)) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            bail!(
                "UDP port {ROCE_PORT} of {address} is in use, by another fabric or by the kernel's Soft-RoCE"
            )
        }
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
            bail!("this machine has no address {address}; `ip addr` lists those that it has")
        }
        socket => {
            socket.with_context(|| format!("cannot bind UDP port {ROCE_PORT} of {address}"))?
        }
    };
    // An address that can be bound and is on no interface's list is a loopback one.
    let room = interface_mtu(&socket, address)?.unwrap_or(u32::MAX);
    let mtu = largest_mtu(room)
        .with_context(|| format!("the interface's MTU, {room}, is too small for RoCE"))?;
    subnet.bind(address);
    for port in subnet.host(0).context("the topology has no host")?.ports() {
        port.change_settings(|settings| settings.neighbor_mtu = mtu as u8);
    }
    Ok(())
}

fn largest_mtu(interface_mtu: u32) -> Option<Mtu> {
    let all = (1..).map_while(|code| Mtu::try_from(code).ok());
    all.take_while(|mtu| mtu.bytes() + PACKET_OVERHEAD <= interface_mtu).last()
}

fn interface_mtu(socket: &UdpSocket, address: IpAddr) -> io::Result<Option<u32>> {
    let Some(name) = interface_with(address)? else { return Ok(None) };
    // SAFETY: all zeros is a valid `ifreq`; the call reads its name and fills in its MTU.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..libc::IFNAMSIZ - 1]
            .iter_mut()
            .zip(name)
            .for_each(|(to, from)| *to = from as _);
        if libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU, &mut request) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Some(request.ifr_ifru.ifru_mtu.cast_unsigned()))
    }
}

/// The name of the interface that has `address`.
fn interface_with(address: IpAddr) -> io::Result<Option<Vec<u8>>> {
    let mut list = ptr::null_mut();
    // SAFETY: the list's entries, names and addresses are valid until it is freed, and an address
    // has the type that its family says.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return Err(io::Error::last_os_error());
        }
        let has_it = |entry: &&libc::ifaddrs| match entry
            .ifa_addr
            .as_ref()
            .map(|it| it.sa_family.into())
        {
            Some(libc::AF_INET) => {
                address
                    == IpAddr::from(
                        (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes(),
                    )
            }
            Some(libc::AF_INET6) => {
                address
                    == IpAddr::from(
                        (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr,
                    )
            }
            _ => false,
        };
        let mut entries = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
        let name =
            entries.find(has_it).map(|entry| CStr::from_ptr(entry.ifa_name).to_bytes().to_vec());
        libc::freeifaddrs(list);
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mtu_leaves_room_for_the_headers() {
        let mtus = [351, 352, 1500, 9000].map(|room| largest_mtu(room).map(Mtu::bytes));
        assert_eq!(mtus, [None, Some(256), Some(1024), Some(4096)]);
    }
}
