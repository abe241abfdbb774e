//! A client's part in a connection.

use softib_cm_protocol::{
    Accept, Connect, Family, Notice, Parameters, Path, Refusal, Reject, RejectReason, Transport,
};
use softib_connection::{Connection, Error, Offer, Outcome, State};
use softib_wire::cm::IpHeader;
use softib_wire::{Layout, QKey};

use super::{Manager, Result, now};
use crate::tables::{ConnectionRow, Flags, Id, IdKey, Phase};

/// `header` is how many bytes of the private data were not the client's.
fn refusal(error: Error, header: usize) -> Refusal {
    match error {
        Error::WrongState { action, state } => Refusal::WrongState {
            action: action.into(),
            state: format!("in the connection state {state:?}"),
        },
        Error::PrivateDataTooLong { message, length, limit } => Refusal::PrivateDataTooLong {
            message: message.into(),
            length: (length - header) as u32,
            limit: (limit - header) as u32,
        },
    }
}

fn refused(error: Error) -> Refusal {
    refusal(error, 0)
}

impl Id {
    /// Fills in what the server knows better than the client.
    fn complete(&self, mut parameters: Parameters) -> Parameters {
        if self.has(Flags::LENT) {
            parameters.queue_pair = self.lent_number;
            parameters.shared_receive_queue = self.has(Flags::SHARES_RECEIVES);
        }
        if self.transport() == Transport::Datagram && parameters.qkey == QKey(0) {
            parameters.qkey = self.qkey;
        }
        parameters
    }

    pub fn remote_service(&self) -> u64 {
        match self.remote.family {
            Family::INFINIBAND => self.remote.service,
            _ => self.space.service(self.remote.port()),
        }
    }
}

impl Manager<'_> {
    fn connection_of(&self, id: &Id, action: &str) -> Result<ConnectionRow> {
        self.tables.connections.get(id.connection).ok_or_else(|| id.cannot(action))
    }

    pub(super) fn connect(&mut self, key: IdKey, mut id: Id, request: &Connect) -> Result<()> {
        id.expect("connect", &[Phase::ROUTE_RESOLVED])?;
        let begin = match id.transport() {
            Transport::Datagram => Connection::look_up,
            Transport::Reliable | Transport::Unreliable | Transport::XrcSend => Connection::connect,
            other => {
                return Err(Refusal::invalid(format!("the transport {other:?} cannot connect")));
            }
        };
        let mut private_data = Vec::with_capacity(IpHeader::SIZE + request.private_data.len());
        if let Some((local, remote)) = id.local.socket().zip(id.remote.socket()) {
            private_data.extend(IpHeader::new(local, remote.ip()).to_bytes());
        }
        let header = private_data.len();
        private_data.extend(&request.private_data);
        let offer = Offer {
            service: id.remote_service(),
            transport: id.transport(),
            path: id.path,
            alternate_path: id.has(Flags::ALTERNATE_PATH).then_some(id.alternate_path),
            parameters: id.complete(request.parameters),
            private_data: &private_data,
        };
        let (connection, outcome) = begin(now(), self.new_identity(id.adapter), &offer)
            .map_err(|error| refusal(error, header))?;
        let (stored, row) = self.insert_connection(key, &id, connection)?;
        (id.connection, id.phase) = (stored, Phase::CONNECTING);
        self.save(key, &id);
        self.transmit(row.way(), outcome.transmit);
        Ok(())
    }

    pub(super) fn accept(&mut self, key: IdKey, mut id: Id, request: &Accept) -> Result<()> {
        let mut row = self.connection_of(&id, "accept")?;
        let parameters = id.complete(request.parameters);
        let outcome = row.connection.accept(now(), parameters, &request.private_data);
        let outcome = outcome.map_err(refused)?;
        self.make_ready(&id, &row.connection)?;
        id.user_data = request.user_data;
        id.flags.insert(Flags::ADOPTED);
        self.save(key, &id);
        self.conclude(id.connection, &row, outcome, None);
        Ok(())
    }

    pub(super) fn confirm(&mut self, id: &Id) -> Result<()> {
        let mut row = self.connection_of(id, "confirm a reply")?;
        let outcome = row.connection.confirm().map_err(refused)?;
        self.conclude(id.connection, &row, outcome, None);
        Ok(())
    }

    pub(super) fn reject(&mut self, key: IdKey, mut id: Id, request: &Reject) -> Result<()> {
        let Reject { reason, ref private_data, .. } = *request;
        if !matches!(reason, RejectReason::CONSUMER | RejectReason::VENDOR_OPTION) {
            return Err(Refusal::invalid(format!("a client cannot give the reason {}", reason.0)));
        }
        let mut row = self.connection_of(&id, "reject")?;
        let outcome = row.connection.reject(now(), reason, private_data).map_err(refused)?;
        self.explain_reject(&id, &row, reason, private_data.len());
        self.flush(&mut id);
        self.save(key, &id);
        self.conclude(id.connection, &row, outcome, None);
        Ok(())
    }

    pub(super) fn disconnect(&mut self, key: IdKey, mut id: Id) -> Result<()> {
        // As in Linux, a listener may ask too, to no effect.
        id.expect("disconnect", &[Phase::CONNECTING, Phase::LISTENING])?;
        self.flush(&mut id);
        self.save(key, &id);
        self.end_connection(id.connection);
        Ok(())
    }

    pub(super) fn notify(&mut self, key: IdKey, mut id: Id, notice: Notice) -> Result<()> {
        let mut row = self.connection_of(&id, "pass on an event")?;
        let outcome = match notice {
            Notice::DataArrived if row.connection.state() == State::Established => {
                return Err(Refusal::AlreadyEstablished);
            }
            Notice::DataArrived => row.connection.data_arrived().map_err(refused)?,
            Notice::PathMigrated => {
                row.connection.path_migrated().map_err(refused)?;
                let port = self.port_along(id.port, &row.connection.path)?;
                (row.port, id.port, id.lid) = (port.id(), port.id(), port.lid());
                id.path = row.connection.path;
                id.flags.remove(Flags::ALTERNATE_PATH);
                self.save(key, &id);
                Outcome::default()
            }
        };
        self.conclude(id.connection, &row, outcome, None);
        Ok(())
    }

    pub(super) fn set_alternate_path(&mut self, key: IdKey, mut id: Id, path: Path) -> Result<()> {
        id.expect("take an alternate path", &[Phase::ROUTE_RESOLVED, Phase::CONNECTING])?;
        self.port_along(id.port, &path)?;
        let path = Path { pkey: id.path.pkey, mtu: id.path.mtu, ..path };
        if let Some(mut row) = self.tables.connections.get(id.connection) {
            let outcome = row.connection.propose_alternate_path(now(), path).map_err(refused)?;
            self.conclude(id.connection, &row, outcome, None);
        } else {
            id.alternate_path = path;
            id.flags.insert(Flags::ALTERNATE_PATH);
            self.save(key, &id);
        }
        Ok(())
    }

    pub(super) fn alternate_path_changed(&mut self, row: &ConnectionRow, mut id: Id) {
        let path = row.connection.alternate_path();
        id.alternate_path = path.copied().unwrap_or_default();
        id.flags.set(Flags::ALTERNATE_PATH, path.is_some());
        self.save(row.id, &id);
        if path.is_some() {
            self.rearm(&id, &row.connection);
        }
    }
}
