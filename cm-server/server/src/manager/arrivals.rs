//! Packets from peers: each finds its connection, or its listener, or is turned away.

use softib_cm_protocol::{Address, EventKind, Family, Path, RejectReason, Transport};
use softib_connection::{Connection, Event, Outcome, State, answer_stray, refuse};
use softib_subnet::Port;
use softib_wire::cm::{
    AlternatePathResponse, AlternatePathStatus, IpHeader, LookupRequest, Message, Packet, Reject,
    Reply, Request,
};
use softib_wire::mad::Mad;
use softib_wire::{Guid, Layout, Mtu, PKey, Qpn};
use zerocopy::FromZeros;

use super::addresses::tie;
use super::directory::{Name, Peer};
use super::{Manager, Way, now};
use crate::tables::{ConnectionKey, ConnectionRow, Flags, Id, IdKey, Phase, WaitingEvent};

/// A packet, and where it came in.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub packet: &'a Packet,
    pub way: Way,
    pub port: Port<'a>,
}

impl Arrival<'_> {
    pub fn host(&self) -> u32 {
        self.port.node().host().map_or(u32::MAX, |host| host.index())
    }

    /// A lookup does not name its sender's adapter, so the sender's address stands in.
    fn stand_in_adapter(&self) -> Guid {
        Guid(self.way.path.remote_gid.guid().0 ^ u64::from(self.way.path.remote_lid.0))
    }

    fn name(&self) -> Option<Name> {
        let node = self.port.node().id();
        let remote =
            |adapter, id| Some(Name::Remote(node, Peer::along(&self.way.path, adapter), id));
        match &self.packet.message {
            Message::Request(request) => {
                Some(Name::Remote(node, sender_of(request), request.local_id))
            }
            Message::LookupRequest(request) => remote(self.stand_in_adapter(), request.request_id),
            Message::Reject(reject) if reject.remote_id == 0 => {
                remote(reject.adapter()?, reject.local_id)
            }
            message => message.receiver_id().map(Name::Local),
        }
    }
}

fn sender_of(request: &Request) -> Peer {
    Peer::along(&Path::from_peer(&request.primary, request.pkey, 0), request.local_adapter)
}

impl Manager<'_> {
    pub fn handle_packet(&mut self, way: Way, mad: &Mad) {
        let Some(port) = self.around.subnet.port(way.port) else { return };
        let packet = match Packet::parse(mad) {
            Ok(packet) => packet,
            Err(malformed) => return self.explain_malformed(port, way, malformed),
        };
        let arrival = Arrival { packet: &packet, way, port };
        let known = arrival.name().and_then(|name| self.find(name)).filter(|(_, row)| {
            row.node == port.node().id() && row.connection.is_from_peer(&packet.message)
        });
        match (known, &packet.message) {
            (Some((key, row)), _) => self.continue_connection(arrival, key, row),
            (None, message)
                if message.receiver_id().is_none() && message.sender_id() == Some(0) =>
            {
                self.explain_malformed(port, way, "its communication ID is zero");
            }
            (None, Message::Request(request)) => self.new_request(arrival, request),
            (None, Message::LookupRequest(request)) => self.new_lookup(arrival, request),
            (None, _) => self.transmit(way, answer_stray(&packet)),
        }
    }

    fn continue_connection(
        &mut self,
        arrival: Arrival,
        key: ConnectionKey,
        mut row: ConnectionRow,
    ) {
        let packet = arrival.packet;
        if let Message::Reply(reply) = &packet.message
            && row.connection.state() == State::RequestSent
            && self.refuse_stale_reply(arrival, key, row, reply)
        {
            return;
        }
        if let Message::LoadAlternatePath(proposal) = &packet.message
            && self.port_along(row.port, &Path::from_peer(&proposal.path(), PKey(0), 0)).is_err()
        {
            let answer = Message::AlternatePathResponse(AlternatePathResponse {
                local_id: proposal.remote_id,
                remote_id: proposal.local_id,
                status: AlternatePathStatus::INVALID_GID,
            });
            return self.transmit(arrival.way, Some(packet.answer(answer)));
        }
        let mut outcome = row.connection.handle_packet(now(), packet);
        self.transmit(arrival.way, outcome.transmit.take());
        self.conclude(key, &row, outcome, Some(packet));
    }

    /// If the sender's queue pair is connected already, its old connection is dead and this end
    /// did not know. Both connections end, so that a further attempt succeeds.
    fn refuse_stale(&mut self, arrival: Arrival, peer: Peer, number: Qpn) -> bool {
        let name = Name::RemoteQueuePair(arrival.port.node().id(), peer, number);
        let Some((key, old)) = self.find(name) else { return false };
        self.explain_stale(arrival, &old);
        self.transmit(arrival.way, refuse(arrival.packet, RejectReason::STALE_CONNECTION));
        self.abort_connection(key);
        true
    }

    fn refuse_stale_reply(
        &mut self,
        arrival: Arrival,
        key: ConnectionKey,
        mut row: ConnectionRow,
        reply: &Reply,
    ) -> bool {
        let number = reply.queue_pair(row.connection.transport().is_extended());
        let is_stale = self.refuse_stale(
            arrival,
            Peer::along(&row.connection.path, reply.local_adapter),
            number,
        );
        if is_stale {
            let reason = RejectReason::STALE_CONNECTION;
            let _sent_already = row.connection.reject(now(), reason, &[]);
            let cause =
                arrival.packet.answer(Message::Reject(Reject { reason, ..Reject::default() }));
            let outcome = Outcome { transmit: None, event: Some(Event::Rejected) };
            self.conclude(key, &row, outcome, Some(&cause));
        }
        is_stale
    }

    fn new_request(&mut self, arrival: Arrival, request: &Request) {
        if self.refuse_stale(arrival, sender_of(request), request.local_queue_pair) {
            return;
        }
        let transport = match self.check_request(arrival, request) {
            Ok(transport) => transport,
            Err((reason, fault)) => return self.turn_away(arrival, reason, &fault),
        };
        let identity = self.new_identity(arrival.port.node().guid());
        let transaction = arrival.packet.transaction;
        self.offer(arrival, Connection::requested(identity, transaction, request, transport));
    }

    fn check_request(
        &self,
        arrival: Arrival,
        request: &Request,
    ) -> Result<Transport, (RejectReason, String)> {
        let has = |path| self.port_along(arrival.way.port, &Path::from_peer(path, request.pkey, 0));
        if let Err(refusal) = has(&request.primary) {
            return Err((RejectReason::INVALID_GID, refusal.to_string()));
        }
        if let Some(Err(refusal)) = request.alternate.is_present().then(|| has(&request.alternate))
        {
            return Err((RejectReason::INVALID_ALTERNATE_GID, refusal.to_string()));
        }
        let most = arrival.port.mtu();
        match Mtu::try_from(request.mtu) {
            Ok(mtu) if mtu <= most => {}
            Ok(mtu) => {
                return Err((
                    RejectReason::INVALID_MTU,
                    format!("its MTU is {mtu}; the port's is {most}"),
                ));
            }
            Err(_) => {
                return Err((
                    RejectReason::INVALID_MTU,
                    format!("there is no MTU {}", request.mtu),
                ));
            }
        }
        let codes = (request.transport_type, request.extended_transport_type);
        let unknown =
            || (RejectReason::INVALID_TRANSPORT, format!("{codes:?} is no transport here"));
        Transport::requested_by(codes).ok_or_else(unknown)
    }

    fn new_lookup(&mut self, arrival: Arrival, request: &LookupRequest) {
        let identity = self.new_identity(arrival.port.node().guid());
        let path = Path { pkey: request.pkey, ..arrival.way.path };
        let mut connection = Connection::asked(identity, arrival.packet.transaction, request, path);
        connection.remote_adapter = arrival.stand_in_adapter();
        self.offer(arrival, connection);
    }

    fn turn_away(&mut self, arrival: Arrival, reason: RejectReason, fault: &str) {
        self.explain_turned_away(arrival, reason, fault);
        self.transmit(arrival.way, refuse(arrival.packet, reason));
    }

    /// Hands a new connection to its listener.
    fn offer(&mut self, arrival: Arrival, connection: Connection) {
        let Connection { path, service, .. } = connection;
        let native = [path.local_gid, path.remote_gid]
            .map(|gid| Address::infiniband(gid, path.pkey, service));
        let header = IpHeader::parse(arrival.packet.message.private_data()).ok();
        let ip = header.and_then(|header| header.addresses()).map(|(source, destination)| {
            [std::net::SocketAddr::new(destination, service as u16), source].map(Address::from)
        });
        let found = self.ports.listener(arrival.host(), ip.as_ref().map(|ip| &ip[0]), &native[0]);
        let Some((key, listener)) = found.and_then(|key| Some((key, self.tables.id(key)?))) else {
            let fault = self.describe_listeners(service, ip.map_or(native[0], |ip| ip[0]));
            return self.turn_away(arrival, RejectReason::INVALID_SERVICE, &fault);
        };
        let (wanted, offered) = (connection.transport(), listener.transport());
        if offered != Transport::Any && offered != wanted {
            let fault = format!("it needs the transport {wanted:?}; the listener has {offered:?}");
            return self.turn_away(arrival, RejectReason::INVALID_TRANSPORT, &fault);
        }
        // Without an answer the peer asks again, when the listener may have caught up.
        if self.events_waiting(key) >= listener.backlog {
            return self.explain_backlog(&listener);
        }
        let ends = ip.filter(|_| listener.local.family != Family::INFINIBAND).unwrap_or(native);
        if let Err(refusal) = self.queue_request(arrival, key, &listener, connection, ends) {
            self.turn_away(arrival, RejectReason::NO_RESOURCES, &refusal.to_string());
        }
    }

    fn queue_request(
        &mut self,
        arrival: Arrival,
        listener_key: IdKey,
        listener: &Id,
        connection: Connection,
        [local, remote]: [Address; 2],
    ) -> super::Result<()> {
        let path = connection.path;
        let mut id = Id {
            local,
            remote,
            path,
            process: listener.process,
            space: listener.space,
            qkey: listener.qkey,
            phase: Phase::CONNECTING,
            transport: connection.transport() as u8,
            ..Id::new_zeroed()
        };
        tie(&mut id, (self.port_along(arrival.way.port, &path)?, path.local_gid));
        id.pkey = path.pkey;
        id.flags.set(Flags::ROUTED, connection.transport() != Transport::Datagram);
        if let Some(alternate) = connection.alternate_path() {
            id.alternate_path = *alternate;
            id.flags.insert(Flags::ALTERNATE_PATH);
        }
        let key = self.insert_id(id)?;
        let inserted = self.insert_connection(key, &id, connection);
        let is_queued = inserted.as_ref().is_ok_and(|&(connection, _)| {
            self.save(key, &Id { connection, ..id });
            let event = WaitingEvent::new(listener_key, EventKind::CONNECT_REQUEST);
            self.post(WaitingEvent { request: key, packet: arrival.packet.emit(), ..event })
        });
        if !is_queued {
            self.destroy_id(key);
        }
        inserted.map(drop)
    }
}
