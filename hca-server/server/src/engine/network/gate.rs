//! Turns datagrams into frames, and counts and drops those that are none.

use std::cell::Cell;
use std::net::SocketAddr;

use softib_ipc::memory::clock;
use softib_runtime::Binding;
use softib_wire::packet::{Headers, Sealer};

use crate::engine::packets::{Frame, Label, Payloads, count_fault};
use crate::engine::way::{Way, Ways};
use crate::engine::{World, explain};

/// The label of a packet from outside, which no queue pair of this fabric sent.
const FOREIGN: Label =
    Label { slot: u32::MAX, id: 0, index: 0, attempt: 0, round: 0, refusal: None };

/// Packets from one sender, as receive offload joins them: all but the last have one size.
pub struct Datagrams<'p> {
    pub bytes: &'p mut [u8],
    pub size: usize,
    pub source: SocketAddr,
}

pub struct Gate {
    binding: Binding,
    /// For the last sender.
    sealer: Option<Sealer>,
}

impl Gate {
    pub fn new(binding: Binding) -> Self {
        Self { binding, sealer: None }
    }

    pub fn admit<'p>(
        &mut self,
        world: &World,
        ways: &mut Ways,
        Datagrams { mut bytes, size, source }: Datagrams<'p>,
        frames: &mut Vec<Frame<'p>>,
    ) {
        let (local, peer) = (self.binding.address, source.ip().to_canonical());
        let refuse = |why: &dyn std::fmt::Display| explain::bad_datagram(world, local, peer, why);
        if !self.binding.allows(peer) {
            return bytes.chunks(size).for_each(|_| refuse(&"`--allow` does not list its sender"));
        }
        let tap = Tapping { world, now: world.link.tap.is_active().then(clock::now) };
        // A packet's place among the others is its likeliest identification.
        let mut place = 0;
        while !bytes.is_empty() {
            let size = size.min(bytes.len());
            let mut admit_train = |bytes: &mut [u8]| {
                let (first, rest) = bytes.split_at_mut(size);
                let (headers, payload) = Headers::parse(first).map_err(|why| refuse(&why)).ok()?;
                let way = ways.find_inward(&world.subnet, peer, local, headers.pkey)?;
                let envelope = way.envelope(&world.subnet, source.port());
                self.sealer.take_if(|sealer| *sealer.envelope() != envelope);
                let sealer = self.sealer.get_or_insert_with(|| Sealer::new(envelope));
                sealer.check(first, place).map_err(|why| refuse(&why)).ok()?;
                let followers = rest.chunks_exact_mut(size);
                let train = Train::behind(
                    &headers,
                    first,
                    followers,
                    |packet, number| {
                        sealer.check(packet, place.wrapping_add(number as u16)).is_ok()
                    },
                    |packet| tap.spares(&way, &headers, packet),
                );
                ways.count(&way, train.taken.into(), u64::from(train.taken) * size as u64);
                Some((train, headers, payload, way))
            };
            let admitted = admit_train(bytes);
            let taken = admitted.as_ref().map_or(1, |(train, ..)| train.taken);
            let (packets, rest) = bytes.split_at_mut(taken as usize * size);
            (bytes, place) = (rest, place.wrapping_add(taken as u16));
            if let Some((Train { passed: passed @ 1.., .. }, headers, payload, way)) = admitted {
                let cells = Cell::from_mut(&mut packets[..passed as usize * size]);
                let payloads = Payloads::new(cells.as_slice_of_cells(), passed, payload);
                frames.push(Frame { headers, payloads, way, label: FOREIGN });
            }
        }
    }
}

/// Counts of packets. One more is taken than passed where a fault has lost the last.
struct Train {
    passed: u32,
    taken: u32,
}

impl Train {
    /// Takes the packets that continue `first`, for as long as they are intact and spared.
    #[inline]
    fn behind<'p>(
        headers: &Headers,
        first: &mut [u8],
        followers: impl Iterator<Item = &'p mut [u8]>,
        mut is_intact: impl FnMut(&[u8], u32) -> bool,
        is_spared: impl Fn(&mut [u8]) -> bool,
    ) -> Self {
        if !is_spared(first) {
            return Self { passed: 0, taken: 1 };
        }
        let mut passed = 1;
        for next in followers {
            if !headers.is_followed_by(first, passed, next) || !is_intact(next, passed) {
                break;
            }
            if !is_spared(next) {
                return Self { passed, taken: passed + 1 };
            }
            passed += 1;
        }
        Self { passed, taken: passed }
    }
}

struct Tapping<'a> {
    world: &'a World,
    /// `None` while the tap is not active.
    now: Option<u64>,
}

impl Tapping<'_> {
    /// Shows a packet to the tap, and tells whether it gets through.
    #[inline]
    fn spares(&self, way: &Way, headers: &Headers, packet: &mut [u8]) -> bool {
        let (world, Some(now)) = (self.world, self.now) else { return true };
        let verdict = world.link.observe(world, way, headers, packet, &FOREIGN, now);
        let port = way.end.as_ref().ok().and_then(|end| end.ports.first().copied());
        count_fault(world, &verdict, port).is_none()
    }
}
