//! What happens to packets between the batch that sends them and the one that takes them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use softib_hca_protocol::queues::Discard;
use softib_ipc::memory::clock;
use softib_ipc::store::Journal;
use softib_subnet::{Counter, NodeId, PortId};
use softib_tap::{Feed, Operations, Sighting, Tap, Verdict};
use softib_wire::Qpn;
use softib_wire::mad::MAD_SIZE;
use softib_wire::packet::{Headers, Kind, ROCE_PORT, Transport};

use super::{Arrivals, Departure, Frame, Label, Payloads};
use crate::engine::agenda::Task;
use crate::engine::batch::Tools;
use crate::engine::network::Network;
use crate::engine::turn;
use crate::engine::way::{self, Way};
use crate::engine::{Paused, World, explain, lock, transfer};
use crate::state::Path;

/// Senders wait while so many packets are kept.
const MOST_KEPT: usize = 8192;
/// For how many nanoseconds a packet waits that others are to pass.
const OVERTAKING: u64 = 200_000;

/// A packet on its way inside the fabric, or held back from the network.
struct Parcel {
    node: u32,
    path: Path,
    packet: Vec<u8>,
    label: Label,
}

pub struct Link {
    pub tap: Tap,
    pub network: Option<Network>,
    /// By the time they are due, and then in order. A crash loses them, as a network might.
    parcels: Mutex<BTreeMap<(u64, u64), Parcel>>,
    ever_kept: AtomicU64,
    crossings: AtomicU64,
    kept: AtomicUsize,
    capturing: Mutex<()>,
}

impl Link {
    pub fn new(tap: Tap, network: Option<Network>) -> Self {
        Self {
            tap,
            network,
            parcels: Mutex::default(),
            ever_kept: AtomicU64::new(0),
            crossings: AtomicU64::new(0),
            kept: AtomicUsize::new(0),
            capturing: Mutex::default(),
        }
    }

    /// Whether the fabric's own traffic must go as packets: bursts would pass those that are kept.
    #[inline]
    pub fn is_tapped(&self) -> bool {
        self.tap.is_active() || self.kept.load(Relaxed) > 0
    }

    pub fn is_backed_up(&self, now: u64) -> bool {
        self.kept.load(Relaxed) > MOST_KEPT || self.tap.is_backed_up(Feed::Data, now)
    }

    /// Shows a packet to the tap. For a capture it is sealed, before any fault corrupts it.
    pub fn observe(
        &self,
        world: &World,
        way: &Way,
        headers: &Headers,
        packet: &mut [u8],
        label: &Label,
        now: u64,
    ) -> Verdict {
        let sender = world.pairs.get(label.slot).map(|pair| pair.row.number);
        let payload = &packet[Headers::size(headers.opcode)..];
        let is_mad = headers.opcode.transport == Transport::UnreliableDatagram
            && payload.len() > MAD_SIZE
            && [headers.destination, headers.source]
                .iter()
                .any(|number| number.0 <= Qpn::GENERAL_SERVICES.0);
        let seen = Sighting {
            hosts: way.hosts(world),
            queue_pairs: [sender, Some(headers.destination)],
            ports: way.ports(),
            operation: if is_mad { Operations::MAD } else { operation_of(headers.opcode.kind) },
            mad_class: is_mad.then(|| payload[1]),
            bytes: packet.len() as u32,
            // On a network, what is sent again depends on timing, and a peer's attempts are unknown.
            index: if way.crosses_network() {
                self.crossings.fetch_add(1, Relaxed)
            } else {
                label.index.into()
            },
            attempt: label.attempt.into(),
        };
        if self.tap.is_capturing() {
            way.envelope(&world.subnet, ROCE_PORT).seal(packet);
        }
        let verdict = self.tap.judge(&seen, now);
        if verdict.corrupted_by.is_some() {
            packet[packet.len() - 5] ^= 1;
        }
        if self.tap.is_capturing() {
            let _one_writer = lock(&self.capturing);
            self.tap.capture(
                Feed::Data,
                &seen,
                &way.envelope(&world.subnet, ROCE_PORT).frame(packet),
            );
        }
        verdict
    }

    fn keep(&self, due: u64, parcel: Parcel) {
        let mut parcels = lock(&self.parcels);
        parcels.insert((due, self.ever_kept.fetch_add(1, Relaxed)), parcel);
        self.kept.store(parcels.len(), Relaxed);
    }

    /// The first parcel if it is due, or else when it will be.
    fn take_due(&self, now: u64) -> Result<Parcel, Option<u64>> {
        let mut parcels = lock(&self.parcels);
        let first = parcels.first_entry().ok_or(None)?;
        let parcel =
            if first.key().0 <= now { first.remove() } else { return Err(Some(first.key().0)) };
        self.kept.store(parcels.len(), Relaxed);
        Ok(parcel)
    }
}

fn operation_of(kind: Kind) -> Operations {
    match kind {
        Kind::Acknowledge => Operations::ACKNOWLEDGE,
        Kind::AtomicAcknowledge | Kind::CompareAndSwap | Kind::FetchAndAdd => Operations::ATOMIC,
        _ if kind == Kind::ReadRequest || kind.is_answer() => Operations::READ,
        _ if kind.is_send() => Operations::SEND,
        _ => Operations::WRITE,
    }
}

impl Way {
    pub(in crate::engine) fn hosts(&self, world: &World) -> [Option<u32>; 2] {
        let host = |node: u32| Some(world.subnet.node(NodeId(node))?.host()?.index());
        let end = self.end.as_ref().ok().filter(|_| !way::is_multicast(&world.subnet, &self.path));
        [host(self.node), end.and_then(|end| host(end.node))]
    }
}

/// Sends the packets of the batch that has just committed. Whoever runs alone goes on to
/// [`deliver_due`].
pub fn dispatch(world: &World, tools: &mut Tools, is_alone: bool) {
    let (bytes, bench) = (tools.buffers.kept(), &mut tools.bench);
    let Some(way) = bench.leaving_by.take() else { return };
    for departure in &bench.departures {
        let (packets, size) = (u64::from(departure.packets), departure.bytes.len() as u64);
        bench.ways.count(&way, packets, packets * size);
        for Departure { headers, bytes: place, payload, .. } in departure.singly() {
            headers.emit(&mut bytes[place], payload as usize);
        }
    }
    match &world.link.network {
        Some(Network { socket, .. }) if way.leaves_fabric() && !world.link.is_tapped() => {
            bench.on_network.get_or_insert(0);
            socket.send(world, &way, bytes, bench.departures.iter().flat_map(Departure::places));
        }
        _ => {
            for departure in bench.departures.iter().flat_map(Departure::singly) {
                post(world, &way, &departure, &mut bytes[departure.bytes.clone()]);
            }
            if !is_alone {
                bench.agenda.later(Task::Deliver, 0);
            }
        }
    }
    bench.departures.clear();
}

/// Lets the tap have its way with a packet, and keeps what is left of it.
fn post(world: &World, way: &Way, departure: &Departure, packet: &mut [u8]) {
    let (link, Departure { headers, label, .. }, now) = (&world.link, departure, clock::now());
    let verdict = link.observe(world, way, headers, packet, label, now);
    let lost = match way.arrive(departure.payload) {
        Ok(end) => count_fault(world, &verdict, end.ports.first().copied()),
        Err(why) => Some(why),
    };
    if let Some(why) = lost {
        return explain::lost_packet(world, way, headers, label, why);
    }
    let due = now.saturating_add(verdict.delay).saturating_add(if verdict.is_overtaken {
        OVERTAKING
    } else {
        0
    });
    for _ in 0..=u8::from(verdict.is_duplicated) {
        link.keep(
            due,
            Parcel { node: way.node, path: way.path, packet: packet.to_vec(), label: *label },
        );
    }
}

/// Counts the error that a port sees of a packet which a fault has lost, and returns the reason.
pub fn count_fault(
    world: &World,
    verdict: &Verdict,
    destination: Option<PortId>,
) -> Option<Discard> {
    let fault = verdict.dropped_by.or(verdict.corrupted_by)?;
    let counter = if verdict.dropped_by.is_some() {
        Counter::TransmitDiscards
    } else {
        Counter::ReceiveErrors
    };
    let port = verdict.at.map(PortId).or(destination).and_then(|port| world.subnet.port(port));
    let port = if verdict.at.is_none() && counter == Counter::TransmitDiscards {
        port.and_then(|port| port.peer())
    } else {
        port
    };
    port.inspect(|port| port.count(counter, 1));
    Some(Discard::Injected { fault, port: port.map(|port| port.id().0) })
}

/// Delivers the parcels that are due, with those that they cause.
pub fn deliver_due(world: &mut Paused<'_>, journal: &mut Journal, tools: &mut Tools) {
    loop {
        match world.link.take_due(clock::now()) {
            Ok(parcel) => deliver(world, journal, tools, parcel),
            Err(None) => return,
            Err(Some(due)) => {
                if std::mem::replace(&mut tools.bench.next_delivery, due) != due {
                    tools.bench.agenda.later(Task::Deliver, due);
                }
                return;
            }
        }
    }
}

fn deliver(
    world: &mut Paused<'_>,
    journal: &mut Journal,
    tools: &mut Tools,
    Parcel { node, path, mut packet, label }: Parcel,
) {
    let (Some(way), Ok((headers, payload))) =
        (tools.bench.ways.find(&world.subnet, node, &path, false), Headers::parse(&packet))
    else {
        return;
    };
    if let Some(Network { socket, .. }) =
        world.link.network.as_ref().filter(|_| way.leaves_fabric())
    {
        let whole = 0..packet.len();
        return socket.send(world, &way, &mut packet, std::iter::once(whole));
    }
    let slots = match way
        .arrive(payload.len() as u32)
        .and_then(|end| transfer::addressees(world, &way, end, &headers, label.slot))
    {
        Ok(slots) => slots,
        Err(why) => return explain::lost_packet(world, &way, &headers, &label, why),
    };
    let frames = [Frame {
        headers,
        payloads: Payloads::new(Cell::from_mut(&mut packet[..]).as_slice_of_cells(), 1, payload),
        way,
        label,
    }];
    for slot in slots {
        let arrivals = Arrivals::new(&frames);
        while !arrivals.are_taken() {
            turn::run_alone(world, journal, tools, slot, Some(&arrivals));
        }
    }
}
