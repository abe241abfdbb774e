//! The host's name and address, and the network interface that has it.
//!
//! Middleware passes over the loopback interface when it looks for an address to give `rdma_cm`.
//! So the host's address is shown on an interface of its own, which to the kernel is `lo`.

use std::net::Ipv4Addr;

use softib_sdk::Host;
use softib_sdk::protocol::LinkLayer;

use crate::tree::{Mount, Node, named};
use crate::{Errno, Result, fabric};

pub const INTERFACE: &str = "ib0";
pub const INTERFACE_FLAGS: u32 = (libc::IFF_UP | libc::IFF_RUNNING | libc::IFF_MULTICAST) as u32;
/// Linux gives `lo` this index in every network namespace.
pub const INTERFACE_INDEX: u32 = 1;
pub const INTERFACE_MTU: u32 = 4092;
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 0, 0);

pub const MOUNTS: &[Mount] = &[Mount { path: "/sys/class/net/ib0", root: interface }];

pub fn interface() -> Node {
    Node::live_directory(|| {
        let adapter = fabric::adapters()?.into_iter().next().ok_or(Errno::NOENT)?;
        let hardware = match adapter.link_layer {
            LinkLayer::InfiniBand => libc::ARPHRD_INFINIBAND,
            LinkLayer::Ethernet => libc::ARPHRD_ETHER,
        };
        let adapters = Node::directory([(&adapter.name, Node::live_directory(|| Ok(Vec::new())))]);
        Ok(named([
            ("type", Node::line(hardware)),
            ("ifindex", Node::line(INTERFACE_INDEX)),
            ("flags", Node::line(format_args!("{INTERFACE_FLAGS:#x}"))),
            ("mtu", Node::line(INTERFACE_MTU)),
            ("operstate", Node::line("up")),
            ("dev_id", Node::line("0x0")),
            ("dev_port", Node::line(0)),
            ("device", Node::directory([("infiniband", adapters)])),
        ]))
    })
}

/// The fabric's host with this name.
pub fn host_named(name: &[u8]) -> Result<Host> {
    find_host(|host| host.name().as_bytes().eq_ignore_ascii_case(name))
}

pub fn host_at(address: Ipv4Addr) -> Result<Host> {
    if address.is_loopback() {
        find_host(|host| host.address() == address)
    } else {
        Err(Errno::NOENT)
    }
}

fn find_host(is_it: impl Fn(&Host) -> bool) -> Result<Host> {
    fabric::host()?.fabric().hosts().find(is_it).ok_or(Errno::NOENT)
}
