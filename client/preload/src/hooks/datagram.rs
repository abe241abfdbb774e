//! The source address of UDP between hosts.
//!
//! To the kernel every host's address is local, so it would send from 127.0.0.1 or from the
//! destination itself. Datagram rsockets, like much middleware, take their own address and their
//! peer's from such sockets. UDP to any other address is left alone.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{BorrowedFd, RawFd};

use libc::{cmsghdr, in_addr, in_pktinfo, msghdr, sockaddr_in, socklen_t};
use rustix::net::{self, SocketType};

use super::as_system_call;
use super::names::this_host;

wrap! {
    fn [connect](socket: RawFd, address: *const sockaddr_in, length: socklen_t) -> c_int = |next| {
        if let Some((source, 0)) = source_for(socket, address, length) {
            // If this fails, the kernel chooses as it would have.
            _ = net::bind(BorrowedFd::borrow_raw(socket), &SocketAddrV4::new(source, 0));
        }
        next(socket, address, length)
    };
    fn [sendmsg](socket: RawFd, message: *const msghdr, flags: c_int) -> isize = |next| {
        let plain = message.as_ref().filter(|message| message.msg_controllen == 0);
        let source = plain.and_then(|it| source_for(socket, it.msg_name.cast(), it.msg_namelen));
        let Some((source, _)) = source else { return next(socket, message, flags) };
        let (mut control, mut message) = (Source::new(source), *message);
        message.msg_control = (&raw mut control).cast();
        message.msg_controllen = size_of::<Source>() as _;
        next(socket, &message, flags)
    };
}

/// The control message `IP_PKTINFO`.
#[repr(C)]
struct Source {
    header: cmsghdr,
    information: in_pktinfo,
}

impl Source {
    fn new(source: Ipv4Addr) -> Self {
        let header = cmsghdr {
            cmsg_len: size_of::<cmsghdr>() + size_of::<in_pktinfo>(),
            cmsg_level: libc::IPPROTO_IP,
            cmsg_type: libc::IP_PKTINFO,
        };
        let [ipi_spec_dst, ipi_addr] =
            [source.to_bits().to_be(), 0].map(|s_addr| in_addr { s_addr });
        Self { header, information: in_pktinfo { ipi_ifindex: 0, ipi_spec_dst, ipi_addr } }
    }
}

/// This host's address and the socket's port, if the socket is for datagrams and has no address of
/// its own, and `destination` is a host's.
///
/// # Safety
/// `destination` is null or has `length` bytes.
unsafe fn source_for(
    socket: RawFd,
    destination: *const sockaddr_in,
    length: socklen_t,
) -> Option<(Ipv4Addr, u16)> {
    if socket < 0 || destination.is_null() || (length as usize) < size_of::<sockaddr_in>() {
        return None;
    }
    // SAFETY: the caller's promise, and a program keeps a socket open during its own call on it.
    let (to, socket) = unsafe { (destination.read_unaligned(), BorrowedFd::borrow_raw(socket)) };
    let address = Ipv4Addr::from_bits(u32::from_be(to.sin_addr.s_addr));
    if c_int::from(to.sin_family) != libc::AF_INET
        || !address.is_loopback()
        || net::sockopt::socket_type(socket) != Ok(SocketType::DGRAM)
    {
        return None;
    }
    let local = SocketAddrV4::try_from(net::getsockname(socket).ok()?).ok()?;
    let is_host = || as_system_call(|| crate::network::host_at(address)).is_ok();
    (local.ip().is_unspecified() && is_host()).then_some((this_host()?.address(), local.port()))
}
