//! The UDP socket, and how packets share its system calls.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrayvec::ArrayVec;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};
use quinn_udp::{RecvMeta, UdpSocketState};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_subnet::Counter;
use softib_wire::packet::{ROCE_PORT, Sealer};

use crate::engine::way::Way;
use crate::engine::{World, explain};

/// The most that one datagram, or one run of them under segmentation offload, can hold.
const DATAGRAM_BYTES: usize = 65_000;
/// The system grants less, unless its limits have been raised.
const SOCKET_BUFFER_BYTES: usize = 8 << 20;

pub struct Socket {
    socket: UdpSocket,
    offloads: UdpSocketState,
    /// How many packets one system call can send.
    longest_run: AtomicUsize,
}

impl Socket {
    pub fn bind(address: IpAddr) -> io::Result<Self> {
        let address = SocketAddr::new(address, ROCE_PORT);
        let socket = UdpSocket::bind(address).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot bind UDP {address}: {error}"))
        })?;
        if address.is_ipv6() {
            take_packets_without_checksum(&socket)?;
        }
        // This also forbids fragmentation, so that Linux gives an unconnected socket's datagram the
        // IPv4 identification 0, and counts up from there under segmentation offload.
        let offloads = UdpSocketState::new((&socket).into())?;
        offloads.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
        offloads.set_send_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
        Ok(Self { socket, longest_run: offloads.max_gso_segments().into(), offloads })
    }

    /// Seals and sends packets that lie one after the other in `bytes`. Each run of packets of one
    /// size, with a shorter one at its end, takes one system call.
    pub fn send(
        &self,
        world: &World,
        way: &Way,
        bytes: &mut [u8],
        packets: impl Iterator<Item = Range<usize>>,
    ) {
        let (destination, mut packets) = (
            SocketAddr::new(way.path.route.destination_gid.address(), ROCE_PORT),
            packets.peekable(),
        );
        let most = self.longest_run.load(Relaxed);
        let mut sealer = Sealer::new(way.envelope(&world.subnet, ROCE_PORT));
        while let Some(mut run) = packets.next() {
            let (size, mut count) = (run.len(), 1);
            sealer.seal(&mut bytes[run.clone()], 0);
            while let Some(next) = packets.next_if(|next| {
                next.start == run.end
                    && next.len() <= size
                    && run.len() == count * size
                    && count < most
                    && run.len() + size <= DATAGRAM_BYTES
            }) {
                sealer.seal(&mut bytes[next.clone()], count as u16);
                (run.end, count) = (next.end, count + 1);
            }
            // A full buffer loses packets, as a full switch would.
            if let Err(error) =
                self.send_run(destination, way.path.route.traffic_class, &bytes[run], size)
            {
                world
                    .subnet
                    .port(way.source)
                    .inspect(|port| port.count(Counter::TransmitDiscards, count as u64));
                if error.kind() != io::ErrorKind::WouldBlock {
                    explain::unsent(world, destination, &error);
                }
            }
        }
    }

    fn send_run(
        &self,
        destination: SocketAddr,
        traffic_class: u8,
        run: &[u8],
        packet_bytes: usize,
    ) -> io::Result<()> {
        let (segment, wide_class) = (packet_bytes as u16, traffic_class.into());
        let (is_segmented, mut options) = (run.len() > packet_bytes, ArrayVec::<_, 2>::new());
        options.extend(is_segmented.then_some(ControlMessage::UdpGsoSegments(&segment)));
        options.extend((traffic_class != 0).then_some(match destination {
            SocketAddr::V4(_) => ControlMessage::Ipv4Tos(&traffic_class),
            SocketAddr::V6(_) => ControlMessage::Ipv6TClass(&wide_class),
        }));
        let (socket, destination) = (self.socket.as_raw_fd(), SockaddrStorage::from(destination));
        let sent =
            sendmsg(socket, &[IoSlice::new(run)], &options, MsgFlags::empty(), Some(&destination));
        // Only such a failure tells that the interface cannot segment.
        if is_segmented && matches!(sent, Err(Errno::EIO | Errno::EINVAL)) {
            self.longest_run.store(1, Relaxed);
        }
        Ok(sent.map(drop)?)
    }

    /// Tells how many of the rooms it has filled, unless nothing has come.
    pub fn receive(&self, rooms: &mut [IoSliceMut<'_>], metas: &mut [RecvMeta]) -> Option<usize> {
        self.offloads.recv((&self.socket).into(), rooms, metas).ok()
    }

    pub fn wait(&self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let _ = poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], timeout.as_ref());
    }
}

/// RoCEv2 leaves the UDP checksum at 0, which on IPv6 Linux takes for an error unless told not to.
#[allow(unsafe_code)]
fn take_packets_without_checksum(socket: &UdpSocket) -> io::Result<()> {
    let (option, on): (_, libc::c_int) = (libc::UDP_NO_CHECK6_RX, 1);
    let (value, size) = ((&raw const on).cast(), size_of_val(&on) as libc::socklen_t);
    // SAFETY: the call only reads `size` bytes at `value`, which are those of `on`.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_UDP, option, value, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
