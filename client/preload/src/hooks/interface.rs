//! Calls that describe network interfaces, and the netlink way to the kernel's RDMA devices.

use std::ffi::{c_char, c_int, c_ulong};
use std::net::Ipv4Addr;
use std::ptr;

use libc::{ifaddrs, ifreq, sockaddr_in};

use super::c_string;
use super::names::this_host;
use crate::network::{INTERFACE, INTERFACE_FLAGS, INTERFACE_INDEX, INTERFACE_MTU, NETMASK};
use crate::{Errno, Result};

/// Marks our entry in a list of interfaces, by its address.
static NAME: [u8; INTERFACE.len() + 1] = {
    let mut name = [0; _];
    name.split_at_mut(INTERFACE.len()).0.copy_from_slice(INTERFACE.as_bytes());
    name
};

intercept! {
    // libibverbs turns to sysfs only if netlink fails.
    fn [socket](family: c_int, kind: c_int, protocol: c_int) -> c_int =
        (family == libc::AF_NETLINK && protocol == libc::NETLINK_RDMA).then_some(Err(Errno::PROTONOSUPPORT));
    fn [if_nametoindex](name: *const c_char) -> c_int =
        (c_string(name) == Some(INTERFACE.as_bytes())).then_some(Ok(INTERFACE_INDEX as c_int));
}

wrap! {
    fn [getifaddrs](list: *mut *mut ifaddrs) -> c_int = |next| {
        let result = next(list);
        if let Some(host) = this_host().filter(|_| result == 0) {
            *list = Entry::before(*list, host.address());
        }
        result
    };
    fn [freeifaddrs](list: *mut ifaddrs) -> () = |next| {
        let is_ours = list.as_ref().is_some_and(|first| ptr::eq(first.ifa_name.cast(), &NAME));
        next(if is_ours { Box::from_raw(list.cast::<Entry>()).rest } else { list })
    };
}

#[repr(C)]
struct Entry {
    interface: ifaddrs,
    address: sockaddr_in,
    netmask: sockaddr_in,
    /// The C library's own list.
    rest: *mut ifaddrs,
}

impl Entry {
    fn before(rest: *mut ifaddrs, address: Ipv4Addr) -> *mut ifaddrs {
        let interface = ifaddrs {
            ifa_next: rest,
            ifa_name: NAME.as_ptr().cast_mut().cast(),
            ifa_flags: INTERFACE_FLAGS,
            ifa_addr: ptr::null_mut(),
            ifa_netmask: ptr::null_mut(),
            ifa_ifu: ptr::null_mut(),
            ifa_data: ptr::null_mut(),
        };
        let (address, netmask) = (socket_address(address), socket_address(NETMASK));
        let entry = Box::leak(Box::new(Self { interface, address, netmask, rest }));
        entry.interface.ifa_addr = (&raw mut entry.address).cast();
        entry.interface.ifa_netmask = (&raw mut entry.netmask).cast();
        ptr::from_mut(entry).cast()
    }
}

fn socket_address(address: Ipv4Addr) -> sockaddr_in {
    let sin_addr = libc::in_addr { s_addr: address.to_bits().to_be() };
    sockaddr_in { sin_family: libc::AF_INET as _, sin_port: 0, sin_addr, sin_zero: [0; 8] }
}

/// Answers an `ioctl` that asks a socket about our interface.
///
/// # Safety
/// `argument` is what `request` calls for.
pub(super) unsafe fn describe(request: c_ulong, argument: *mut ifreq) -> Option<Result<c_int>> {
    use libc::{SIOCGIFADDR, SIOCGIFFLAGS, SIOCGIFINDEX, SIOCGIFMTU, SIOCGIFNETMASK};
    if !matches!(request, SIOCGIFADDR | SIOCGIFNETMASK | SIOCGIFFLAGS | SIOCGIFINDEX | SIOCGIFMTU) {
        return None;
    }
    // SAFETY: each of these requests takes an `ifreq`.
    let ifreq { ifr_name: name, ifr_ifru: answer } = unsafe { argument.as_mut() }?;
    let host = name.map(|letter| letter as u8).starts_with(&NAME).then(this_host)??;
    match request {
        SIOCGIFFLAGS => answer.ifru_flags = INTERFACE_FLAGS as _,
        SIOCGIFINDEX => answer.ifru_ifindex = INTERFACE_INDEX as _,
        SIOCGIFMTU => answer.ifru_mtu = INTERFACE_MTU as _,
        _ => {
            let address =
                socket_address(if request == SIOCGIFADDR { host.address() } else { NETMASK });
            // SAFETY: the union has room for a socket address.
            unsafe { ptr::from_mut(answer).cast::<sockaddr_in>().write(address) };
        }
    }
    Some(Ok(0))
}
