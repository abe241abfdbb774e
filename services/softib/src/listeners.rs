//! Who listens, on TCP or through the connection manager.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, Ipv6Addr};

use softib_cm_protocol::{ListListeners, Listener};
use softib_runtime::{Host, Location};
use softib_supervisor::processes;

use crate::connection_manager;

const STATE_LISTENING: &str = "0A";

/// Whether a connection to `port` of `host`, or of any host, would find a listener.
pub fn at(fabric: &Location, host: Option<&Host>, port: u16) -> bool {
    let serves = |address: IpAddr| {
        host.is_none_or(|host| address.is_unspecified() || address == host.address())
    };
    tcp().any(|socket| socket.port == port && serves(socket.address))
        || !rdma(fabric, host, Some(port)).is_empty()
}

/// Whether the process `root` on `host`, or one that descends from it, listens anywhere.
pub fn in_family(fabric: &Location, host: &Host, root: u32) -> bool {
    let family = processes::family(root);
    let sockets: HashSet<_> = family.iter().flat_map(|&pid| socket_inodes(pid)).collect();
    !sockets.is_empty() && tcp().any(|socket| sockets.contains(&socket.inode))
        || rdma(fabric, Some(host), None).iter().any(|it| family.contains(&it.process.pid))
}

/// Nobody listens through a connection manager that cannot be asked.
fn rdma(fabric: &Location, host: Option<&Host>, port: Option<u16>) -> Vec<Listener> {
    let request = ListListeners { host: host.map(|host| host.index), port };
    connection_manager::ask(fabric, request).unwrap_or_default()
}

#[derive(Debug, PartialEq)]
struct TcpListener {
    address: IpAddr,
    port: u16,
    inode: u64,
}

/// Asking the kernel's tables, unlike connecting, does not use up a server's only `accept`.
fn tcp() -> impl Iterator<Item = TcpListener> {
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(|table| {
        let table = fs::read_to_string(table).unwrap_or_default();
        table.lines().filter_map(TcpListener::parse).collect::<Vec<_>>()
    })
}

impl TcpListener {
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<_> = line.split_whitespace().collect();
        if *fields.get(3)? != STATE_LISTENING {
            return None;
        }
        let (address, port) = fields[1].split_once(':')?;
        // The address is printed as 32-bit words in this machine's byte order.
        let word =
            |index: usize| u32::from_str_radix(address.get(8 * index..8 * index + 8)?, 16).ok();
        let octets: Vec<_> = (0..).map_while(word).flat_map(u32::to_ne_bytes).collect();
        let address = match <[u8; 4]>::try_from(&octets[..]) {
            Ok(octets) => octets.into(),
            Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(octets).ok()?).to_canonical(),
        };
        Some(Self {
            address,
            port: u16::from_str_radix(port, 16).ok()?,
            inode: fields.get(9)?.parse().ok()?,
        })
    }
}

fn socket_inodes(pid: u32) -> impl Iterator<Item = u64> {
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().filter_map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_with_its_address_and_owner() {
        let host = Host::new(300, "any");
        let socket = std::net::TcpListener::bind((host.address(), 0)).unwrap();
        let port = socket.local_addr().unwrap().port();
        let ours: HashSet<_> = socket_inodes(std::process::id()).collect();
        let found = tcp().find(|it| it.port == port && ours.contains(&it.inode)).unwrap();
        assert_eq!(found.address, host.address());
    }
}
