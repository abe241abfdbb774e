//! Stored connections: making them, timing them, and acting on what their state machine says.

use rustix::io::Errno;
use softib_cm_protocol::{EventKind, LookupStatus, Process, RejectReason};
use softib_connection::{Connection, Event, Identity, Outcome, State};
use softib_ipc::Trace;
use softib_wire::cm::{Message, Packet};
use softib_wire::{Guid, Psn};

use super::directory::Name;
use super::{Manager, Outgoing, Resource, Result, Way, now};
use crate::tables::{ConnectionKey, ConnectionRow, Flags, Id, IdKey, WaitingEvent};

const TIMEOUTS_PER_TURN: usize = 32;

impl ConnectionRow {
    pub fn way(&self) -> Way {
        Way { port: self.port, path: self.connection.path }
    }
}

impl Manager<'_> {
    pub(super) fn find(&self, name: Name) -> Option<(ConnectionKey, ConnectionRow)> {
        let key = self.directory.find(name)?;
        Some((key, self.tables.connections.get(key)?))
    }

    /// Communication IDs count upwards, so that a late packet never meets a new connection.
    pub(super) fn new_identity(&self, adapter: Guid) -> Identity {
        let is_free = |id: u32| id != 0 && self.directory.find(Name::Local(id)).is_none();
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
        self.make_room_for_connection(id.process);
        let key = self.tables.connections.insert(self.step, &row);
        let key = key.map_err(Resource::Connection.table_full())?;
        self.directory.update(key, None, Some(&row));
        self.usage.add(id.process, Resource::Connection);
        Ok((key, row))
    }

    /// A connection that lingers only repeats its last word, so it gives way to a new one. There is
    /// always one to do so: the others each have an identifier, and those have the same limits.
    fn make_room_for_connection(&mut self, process: Process) {
        let own = self.directory.oldest_lingering(process);
        let table = &self.around.tables.connections;
        let forgotten = if table.len() == table.capacity() {
            own.or_else(|| self.directory.any_lingering())
        } else {
            own.filter(|_| self.usage.check(process, Resource::Connection, self.settings).is_err())
        };
        if let Some(key) = forgotten {
            self.remove_connection(key);
        }
    }

    fn remove_connection(&mut self, key: ConnectionKey) {
        if let Some(row) = self.tables.connections.remove(self.step, key) {
            self.directory.update(key, Some(&row), None);
            self.usage.remove(row.process, Resource::Connection);
        }
    }

    /// Stores a changed connection, sends its packet and reports its event, which `cause` brought.
    pub(super) fn conclude(
        &mut self,
        key: ConnectionKey,
        row: &ConnectionRow,
        outcome: Outcome,
        cause: Option<&Packet>,
    ) {
        if row.id.is_none() && row.connection.state() == State::Closed {
            self.remove_connection(key);
        } else if let Some(old) = self.tables.connections.get(key) {
            self.tables.connections.set(self.step, key, row);
            self.directory.update(key, Some(&old), Some(row));
        }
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
            let Some(key) = self.directory.first_due(now) else { return };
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

    /// Ends a connection however far it has come: by a reject, or else by a disconnect.
    pub(super) fn abort_connection(&mut self, key: ConnectionKey) {
        let Some(mut row) = self.tables.connections.get(key) else { return };
        match row.connection.reject(now(), RejectReason::TIMEOUT, &[]) {
            Ok(mut outcome) => {
                outcome.event = Some(Event::Rejected);
                let sent = outcome.transmit;
                self.conclude(key, &row, outcome, sent.as_ref());
            }
            Err(_) => self.end_connection(key),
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
