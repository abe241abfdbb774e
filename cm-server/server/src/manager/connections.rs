//! Stored connections: finding them, timing them, and acting on what their state machine says.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use softib_cm_protocol::{EventKind, LookupStatus, Path, Refusal};
use softib_connection::{Connection, Event, Identity, Instant, Outcome, State};
use softib_ipc::Trace;
use softib_subnet::NodeId;
use softib_wire::cm::{Message, Packet};
use softib_wire::{Gid, Guid, Psn, Qpn};

use super::{Manager, Outgoing, Result, Way, now};
use crate::tables::{ConnectionKey, ConnectionRow, Flags, Id, IdKey, WaitingEvent};

const TIMEOUTS_PER_TURN: usize = 32;

/// The ways in which a packet can name a connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Name {
    Local(u32),
    /// At a node: the peer's adapter, and its communication ID.
    Remote(NodeId, Peer, u32),
    /// At a node: the peer's adapter, and the queue pair that it has connected.
    RemoteQueuePair(NodeId, Peer, Qpn),
}

/// A remote adapter. Those of different fabrics have the same GUIDs, so beyond a router the GID
/// counts too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Peer(Guid, Option<Gid>);

impl Peer {
    pub fn along(path: &Path, adapter: Guid) -> Self {
        Self(adapter, path.is_global().then_some(path.remote_gid))
    }
}

impl ConnectionRow {
    fn names(&self) -> [Option<Name>; 3] {
        let Connection { local_id, remote_id, remote_adapter, terms, .. } = self.connection;
        let peer = Peer::along(&self.connection.path, remote_adapter);
        let queue_pair = Name::RemoteQueuePair(self.node, peer, terms.remote_queue_pair);
        [
            Some(Name::Local(local_id)),
            (remote_id != 0).then_some(Name::Remote(self.node, peer, remote_id)),
            self.connection.state().holds_queue_pairs().then_some(queue_pair),
        ]
    }

    pub fn way(&self) -> Way {
        Way { port: self.port, path: self.connection.path }
    }
}

/// A cache of the table of connections.
#[derive(Default)]
pub struct Directory {
    names: FxHashMap<Name, ConnectionKey>,
    deadlines: BTreeSet<(Instant, ConnectionKey)>,
}

impl Directory {
    pub fn update(
        &mut self,
        key: ConnectionKey,
        old: Option<&ConnectionRow>,
        new: Option<&ConnectionRow>,
    ) {
        let names = |row: Option<&ConnectionRow>| row.map(ConnectionRow::names).unwrap_or_default();
        for (old, new) in names(old).into_iter().zip(names(new)).filter(|(old, new)| old != new) {
            if let Some(name) = old.filter(|name| self.names.get(name) == Some(&key)) {
                self.names.remove(&name);
            }
            self.names.extend(new.map(|name| (name, key)));
        }
        let deadline = |row: Option<&ConnectionRow>| Some((row?.connection.deadline()?, key));
        if let Some(deadline) = deadline(old) {
            self.deadlines.remove(&deadline);
        }
        self.deadlines.extend(deadline(new));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }
}

impl Manager<'_> {
    pub(super) fn find(&self, name: Name) -> Option<(ConnectionKey, ConnectionRow)> {
        let key = *self.directory.names.get(&name)?;
        Some((key, self.tables.connections.get(key)?))
    }

    /// Communication IDs count upwards, so that a late packet never meets a new connection.
    pub(super) fn new_identity(&self, adapter: Guid) -> Identity {
        let is_free = |id: u32| id != 0 && !self.directory.names.contains_key(&Name::Local(id));
        let id = self.tables.last_communication_id.update(self.step, |last| {
            loop {
                *last = last.wrapping_add(1);
                if is_free(*last) {
                    break *last;
                }
            }
        });
        // Scattered, but the same when an interrupted step runs again.
        let scattered = (u64::from(id) ^ self.settings.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Identity { id, adapter, first_psn: Psn((scattered >> 40) as u32) }
    }

    pub(super) fn insert_connection(
        &mut self,
        key: IdKey,
        id: &Id,
        connection: Connection,
    ) -> Result<(ConnectionKey, ConnectionRow)> {
        let node = self.subnet.port(id.port).map(|port| port.node().id()).unwrap_or_default();
        let row = ConnectionRow { connection, id: key, process: id.process, node, port: id.port };
        let key = self.tables.connections.insert(self.step, &row).map_err(|full| {
            Refusal::Exhausted { kind: "connection".into(), limit: full.capacity }
        })?;
        self.directory.update(key, None, Some(&row));
        Ok((key, row))
    }

    /// Stores a changed connection, sends its packet and reports its event, which `cause` brought.
    pub(super) fn conclude(
        &mut self,
        key: ConnectionKey,
        row: &ConnectionRow,
        outcome: Outcome,
        cause: Option<&Packet>,
    ) {
        let old = self.tables.connections.get(key);
        let stays = !row.id.is_none() || row.connection.state() != State::Closed;
        if stays {
            self.tables.connections.set(self.step, key, row);
        } else {
            self.tables.connections.remove(self.step, key);
        }
        self.directory.update(key, old.as_ref(), stays.then_some(row));
        self.transmit(row.way(), outcome.transmit);
        let Some(event) = outcome.event else { return };
        self.explain_silence(row, event);
        match self.tables.id(row.id) {
            Some(id) => self.report(key, row, id, event, cause),
            None => self.abandon_connection(key),
        }
    }

    pub(super) fn transmit(&mut self, way: Way, packet: Option<Packet>) {
        self.outbox.extend(packet.map(|packet| Outgoing {
            way,
            mad: packet.emit(),
            patience: None,
            trace: Trace::current(),
        }));
    }

    pub(super) fn abandon_connection(&mut self, key: ConnectionKey) {
        if let Some(mut row) = self.tables.connections.get(key) {
            row.id = IdKey::NONE;
            let outcome = row.connection.abandon(now());
            self.conclude(key, &row, outcome, None);
        }
    }

    pub fn handle_timeouts(&mut self) {
        let now = now();
        for _ in 0..TIMEOUTS_PER_TURN {
            let due = self.directory.deadlines.first().filter(|(deadline, _)| *deadline <= now);
            let Some(&(_, key)) = due else { return };
            let mut row = self.tables.connections.rows().get(key.index());
            let outcome = row.connection.handle_timeout(now);
            self.conclude(key, &row, outcome, None);
        }
    }

    fn report(
        &mut self,
        key: ConnectionKey,
        row: &ConnectionRow,
        mut id: Id,
        event: Event,
        cause: Option<&Packet>,
    ) {
        let plain = |kind| WaitingEvent::new(row.id, kind);
        let timed_out = |kind| WaitingEvent::failed(row.id, kind, Errno::TIMEDOUT);
        let with_status = |kind, status| WaitingEvent { status, ..plain(kind) };
        let mut waiting = match (event, cause.map(|packet| &packet.message)) {
            (Event::Replied, _) if id.has(Flags::LENT) => self.complete_for_lender(key, *row, &id),
            (Event::Replied, _) => plain(EventKind::CONNECT_RESPONSE),
            (Event::Rejected, Some(Message::Reject(reject))) => {
                with_status(EventKind::REJECTED, reject.reason.0.into())
            }
            (Event::Rejected, _) => with_status(EventKind::REJECTED, 0),
            (Event::LookupAnswered, Some(Message::LookupReply(reply)))
                if reply.status != LookupStatus::FOUND =>
            {
                with_status(EventKind::UNREACHABLE, reply.status.0.into())
            }
            (Event::LookupAnswered | Event::Established, _) => plain(EventKind::ESTABLISHED),
            (Event::Unreachable, _) => timed_out(EventKind::UNREACHABLE),
            (Event::Disconnected, _) => plain(EventKind::DISCONNECTED),
            (Event::DisconnectUnanswered, _) => timed_out(EventKind::DISCONNECTED),
            (Event::TimeWaitOver, _) => plain(EventKind::TIME_WAIT_OVER),
            (Event::AlternatePathLoaded | Event::AlternatePathRefused, _) => {
                return self.alternate_path_changed(row, id);
            }
        };
        // As in Linux, the private data of a DREQ or DREP is not passed on.
        if let Some(packet) = cause.filter(|_| event != Event::Disconnected) {
            waiting.packet = packet.emit();
        }
        let kind = waiting.kind;
        self.post(waiting);
        let is_over = !matches!(kind, EventKind::ESTABLISHED | EventKind::CONNECT_RESPONSE);
        if is_over && id.has(Flags::LENT) {
            self.flush(&mut id);
            self.save(row.id, &id);
            self.end_connection(key);
        }
    }

    /// Asks to disconnect, or agrees to, as far as the connection's state allows.
    pub(super) fn end_connection(&mut self, key: ConnectionKey) {
        if let Some(mut row) = self.tables.connections.get(key) {
            let outcome = row.connection.disconnect(now());
            self.conclude(key, &row, outcome, None);
        }
    }
}
