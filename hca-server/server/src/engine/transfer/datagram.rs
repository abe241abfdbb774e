//! Unreliable datagrams, to one queue pair or to a group.

use std::rc::Rc;

use softib_hca_protocol::queues::{
    Cause, Completion, CompletionFlags, CompletionOpcode, Discard, GRH_BYTES, Ring, Route,
    SendOpcode, Side, Status,
};
use softib_hca_protocol::{QueuePairFlags, QueuePairKind};
use softib_subnet::{LinkLayer, NodeId, Port, PortId};
use softib_transport::{Operation, Run};
use softib_wire::grh::GlobalRoute;
use softib_wire::packet::Headers;
use softib_wire::{QKey, Qpn};

use super::Arrival;
use super::respond::{Reply, Trouble};
use crate::engine::batch::{Batch, Interruption, Planning};
use crate::engine::queues::Request;
use crate::engine::way::{self, End, Way};
use crate::engine::world::Pair;
use crate::engine::{World, explain};
use crate::state::{Path, QueuePair};

/// The base and the datagram transport header, and the invariant CRC.
const TRANSPORT_BYTES: u32 = 12 + 8 + 4;

/// On Ethernet, Mellanox's adapters report the kind of packet in place of a datagram's service
/// level. UCX drops what it receives unless every adapter does.
fn packet_type(route: &Route) -> u8 {
    const UDP: u8 = 8;
    UDP | if route.destination_gid.address().is_ipv4() { 2 } else { 1 }
}

impl QueuePair {
    pub(super) fn is_datagram(&self) -> bool {
        self.kind() == QueuePairKind::UnreliableDatagram || self.is_special()
    }

    /// QP0 and QP1 serve every port.
    pub(super) fn is_special(&self) -> bool {
        matches!(self.kind(), QueuePairKind::SubnetManagement | QueuePairKind::GeneralServices)
    }
}

/// The queue pair that a datagram to one port is for.
#[inline]
pub(super) fn addressee<'a>(
    world: &'a World,
    end: &End,
    number: Qpn,
    is_subnet_management: bool,
) -> Result<&'a Pair, Discard> {
    let fits = |row: &QueuePair| {
        row.is_datagram() && (row.kind() == QueuePairKind::SubnetManagement) == is_subnet_management
    };
    match world.pair_numbered(number).filter(|pair| fits(&pair.row)) {
        Some(pair) if !pair.row.is_receiving() => Err(Discard::NotReceiving(number)),
        Some(pair)
            if pair.row.is_special()
                || (pair.row.node, pair.row.path.port) == (end.node, end.port_number) =>
        {
            Ok(pair)
        }
        _ => Err(Discard::NoQueuePair(number)),
    }
}

/// The members, from the slot `first` on, that a datagram from the slot `sender` to a group reaches.
pub(super) fn members<'a>(
    world: &'a World,
    way: &Way,
    end: &End,
    number: Qpn,
    sender: u32,
    first: u32,
) -> impl Iterator<Item = (&'a Pair, Port<'a>)> {
    let route = &way.path.route;
    let all = world
        .groups
        .get(&route.destination_gid)
        .filter(|_| route.is_global() && number == Qpn::MULTICAST)
        .map_or(&[][..], Vec::as_slice);
    all[all.partition_point(|&(slot, _)| slot < first)..].iter().filter_map(move |&(slot, _)| {
        let pair = world.pairs.get(slot).filter(|pair| pair.row.is_receiving())?;
        let is_blocked =
            slot == sender && pair.row.flags.contains(QueuePairFlags::BLOCK_MULTICAST_LOOPBACK);
        let port = world.subnet.node(NodeId(pair.row.node))?.port(pair.row.path.port)?;
        (!is_blocked && end.ports.contains(&port.id())).then_some((pair, port))
    })
}

impl<'a> Batch<'a> {
    #[inline]
    pub(super) fn advance_datagram(&mut self, ring: &Ring) -> Planning<bool> {
        let request = match self.read_request(ring) {
            Ok(request) => request,
            Err((status, cause)) => return self.fail(status, cause),
        };
        let way = self
            .address(&request)
            .map(|(node, path)| self.take_way(node, &path))
            .transpose()?
            .flatten();
        let Some(way) = way else {
            return self
                .fail(Status::LocalOperation, Cause::BadAddressHandle(request.header.handle));
        };
        if request.length > way.mtu.bytes() {
            return self.drop_oversized(&request, way.mtu.bytes());
        }
        self.near.clear();
        if let Err(cause) = request.spans(
            self.world,
            self.pair,
            &self.bench.pieces,
            0..request.length,
            &mut self.near,
        ) {
            return self.fail(Status::LocalProtection, cause);
        }
        let Some(arrival) = self.departure(&request, &way) else { return Ok(false) };
        let unreadable = if self.sends_packets(&way) && self.plan.sender.last_member == 0 {
            if self.is_tapped
                && let Some(advanced) = self.consult_tap(&request, &way)?
            {
                return Ok(advanced);
            }
            self.send_packet(&arrival, &way)?
        } else {
            self.send_burst(&arrival)?
        };
        if let Some(address) = unreadable {
            return self
                .fail(Status::LocalProtection, Cause::Unmapped { side: Side::Local, address });
        }
        if self.plan.sender.last_member == 0 {
            self.finish(&request);
            self.plan.sender.requester.pass(0, 1);
        }
        Ok(true)
    }

    /// Such a datagram is not sent, and is no error (IBA vol. 1, C10-93.1.1). As it is certainly a
    /// mistake, strict mode fails it.
    #[cold]
    fn drop_oversized(&mut self, request: &Request, mtu: u32) -> Planning<bool> {
        let cause = Cause::TooLong { length: request.length.into(), limit: mtu };
        if self.world.strict {
            return self.fail(Status::LocalLength, cause);
        }
        self.alone()?;
        self.explain_refusal(request.header.id, cause);
        self.finish(request);
        Ok(true)
    }

    /// The adapter and the path that a request names.
    #[inline]
    fn address(&self, request: &Request) -> Option<(u32, Path)> {
        let (row, state) = (&self.pair.row, &self.world.state);
        if row.is_special() {
            let (port, (pkey_index, route)) = (
                self.world.subnet.port(PortId(request.header.handle))?,
                request.header.special_route(),
            );
            return Some((
                port.node().id().0,
                Path { route, pkey_index, port: port.number(), timeout: 0 },
            ));
        }
        let address =
            state.addresses.get(state.addresses.key_at(request.header.handle.wrapping_sub(1))?)?;
        (address.domain == row.domain)
            .then_some((row.node, Path { route: address.route, ..row.path }))
    }

    /// Returns the address at which the sender's own memory failed, if it did.
    #[inline]
    fn send_burst(&mut self, arrival: &Arrival<'a, '_>) -> Planning<Option<u64>> {
        let (world, way, number) =
            (self.world, arrival.way, Qpn(arrival.request.header.destination.0 & Qpn::MULTICAST.0));
        let first = std::mem::take(&mut self.plan.sender.last_member);
        if first == 0 {
            self.plan.outward.add(way, 1, arrival.request.length);
        }
        let found = way.arrive(arrival.request.length).and_then(|end| {
            if way::is_multicast(&world.subnet, &way.path) {
                return Ok(self.next_member(members(
                    world,
                    way,
                    end,
                    number,
                    arrival.sender,
                    first,
                )));
            }
            let pair = addressee(
                world,
                end,
                number,
                self.pair.row.kind() == QueuePairKind::SubnetManagement,
            )?;
            Ok(end.ports.first().and_then(|&port| world.subnet.port(port)).map(|port| (pair, port)))
        });
        match found {
            Ok(Some((pair, port))) => self.receive_datagram(arrival, pair, port),
            Ok(None) => Ok(None),
            Err(why) => self.discard(arrival, why).map(|()| None),
        }
    }

    fn send_packet(&mut self, arrival: &Arrival<'a, '_>, way: &Rc<Way>) -> Planning<Option<u64>> {
        let (request, psn) = (arrival.request, self.plan.sender.requester.next_psn());
        let headers = Headers {
            destination: request.header.destination,
            qkey: arrival.qkey,
            migrated: true,
            ..self.common_headers(way)
        };
        let burst = Run { psn, offset: 0, packets: 1 }.burst(
            Operation::Send,
            request.target(),
            way.mtu.bytes(),
        );
        Ok(if let Reply::Unreadable(address) = self.transmit(arrival, way, headers, &burst)? {
            Some(address)
        } else {
            None
        })
    }

    /// Each member gets its copy in a burst of its own. After the last, `last_member` is 0 again.
    fn next_member(
        &mut self,
        mut waiting: impl Iterator<Item = (&'a Pair, Port<'a>)>,
    ) -> Option<(&'a Pair, Port<'a>)> {
        let next = waiting.next();
        let slot = next
            .map(|(pair, _)| pair.key.index())
            .filter(|&slot| waiting.any(|(other, _)| other.key.index() != slot));
        self.plan.sender.last_member = slot.map_or(0, |slot| slot + 1);
        next
    }

    #[inline]
    pub(super) fn receive_datagram(
        &mut self,
        arrival: &Arrival<'a, '_>,
        pair: &'a Pair,
        port: Port<'_>,
    ) -> Planning<Option<u64>> {
        let partition_index = match self.check_keys(arrival, &pair.row, port) {
            Ok(index) => index,
            Err(why) => return self.discard_at(arrival, why, Some(port.id())).map(|()| None),
        };
        self.open_inbox(pair)?;
        match self.place_datagram(
            arrival,
            Completion { partition_index, port: port.id().0, ..Completion::default() },
        ) {
            Ok(()) => {}
            Err(Trouble::Interrupted(interruption)) => return Err(interruption),
            Err(Trouble::Unreadable(address)) => return Ok(Some(address)),
            Err(Trouble::NotReady) => self.discard(arrival, Discard::NoReceive)?,
            Err(Trouble::Gone | Trouble::Refused(..)) => {
                self.discard(arrival, Discard::NotReceiving(pair.row.number))?
            }
            Err(Trouble::BadReceive(status, cause)) => self.fail_receive(status, cause)?,
            Err(Trouble::Garbage) => {
                self.break_receiver()?;
                explain::garbage(self.world, pair, "receive");
            }
        }
        Ok(None)
    }

    /// Checks the P_Key and the Q_Key, and returns the index of the P_Key that admits the packet.
    #[inline]
    fn check_keys(
        &self,
        arrival: &Arrival<'_, '_>,
        receiver: &QueuePair,
        port: Port<'_>,
    ) -> Result<u16, Discard> {
        if receiver.kind() == QueuePairKind::SubnetManagement {
            return Ok(0);
        }
        let sent = arrival.way.pkey;
        let index = if receiver.is_special() {
            port.pkey_index_admitting(sent).unwrap_or(0)
        } else {
            receiver.path.pkey_index.into()
        };
        let expected = port.pkey(index).unwrap_or_default();
        if !sent.admits(expected) {
            return Err(Discard::Partition { sent, expected });
        }
        let (sent, expected) = (
            arrival.qkey,
            if receiver.is_special() { QKey::GENERAL_SERVICES } else { receiver.qkey },
        );
        if sent == expected { Ok(index as u16) } else { Err(Discard::QueueKey { sent, expected }) }
    }

    #[inline]
    fn place_datagram(
        &mut self,
        arrival: &Arrival<'a, '_>,
        mut completion: Completion,
    ) -> Result<(), Trouble> {
        self.choose_queue(arrival)?;
        self.take_receive(false)?;
        let length = GRH_BYTES + arrival.request.length;
        if arrival.way.path.route.is_global() {
            let header = self.global_header(arrival.way, arrival.request);
            self.near.insert(0, self.mover.keep(&header).ok_or(Interruption::Different)?);
            completion.flags = CompletionFlags::GRH;
            if self.world.subnet.link_layer() == LinkLayer::Roce {
                completion.service_level = packet_type(&arrival.way.path.route);
            }
            self.fill_receive(arrival, 0, length, true)?;
        } else {
            self.fill_receive(arrival, GRH_BYTES, arrival.request.length, true)?;
        }
        self.complete_receive(
            arrival,
            Completion { opcode: CompletionOpcode::Receive as u8, length, ..completion },
        )
    }

    fn global_header(&self, way: &Way, request: &Request) -> [u8; GlobalRoute::BYTES] {
        let immediate = if request.opcode == SendOpcode::SendWithImmediate { 4 } else { 0 };
        let transport_bytes =
            (TRANSPORT_BYTES + immediate + request.length.next_multiple_of(4)) as u16;
        let header = GlobalRoute { transport_bytes, ..way.global_route() };
        if self.world.subnet.link_layer() == LinkLayer::Roce {
            header.emit_ip()
        } else {
            header.emit()
        }
    }
}
