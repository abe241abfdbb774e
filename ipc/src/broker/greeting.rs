//! A client's talk with the broker.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags};

use super::protocol::{self, Hello, VERSION, Welcome};
use crate::channel::{CALL_TIMEOUT, ConnectError};
use crate::socket;

/// Gets a channel's socket, memory file and doorbell. The socket is the one on which it asked:
/// the broker hands the other end to the server.
pub(crate) fn introduce(
    path: &Path,
    service: &str,
    host: u32,
    ring_size: u32,
) -> Result<[OwnedFd; 3], ConnectError> {
    let unreachable = |cause| ConnectError::Unreachable { path: path.to_owned(), cause };
    let socket = socket::new(SocketFlags::empty())?;
    for direction in [Timeout::Send, Timeout::Recv] {
        set_socket_timeout(&socket, direction, Some(CALL_TIMEOUT))?;
    }
    socket::with_address(path, |address| net::connect(&socket, address)).map_err(unreachable)?;
    let (owner, user) = (socket::peer(&socket)?.uid, rustix::process::geteuid().as_raw());
    if owner != user {
        return Err(ConnectError::OtherUser { owner, user });
    }
    let hello = Hello { version: VERSION.into(), service: service.into(), host, ring_size };
    // A broker that refuses without listening still leaves its reason to be read.
    let sent = protocol::send(&socket, &hello, &[], SendFlags::empty());
    if let Err(cause) = sent
        && !matches!(cause, Errno::PIPE | Errno::CONNRESET)
    {
        return Err(unreachable(cause));
    }
    let (welcome, descriptors) =
        protocol::receive::<Welcome>(&socket, RecvFlags::empty()).map_err(unreachable)?;
    welcome?;
    let [file, doorbell] = descriptors.try_into().map_err(|_| Errno::MFILE)?;
    Ok([socket, file, doorbell])
}
