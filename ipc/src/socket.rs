//! Unix sockets, which carry introductions, descriptors and wake-ups, and never a request.
#![allow(unsafe_code)]

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::memory::clock;

/// The most descriptors that travel with one message.
pub const MAX_DESCRIPTORS: usize = 16;

const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub(crate) fn new(flags: SocketFlags) -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)
}

pub(crate) fn pair(kind: SocketType) -> Result<(OwnedFd, OwnedFd)> {
    net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)
}

/// Runs `bind` or `connect` on `path`, even if it is too long for a socket address.
pub(crate) fn with_address(path: &Path, act: impl Fn(&SocketAddrUnix) -> Result<()>) -> Result<()> {
    if let Ok(address) = SocketAddrUnix::new(path) {
        return retry_on_intr(|| act(&address));
    }
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(Errno::NAMETOOLONG)?;
    let directory = rustix::fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let short = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name);
    let address = SocketAddrUnix::new(short)?;
    retry_on_intr(|| act(&address))
}

pub(crate) fn send(
    socket: impl AsFd,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
    flags: SendFlags,
) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptors.len() > MAX_DESCRIPTORS
        || !(descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors)))
    {
        return Err(Errno::TOOMANYREFS);
    }
    let flags = flags | SendFlags::NOSIGNAL;
    retry_on_intr(|| net::sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, flags)).map(drop)
}

/// Receives one datagram's length and descriptors. The peer's end of file is `EPIPE`.
pub(crate) fn receive(
    socket: impl AsFd,
    bytes: &mut [u8],
    flags: RecvFlags,
) -> Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    let length = loop {
        match net::recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, flags) {
            // A reset is reported once, ahead of the datagrams that still wait.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            received => break received?.bytes,
        }
    };
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if length == 0 { Err(Errno::PIPE) } else { Ok((length, descriptors)) }
}

/// Waits for one of `events`, or a hang-up, and returns what happened: nothing after `timeout`.
pub(crate) fn wait_for(
    socket: impl AsFd,
    events: PollFlags,
    timeout: Option<Duration>,
) -> Result<PollFlags> {
    let mut watched = [PollFd::new(&socket, events)];
    poll(&mut watched, timeout.map(clock::timespec).as_ref())?;
    Ok(watched[0].revents())
}

pub(crate) fn is_hung_up(socket: impl AsFd) -> bool {
    wait_for(socket, PollFlags::RDHUP, Some(Duration::ZERO)).is_ok_and(|events| !events.is_empty())
}

/// Ends the connection for every process that has a copy of either end.
pub(crate) fn hang_up(socket: impl AsFd) {
    // It fails only if the connection has ended already.
    let _ = net::shutdown(socket, net::Shutdown::Both);
}

/// Who the kernel says is at the other end. The PID is zero if it has none in our namespace,
/// which rustix's own call cannot express.
pub(crate) fn peer(socket: impl AsFd) -> Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `value` points to `length` writable bytes.
    checked(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length)
    })?;
    Ok(peer)
}

/// Makes each peek go on to the next datagram, starting with the oldest.
pub(crate) fn peek_from_start(socket: impl AsFd) -> Result<()> {
    let offset: libc::c_int = 0;
    let length = size_of_val(&offset) as libc::socklen_t;
    let (socket, value) = (socket.as_fd().as_raw_fd(), (&raw const offset).cast());
    // SAFETY: `value` points to `length` readable bytes.
    checked(unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_PEEK_OFF, value, length) })
}

fn checked(status: libc::c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}
