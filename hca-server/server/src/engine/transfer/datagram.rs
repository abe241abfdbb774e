//! Unreliable datagrams, to one queue pair or to a group.

use softib_hca_protocol::queues::{
    Cause, Completion, CompletionFlags, CompletionOpcode, Discard, GRH_BYTES, Ring, SendOpcode,
    Side, Status,
};
use softib_hca_protocol::{QueuePairFlags, QueuePairKind};
use softib_subnet::{LinkLayer, Port, PortId};
use softib_wire::grh::GlobalRoute;
use softib_wire::{QKey, Qpn};

use super::Arrival;
use super::respond::Trouble;
use crate::engine::batch::{Batch, Interruption, Planning};
use crate::engine::explain;
use crate::engine::queues::Request;
use crate::engine::way::{self, End, Way};
use crate::engine::world::Pair;
use crate::state::{Path, QueuePair};

/// The base and the datagram transport header, and the invariant CRC.
const TRANSPORT_BYTES: u32 = 12 + 8 + 4;

impl QueuePair {
    pub(super) fn is_datagram(&self) -> bool {
        self.kind() == QueuePairKind::UnreliableDatagram || self.is_special()
    }

    /// QP0 and QP1 serve every port.
    fn is_special(&self) -> bool {
        matches!(self.kind(), QueuePairKind::SubnetManagement | QueuePairKind::GeneralServices)
    }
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
            return self.fail(
                Status::LocalLength,
                Cause::TooLong { length: request.length.into(), limit: way.mtu.bytes() },
            );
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
        let Some(requester) = self.world.process(self.pair.row.context) else { return Ok(false) };
        let arrival = Arrival { request: &request, way: &way, requester };
        if self.plan.sender.last_member == 0 {
            self.plan.outward.add(&way, 1, request.length);
        }
        let unreadable = match way.arrive(request.length) {
            Ok(end) if way::is_multicast(&self.world.subnet, &way.path) => {
                self.send_to_next_member(&arrival, end)?
            }
            Ok(end) => self.send_to_one(&arrival, end)?,
            Err(why) => self.discard(&arrival, why).map(|()| None)?,
        };
        if let Some(address) = unreadable {
            return self
                .fail(Status::LocalProtection, Cause::Unmapped { side: Side::Local, address });
        }
        if self.plan.sender.last_member == 0 {
            self.finish(&request);
            self.plan.sender.requester.use_number();
        }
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
    fn send_to_one(&mut self, arrival: &Arrival<'a, '_>, end: &End) -> Planning<Option<u64>> {
        let number = Qpn(arrival.request.header.destination.0 & Qpn::MULTICAST.0);
        let is_management = |row: &QueuePair| row.kind() == QueuePairKind::SubnetManagement;
        let is_there = |pair: &&Pair| {
            pair.row.is_special()
                || (pair.row.node, pair.row.path.port) == (end.node, end.port_number)
        };
        let pair = self.world.pair_numbered(number).filter(|pair| {
            pair.row.is_datagram() && is_management(&pair.row) == is_management(&self.pair.row)
        });
        match (pair, end.ports.first().and_then(|&port| self.world.subnet.port(port))) {
            (Some(pair), Some(_)) if !pair.row.is_receiving() => {
                self.discard(arrival, Discard::NotReceiving(number))?
            }
            (Some(pair), Some(port)) if is_there(&pair) => {
                return self.receive_datagram(arrival, pair, port);
            }
            _ => self.discard(arrival, Discard::NoQueuePair(number))?,
        }
        Ok(None)
    }

    /// Each member gets its copy in a burst of its own. After the last, `last_member` is 0 again.
    fn send_to_next_member(
        &mut self,
        arrival: &Arrival<'a, '_>,
        end: &End,
    ) -> Planning<Option<u64>> {
        let (world, route) = (self.world, &arrival.way.path.route);
        let is_addressed = route.is_global()
            && arrival.request.header.destination.0 & Qpn::MULTICAST.0 == Qpn::MULTICAST.0;
        let members = world
            .groups
            .get(&route.destination_gid)
            .filter(|_| is_addressed)
            .map_or(&[][..], Vec::as_slice);
        let waiting =
            &members[members.partition_point(|&(slot, _)| slot < self.plan.sender.last_member)..];
        let blocked = self
            .pair
            .row
            .flags
            .contains(QueuePairFlags::BLOCK_MULTICAST_LOOPBACK)
            .then_some(self.pair.key);
        let mut reached = waiting.iter().filter_map(|&(slot, _)| {
            let pair = world
                .pairs
                .get(slot)
                .filter(|pair| pair.row.is_receiving() && Some(pair.key) != blocked)?;
            let port = world
                .subnet
                .node(softib_subnet::NodeId(pair.row.node))?
                .port(pair.row.path.port)?;
            end.ports.contains(&port.id()).then_some((pair, port))
        });
        let Some((pair, port)) = reached.next() else {
            self.plan.sender.last_member = 0;
            return Ok(None);
        };
        self.plan.sender.last_member =
            if reached.any(|(other, _)| other.key != pair.key) { pair.key.index() + 1 } else { 0 };
        self.receive_datagram(arrival, pair, port)
    }

    #[inline]
    fn receive_datagram(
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
            self.queue_key(arrival.request),
            if receiver.is_special() { QKey::GENERAL_SERVICES } else { receiver.qkey },
        );
        if sent == expected { Ok(index as u16) } else { Err(Discard::QueueKey { sent, expected }) }
    }

    /// The Q_Key that a request's packet carries.
    #[inline]
    pub(super) fn queue_key(&self, request: &Request) -> QKey {
        let asked = request.header.queue_key;
        if asked.is_controlled() && !self.pair.row.is_special() && asked != QKey::GENERAL_SERVICES {
            self.pair.row.qkey
        } else {
            asked
        }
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
        let (route, immediate) =
            (&way.path.route, if request.opcode == SendOpcode::SendWithImmediate { 4 } else { 0 });
        let header = GlobalRoute {
            traffic_class: route.traffic_class,
            flow_label: route.flow_label,
            transport_bytes: (TRANSPORT_BYTES + immediate + request.length.next_multiple_of(4))
                as u16,
            hop_limit: route.hop_limit,
            source: way.source_gid,
            destination: route.destination_gid,
        };
        if self.world.subnet.link_layer() == LinkLayer::Roce {
            header.emit_ip()
        } else {
            header.emit()
        }
    }
}
