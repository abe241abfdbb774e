//! RoCEv2 on a UDP socket.

use std::cell::Cell;
use std::io::{self, IoSliceMut};
use std::iter;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Duration;

use quinn_udp::{BATCH_SIZE, RecvMeta, Transmit, UdpSocketState};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_hca_protocol::queues::Discard;
use softib_ipc::memory::clock;
use softib_runtime::Binding;
use softib_subnet::{Counter, PortId};
use softib_wire::grh::GlobalRoute;
use softib_wire::packet::{Envelope, Headers, IdentificationSolver, Kind, ROCE_PORT, Syndrome};

use super::holding::Holding;
use super::link::count_fault;
use super::{Arrivals, Frame, Label};
use crate::engine::turn::Worker;
use crate::engine::way::Way;
use crate::engine::{World, explain, lock, transfer};

/// The most that one datagram, or one run of them under segmentation offload, can hold.
const DATAGRAM_BYTES: usize = 65_000;
const RECEIVE_BYTES: usize = 1 << 16;
/// How many datagrams one system call takes in.
const RECEIVES: usize = if BATCH_SIZE < 8 { BATCH_SIZE } else { 8 };
/// The system grants less, unless its limits have been raised.
const SOCKET_BUFFER_BYTES: usize = 8 << 20;
/// The label of a packet from outside, which no queue pair of this fabric sent.
const FOREIGN: Label =
    Label { slot: u32::MAX, id: 0, index: 0, attempt: 0, round: 0, refusal: None };

/// Its base and extended header, and its CRC.
const ACKNOWLEDGEMENT_BYTES: usize = 12 + 4 + 4;
/// The most that a packet may have to be copied beside an acknowledgement.
const CARRIER_BYTES: usize = 1200;

/// Where packets leave the fabric, and where they go.
#[derive(Clone, Copy)]
pub struct Exit {
    port: PortId,
    route: GlobalRoute,
}

impl Exit {
    pub fn of(way: &Way) -> Self {
        Self { port: way.source, route: way.global_route() }
    }

    fn seal(&self, packet: &mut [u8], identification: u16) {
        Envelope::Roce { route: self.route, source_port: ROCE_PORT, identification }.seal(packet);
    }
}

pub struct Socket {
    socket: UdpSocket,
    offloads: UdpSocketState,
    binding: Binding,
    holding: Mutex<Holding<(Exit, [u8; ACKNOWLEDGEMENT_BYTES])>>,
}

impl Socket {
    pub fn bind(binding: Binding) -> io::Result<Self> {
        let address = SocketAddr::new(binding.address, ROCE_PORT);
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
        Ok(Self { socket, offloads, binding, holding: Mutex::default() })
    }

    /// Sends a packet that is alone in its batch. An acknowledgement may wait for a request to the
    /// same machine, and then shares its system call.
    pub fn send_one(&self, world: &World, way: &Way, headers: &Headers, packet: &mut [u8]) {
        let (exit, kind, size) = (Exit::of(way), headers.opcode.kind, packet.len());
        if kind == Kind::Acknowledge
            && headers.syndrome == Syndrome::Acknowledge
            && let Ok(bytes) = <[u8; ACKNOWLEDGEMENT_BYTES]>::try_from(&*packet)
            && lock(&self.holding).offer((exit, bytes), clock::now()).is_none()
        {
            return;
        }
        let can_carry =
            !kind.is_answer() && (ACKNOWLEDGEMENT_BYTES..=CARRIER_BYTES).contains(&size);
        let held = lock(&self.holding)
            .take_along(|(held, _)| can_carry && held.route.destination == exit.route.destination);
        let Some((_, acknowledgement)) = held else {
            return self.send(world, exit, packet, &mut iter::once(0..size));
        };
        let (mut both, end) =
            ([0; CARRIER_BYTES + ACKNOWLEDGEMENT_BYTES], size + ACKNOWLEDGEMENT_BYTES);
        both[..size].copy_from_slice(packet);
        both[size..end].copy_from_slice(&acknowledgement);
        self.send(world, exit, &mut both, &mut [0..size, size..end].into_iter());
    }

    /// Sends the acknowledgement that waits if it is due at `now`, or else tells when it will be.
    pub fn release(&self, world: &World, now: u64) -> Option<u64> {
        let mut holding = lock(&self.holding);
        let Some((exit, mut packet)) = holding.take_due(now) else { return holding.due() };
        drop(holding);
        self.send(world, exit, &mut packet, &mut iter::once(0..ACKNOWLEDGEMENT_BYTES));
        None
    }

    /// Seals and sends packets that lie one after the other in `bytes`. Each run of packets of one
    /// size, with a shorter one at its end, takes one system call.
    pub fn send(
        &self,
        world: &World,
        exit: Exit,
        bytes: &mut [u8],
        packets: &mut dyn Iterator<Item = Range<usize>>,
    ) {
        let (destination, mut packets) =
            (SocketAddr::new(exit.route.destination.address(), ROCE_PORT), packets.peekable());
        let most = self.offloads.max_gso_segments();
        while let Some(mut run) = packets.next() {
            let (size, mut count) = (run.len(), 1);
            exit.seal(&mut bytes[run.clone()], 0);
            while let Some(next) = packets.next_if(|next| {
                next.start == run.end
                    && next.len() <= size
                    && run.len() == count * size
                    && count < most
                    && run.len() + size <= DATAGRAM_BYTES
            }) {
                exit.seal(&mut bytes[next.clone()], count as u16);
                (run.end, count) = (next.end, count + 1);
            }
            let transmit = Transmit {
                destination,
                ecn: None,
                contents: &bytes[run],
                segment_size: (count > 1).then_some(size),
                src_ip: None,
            };
            // A full buffer loses packets, as a full switch would.
            if let Err(error) = self.offloads.try_send((&self.socket).into(), &transmit) {
                world
                    .subnet
                    .port(exit.port)
                    .inspect(|port| port.count(Counter::TransmitDiscards, count as u64));
                if error.kind() != io::ErrorKind::WouldBlock {
                    explain::unsent(world, destination, &error);
                }
            }
        }
    }

    fn wait(&self, timeout: Option<Duration>) {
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

/// A thread of its own takes what arrives, and sends what that sets free.
pub fn listen(socket: &Socket, worker: &mut Worker<'_>) {
    let (mut buffer, mut metas) =
        (vec![0; RECEIVES * RECEIVE_BYTES], [RecvMeta::default(); RECEIVES]);
    let mut gate = Gate { socket, solver: IdentificationSolver::default() };
    loop {
        let mut rooms = buffer.chunks_mut(RECEIVE_BYTES).map(IoSliceMut::new);
        let mut rooms: [_; RECEIVES] =
            std::array::from_fn(|_| rooms.next().unwrap_or_else(|| IoSliceMut::new(&mut [])));
        let count =
            socket.offloads.recv((&socket.socket).into(), &mut rooms, &mut metas).unwrap_or(0);
        let datagrams = buffer.chunks_mut(RECEIVE_BYTES).zip(&metas[..count]);
        let packets = datagrams.flat_map(|(room, meta)| {
            let run = room[..meta.len].chunks_mut(meta.stride.max(1));
            run.zip(0..).map(|(packet, place)| (packet, meta.addr, place))
        });
        // A client that is fed from its own processor yields at once, and lets this thread run.
        worker.tools.bench.desk = worker.crew.board.local_desk().0;
        let frames: Vec<_> = {
            let world = worker.crew.share();
            packets
                .filter_map(|(packet, source, place)| {
                    gate.admit(&world, worker, packet, source, place)
                })
                .collect()
        };
        let belong_together = |one: &Frame<'_>, other: &Frame<'_>| {
            let flow = |frame: &Frame<'_>| {
                (
                    frame.headers.destination,
                    frame.headers.opcode.transport,
                    frame.headers.opcode.kind.is_answer(),
                )
            };
            Rc::ptr_eq(&one.way, &other.way) && flow(one) == flow(other)
        };
        frames.chunk_by(belong_together).for_each(|run| hand_over(worker, run));
        let now = clock::now();
        worker.keep_time(now);
        let has_more = worker.give_turn();
        let held_until = socket.release(&worker.crew.share(), now);
        if count < RECEIVES && !has_more {
            socket.wait(worker.rest().into_iter().chain(held_until).min().map(clock::until));
        }
    }
}

fn hand_over(worker: &mut Worker<'_>, run: &[Frame<'_>]) {
    let (world, Frame { headers, way, label, .. }) = (worker.crew.share(), &run[0]);
    match way.arrive(0).and_then(|end| transfer::addressee(&world, end, headers)) {
        Ok(slot) => {
            drop(world);
            worker.take(slot, &Arrivals::new(run));
        }
        Err(why) => run.iter().for_each(|_| explain::lost_packet(&world, way, headers, label, why)),
    }
}

/// Turns datagrams into frames, and counts and drops those that are none.
struct Gate<'a> {
    socket: &'a Socket,
    solver: IdentificationSolver,
}

impl Gate<'_> {
    /// A packet's `place` in its run is its likeliest identification, and so is tried first.
    fn admit<'p>(
        &mut self,
        world: &World,
        worker: &mut Worker<'_>,
        packet: &'p mut [u8],
        source: SocketAddr,
        place: u16,
    ) -> Option<Frame<'p>> {
        let (peer, Binding { address, .. }): (IpAddr, _) =
            (source.ip().to_canonical(), &self.socket.binding);
        let ways = &mut worker.tools.bench.ways;
        let refuse =
            |why: &dyn std::fmt::Display| explain::bad_datagram(world, *address, peer, why);
        if !self.socket.binding.allows(peer) {
            refuse(&"`--allow` does not list its sender");
            return None;
        }
        let (headers, payload) = Headers::parse(packet).map_err(|error| refuse(&error)).ok()?;
        let way = ways.find_inward(&world.subnet, peer, *address, headers.pkey)?;
        way.envelope(&world.subnet, source.port(), place)
            .check(packet, &mut self.solver)
            .map_err(|error| refuse(&error))
            .ok()?;
        ways.count(&way, 1, packet.len() as u64);
        if world.link.tap.is_active() {
            if world.link.tap.is_capturing() {
                way.envelope(&world.subnet, ROCE_PORT, 0).seal(packet);
            }
            let verdict = world.link.observe(world, &way, &headers, packet, &FOREIGN, clock::now());
            let lost: Option<Discard> = count_fault(
                world,
                &verdict,
                way.end.as_ref().ok().and_then(|end| end.ports.first().copied()),
            );
            if lost.is_some() {
                return None;
            }
        }
        Some(Frame {
            headers,
            payload: Cell::from_mut(&mut packet[payload]).as_slice_of_cells(),
            way,
            label: FOREIGN,
        })
    }
}
