//! One message and its descriptors, over a sequenced-packet socket. These serve for introductions
//! and other rare things; everything frequent travels in channels.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rkyv::util::AlignedVec;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::{Message, Received, message, socket};

const BACKLOG: i32 = 1024;

pub fn socket_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socket::pair(SocketType::SEQPACKET)?)
}

/// The socket does not block.
pub fn listen(path: &Path) -> io::Result<OwnedFd> {
    let listener = socket::new(SocketFlags::NONBLOCK)?;
    socket::with_address(path, |address| net::bind(&listener, address))?;
    net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

pub fn connect(path: &Path) -> io::Result<OwnedFd> {
    let socket = socket::new(SocketFlags::empty())?;
    socket::with_address(path, |address| net::connect(&socket, address))?;
    Ok(socket)
}

pub fn send(
    socket: impl AsFd,
    message: &impl Message,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    Ok(socket::send(socket, &message::encode(message), descriptors, SendFlags::empty())?)
}

/// Fails with `UnexpectedEof` once the peer has gone.
pub fn receive<T: Message>(socket: impl AsFd) -> io::Result<(T, Vec<OwnedFd>)> {
    let length = loop {
        match net::recv(&socket, &mut [0u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC) {
            Err(Errno::INTR | Errno::CONNRESET) => {}
            Ok((_, 0)) => return Err(io::ErrorKind::UnexpectedEof.into()),
            measured => break measured?.1,
        }
    };
    let mut bytes = AlignedVec::new();
    bytes.resize(length, 0);
    let (_, descriptors) = socket::receive(socket, &mut bytes, RecvFlags::empty())?;
    Ok((Received::<T>::check(bytes).ok_or(Errno::PROTO)?.decode(), descriptors))
}

/// The descriptors of a parcel that must have brought exactly `N`.
pub fn exactly<const N: usize>(descriptors: Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    descriptors.try_into().map_err(|received: Vec<_>| {
        io::Error::other(format!("{} descriptors arrived instead of {N}", received.len()))
    })
}
