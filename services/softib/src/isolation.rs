//! A network namespace for one fabric, so that its programs' TCP ports meet nobody else's.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use softib_runtime::Hosts;
use zerocopy::{Immutable, IntoBytes};

const LOOPBACK_INDEX: u32 = 1;
/// All of 127/8 works anyway; listing an address only lets `ip addr` show it.
const MOST_LISTED_ADDRESSES: usize = 256;

/// Moves this process, which must have one thread, into a new namespace with only loopback in it.
pub fn enter_new(hosts: &Hosts) -> Result<()> {
    unshare(UnshareFlags::NEWNET).or_else(|_| unshare_as_user()).context(
        "`--isolate` needs user namespaces, which this system refuses; `softib doctor` says more",
    )?;
    configure_loopback(hosts).context("cannot set up the namespace's loopback interface")
}

/// Moves this process into the namespace of the process `pid`, unless it is there already.
pub fn join(pid: u32) -> Result<()> {
    for (name, kind) in [("user", LinkNameSpaceType::User), ("net", LinkNameSpaceType::Network)] {
        let theirs = format!("/proc/{pid}/ns/{name}");
        let enter = || -> io::Result<()> {
            if fs::read_link(&theirs)? != fs::read_link(format!("/proc/self/ns/{name}"))? {
                move_into_link_name_space(File::open(&theirs)?.as_fd(), Some(kind))?;
            }
            Ok(())
        };
        enter().with_context(|| format!("cannot enter the fabric's {name} namespace"))?;
    }
    Ok(())
}

fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: the danger lies in `FILES`, which takes descriptors from other threads; we pass only
    // namespaces.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

/// The user keeps their own IDs inside.
fn unshare_as_user() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNET)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn configure_loopback(hosts: &Hosts) -> io::Result<()> {
    let netlink = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let up = libc::IFF_UP as u32;
    let link =
        LinkMessage { family_and_kind: 0, index: LOOPBACK_INDEX, flags: up, changed_flags: up };
    request(&netlink, libc::RTM_SETLINK, link)?;
    let mut addresses = hosts.iter().take(MOST_LISTED_ADDRESSES).map(|host| host.address());
    addresses
        .try_for_each(|address| request(&netlink, libc::RTM_NEWADDR, AddressMessage::new(address)))
}

/// `struct nlmsghdr`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// `struct ifinfomsg`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct LinkMessage {
    family_and_kind: u32,
    index: u32,
    flags: u32,
    changed_flags: u32,
}

/// `struct ifaddrmsg` and one attribute.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct AddressMessage {
    family: u8,
    prefix_length: u8,
    flags: u8,
    scope: u8,
    index: u32,
    attribute_length: u16,
    attribute: u16,
    address: [u8; 4],
}

impl AddressMessage {
    fn new(address: Ipv4Addr) -> Self {
        Self {
            family: libc::AF_INET as u8,
            prefix_length: 32,
            flags: 0,
            scope: libc::RT_SCOPE_HOST,
            index: LOOPBACK_INDEX,
            attribute_length: 8,
            attribute: libc::IFA_LOCAL,
            address: address.octets(),
        }
    }
}

fn request<T: IntoBytes + Immutable>(netlink: &OwnedFd, kind: u16, body: T) -> io::Result<()> {
    let header = Header {
        length: (size_of::<Header>() + size_of::<T>()) as u32,
        kind,
        flags: (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16,
        sequence_and_port: [0; 2],
    };
    rustix::net::send(netlink, &[header.as_bytes(), body.as_bytes()].concat(), SendFlags::empty())?;
    let mut answer = [0i32; size_of::<Header>() / 4 + 1];
    rustix::net::recv(netlink, answer.as_mut_bytes(), RecvFlags::empty())?;
    match answer {
        [.., 0] => Ok(()),
        [.., negated_errno] => Err(io::Error::from_raw_os_error(-negated_errno)),
    }
}
