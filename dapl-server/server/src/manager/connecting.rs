//! The active side of a connection, and the CM's events for both sides.

use std::net::SocketAddr;
use std::time::Duration;

use softib_cm_protocol::{self as cm, EventKind, IdHandle, PortSpace, RejectReason, Transport};
use softib_dapl_protocol::{
    Connect, ConnectionChange, ConnectionEvent, Destination, EndpointState, Kind, News,
    REQUEST_DATA_BYTES, Refusal,
};
use softib_hca_protocol::{BorrowQueuePair, Ticket};
use softib_ipc::channel::ClientId;
use softib_ipc::memory::clock;
use softib_runtime::Explanation;

use super::endpoints::Endpoint;
use super::requests::REJECT_HEADER;
use super::{Manager, check_private_data, exhausted};
use crate::Result;
use crate::attributes::check_quality;
use crate::tables::{ObjectKey, Origin, id_of};

const ROUTE_TIMEOUT_MILLISECONDS: u32 = 20_000;
/// The most retries; for a receiver that is not ready, this value means no limit.
const RETRIES: u8 = 7;

/// The port that stands for a connection qualifier. Large ones are folded into the upper ports, as
/// the OpenFabrics provider folds them.
pub fn port_of(qualifier: u64) -> u16 {
    const FOLDED_PORTS: u16 = 32_001;
    let folded = || u16::MAX - FOLDED_PORTS + (qualifier % u64::from(FOLDED_PORTS)) as u16;
    u16::try_from(qualifier).unwrap_or_else(|_| folded())
}

pub fn parameters(reads_in: u32, reads_out: u32) -> cm::Parameters {
    cm::Parameters {
        responder_resources: reads_in as u8,
        initiator_depth: reads_out as u8,
        retry_count: RETRIES,
        rnr_retry_count: RETRIES,
        flow_control: true,
        ..cm::Parameters::default()
    }
}

impl Manager<'_> {
    pub(super) fn connect(&mut self, client: ClientId, call: Connect) -> Result<()> {
        let mut endpoint = self.held_endpoint(client, call.endpoint)?;
        // The arguments of `dat_ep_dup_connect` come one place earlier.
        let (remote, shift) = match call.destination {
            Destination::At(address) => (address, 0),
            Destination::Like(model) => {
                let model = self.held_endpoint(client, model)?;
                model.expect("duplicate its connection", &[EndpointState::CONNECTED])?;
                (model.row.remote, 1)
            }
        };
        if call.timeout_microseconds == Some(0) {
            return Err(Refusal::argument(4 - shift, "the timeout is 0; it must be positive"));
        }
        check_private_data(&call.private_data, REQUEST_DATA_BYTES, 5 - shift)?;
        check_quality(call.quality, 7 - shift)?;
        endpoint.expect("connect it", &[EndpointState::UNCONNECTED])?;
        endpoint.check_complete()?;

        let id = self.create_identifier(client, endpoint.key, Kind::ENDPOINT)?;
        self.borrow(&mut endpoint, call.ticket).inspect_err(|_| self.neighbours.destroy(id))?;
        let row = &mut endpoint.row;
        (row.state, row.remote, row.connection.identifier) =
            (EndpointState::ACTIVE_PENDING, remote, id);
        row.connection.private_data[..call.private_data.len()].copy_from_slice(&call.private_data);
        let timeout = call.timeout_microseconds.map(Duration::from_micros);
        self.set_deadline(&mut endpoint, timeout.map_or(0, clock::after));
        self.save_endpoint(&endpoint);

        let destination = SocketAddr::from((remote.host(), port_of(remote.qualifier))).into();
        let resolving = self.neighbours.cm(cm::ResolveAddress { id, source: None, destination });
        self.go_on_or_give_up(endpoint, resolving.map(drop));
        Ok(())
    }

    /// An identifier of the CM's, whose events name `object`.
    pub(super) fn create_identifier(
        &self,
        client: ClientId,
        object: ObjectKey,
        kind: Kind,
    ) -> Result<IdHandle> {
        let request = cm::CreateId {
            channel: self.neighbours.channel,
            user_data: object.to_bits(),
            space: PortSpace::TCP,
            transport: Transport::Reliable,
            on_behalf_of: Some(self.tables.adapter(client).process),
        };
        self.neighbours.cm(request).map_err(|refusal| exhausted(kind, refusal))
    }

    pub(super) fn borrow(&self, endpoint: &mut Endpoint, ticket: Ticket) -> Result<()> {
        let user_data = endpoint.key.to_bits();
        let borrowed =
            self.neighbours.hca(BorrowQueuePair { ticket, user_data, hold_notifications: false });
        let borrowed =
            borrowed.map_err(|error| Refusal::Internal(format!("the queue pair: {error}")))?;
        (endpoint.row.connection.loan, endpoint.row.connection.ticket) = (borrowed.handle, ticket);
        Ok(())
    }

    /// Passes the loan on, so that the CM takes the queue pair through its states.
    pub(super) fn lend(&self, endpoint: &Endpoint) -> Result<(), cm::Refusal> {
        let (id, ticket) = (endpoint.row.connection.identifier, endpoint.row.connection.ticket);
        self.neighbours.cm(cm::Lend { id, ticket, hold_notifications: false })
    }

    pub fn handle_cm_event(&mut self, event: &cm::Event) {
        let key = ObjectKey::from_bits(event.user_data);
        if event.kind == EventKind::CONNECT_REQUEST {
            return self.request_arrived(key, event);
        }
        let Some(mut endpoint) =
            self.endpoint(key).filter(|it| it.row.connection.identifier == event.id)
        else {
            return;
        };
        match event.kind {
            EventKind::ADDRESS_RESOLVED => {
                let route = cm::ResolveRoute {
                    id: event.id,
                    timeout_milliseconds: ROUTE_TIMEOUT_MILLISECONDS,
                };
                self.go_on_or_give_up(endpoint, self.neighbours.cm(route));
            }
            EventKind::ROUTE_RESOLVED => {
                let sent = self.send_request(&mut endpoint, &event.details);
                self.go_on_or_give_up(endpoint, sent);
            }
            EventKind::ESTABLISHED => self.establish(endpoint, &event.private_data),
            EventKind::ADDRESS_CHANGED | EventKind::TIME_WAIT_OVER => {}
            _ => self.connection_ended(endpoint, event),
        }
    }

    fn send_request(
        &mut self,
        endpoint: &mut Endpoint,
        details: &cm::Details,
    ) -> Result<(), cm::Refusal> {
        let (row, port) = (&mut endpoint.row, details.local.port().into());
        (row.local.qualifier, row.connection.origin) =
            (port, Origin { gid: details.path.local_gid, port });
        self.callers.insert(row.connection.origin, endpoint.key);
        let request = cm::Connect {
            id: row.connection.identifier,
            parameters: parameters(row.attributes.reads_in, row.attributes.reads_out),
            private_data: row.connection.private_data.into(),
        };
        self.save_endpoint(endpoint);
        self.lend(endpoint)?;
        self.neighbours.cm(request)
    }

    /// The CM has explained a refusal already.
    fn go_on_or_give_up(&mut self, endpoint: Endpoint, outcome: Result<(), cm::Refusal>) {
        if outcome.is_err() {
            self.finish(endpoint, ConnectionChange::UNREACHABLE, &[]);
        }
    }

    fn establish(&mut self, mut endpoint: Endpoint, private_data: &[u8]) {
        self.forget_attempt(&mut endpoint);
        endpoint.row.state = EndpointState::CONNECTED;
        self.save_endpoint(&endpoint);
        self.announce(&endpoint, ConnectionChange::ESTABLISHED, private_data);
        self.check_new_connection(endpoint);
    }

    fn connection_ended(&mut self, endpoint: Endpoint, event: &cm::Event) {
        let parted = matches!(event.kind, EventKind::DISCONNECTED | EventKind::REJECTED);
        let change = match endpoint.row.state {
            EndpointState::ACTIVE_PENDING => {
                let (change, private_data) = why_not_connected(event);
                return self.finish(endpoint, change, private_data);
            }
            EndpointState::COMPLETION_PENDING => ConnectionChange::ACCEPT_FAILED,
            EndpointState::DISCONNECT_PENDING => ConnectionChange::DISCONNECTED,
            _ if parted && endpoint.row.connection.partner.is_none() => {
                ConnectionChange::DISCONNECTED
            }
            _ if parted => {
                return self
                    .break_off(endpoint, "its peer has ended or failed without disconnecting");
            }
            _ => {
                return self
                    .break_off(endpoint, format!("the connection manager reports {}", event.kind));
            }
        };
        self.finish(endpoint, change, &[]);
    }

    pub(super) fn time_out(&mut self, endpoint: Endpoint) {
        let (host, qualifier) = (endpoint.row.remote.host(), endpoint.row.remote.qualifier);
        let text =
            format!("the connection request to {host}, qualifier {qualifier}, has timed out");
        let explanation = Explanation::new("dat-connect-timeout", text)
            .fix("have the peer accept or reject it sooner, or pass a longer timeout");
        self.explain(endpoint.object.owner, explanation);
        self.finish(endpoint, ConnectionChange::TIMED_OUT, &[]);
    }

    pub(super) fn announce(
        &self,
        endpoint: &Endpoint,
        change: ConnectionChange,
        private_data: &[u8],
    ) {
        let event = ConnectionEvent {
            endpoint: id_of(endpoint.key),
            change,
            private_data: private_data.into(),
        };
        self.notify(endpoint.object.owner, endpoint.object.connections(), News::Connection(event));
    }
}

fn why_not_connected(event: &cm::Event) -> (ConnectionChange, &[u8]) {
    let Some(reason) = event.reject_reason() else { return (ConnectionChange::UNREACHABLE, &[]) };
    match event.private_data.split_at_checked(REJECT_HEADER.len()) {
        // A request that is dropped unanswered gets the same reason, but no header.
        Some((header, rest))
            if reason == RejectReason::CONSUMER && header.iter().any(|&it| it != 0) =>
        {
            (ConnectionChange::PEER_REJECTED, rest)
        }
        _ => (ConnectionChange::NON_PEER_REJECTED, &[]),
    }
}
