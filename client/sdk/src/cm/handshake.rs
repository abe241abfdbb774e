//! The way to a connection, one event at a time and without waiting.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::connection::Queues;
use super::raw::{
    Accept, Client, Connect, Details, Event, EventChannel, EventKind, IdHandle, Lend, Parameters,
    PortSpace, ResolveAddress, ResolveRoute,
};
use super::{Address, Connection, ConnectionError, Options, RejectReason};
use crate::{Context, Host, Result};

const ROUTE_TIMEOUT_MILLISECONDS: u32 = 5000;

/// An identifier with a channel to itself. Both end with the last clone.
#[derive(Clone, Debug)]
pub(super) struct Identifier {
    pub channel: Arc<EventChannel>,
    pub id: IdHandle,
}

impl Identifier {
    pub fn new(host: &Host) -> Result<Self> {
        let channel = Client::new(host)?.create_channel()?;
        Ok(Self { id: channel.create_id(PortSpace::TCP, 0)?, channel: channel.into() })
    }

    pub fn client(&self) -> &Client {
        self.channel.client()
    }
}

impl AsFd for Identifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

pub(super) struct Handshake {
    pub identifier: Identifier,
    options: Options,
    queues: Option<Queues>,
    peer: Address,
    /// That of the request, on the passive side.
    peer_data: Option<Vec<u8>>,
}

impl Handshake {
    pub fn connect(host: &Host, place: &str, options: Options) -> Result<Self> {
        let (peer, identifier) = (parse(host, place)?.into(), Identifier::new(host)?);
        let id = identifier.id;
        identifier.client().call(ResolveAddress { id, source: None, destination: peer })?;
        Ok(Self { identifier, options, queues: None, peer, peer_data: None })
    }

    pub fn accept(identifier: Identifier, request: Event, options: Options) -> Result<Self> {
        let (peer, peer_data) = (request.details.remote, Some(request.private_data));
        let mut handshake = Self { identifier, options, queues: None, peer, peer_data };
        let most = handshake.lend_queue_pair(&request.details)?;
        let parameters = Parameters {
            responder_resources: most
                .responder_resources
                .min(request.parameters.responder_resources),
            initiator_depth: most.initiator_depth.min(request.parameters.initiator_depth),
            ..most
        };
        let (id, private_data) = (request.id, handshake.options.private_data.clone());
        handshake.identifier.client().call(Accept {
            id,
            user_data: 0,
            parameters,
            private_data,
        })?;
        Ok(handshake)
    }

    /// Deals with the events that wait. It yields the connection once.
    pub fn advance(&mut self) -> Result<Option<Connection>> {
        while let Some(event) = self.identifier.channel.try_next()? {
            let id = self.identifier.id;
            match event.kind {
                EventKind::ADDRESS_RESOLVED => {
                    let timeout_milliseconds = ROUTE_TIMEOUT_MILLISECONDS;
                    self.identifier.client().call(ResolveRoute { id, timeout_milliseconds })?;
                }
                EventKind::ROUTE_RESOLVED => {
                    let parameters = self.lend_queue_pair(&event.details)?;
                    let private_data = self.options.private_data.clone();
                    self.identifier.client().call(Connect { id, parameters, private_data })?;
                }
                // A peer that has come and gone may have left messages.
                EventKind::ESTABLISHED | EventKind::DISCONNECTED => return Ok(self.finish(event)),
                EventKind::ADDRESS_CHANGED => {}
                _ => return Err(failure(self.peer, event).into()),
            }
        }
        Ok(None)
    }

    /// Returns the most that the adapter allows.
    fn lend_queue_pair(&mut self, details: &Details) -> Result<Parameters> {
        let domain = match &self.options.domain {
            Some(domain) => domain.clone(),
            None => open_adapter(self.identifier.client().host(), details)?.protection_domain()?,
        };
        let limits = &crate::Resource::context(&domain).attributes().limits;
        let parameters = Parameters {
            responder_resources: limits.responder_depth,
            initiator_depth: limits.initiator_depth,
            retry_count: 7,
            rnr_retry_count: 7,
            ..Parameters::default()
        };
        let queues = self.queues.insert(Queues::new(domain, &self.options)?);
        let ticket = queues.queue_pair.lend()?;
        self.identifier.client().call(Lend {
            id: self.identifier.id,
            ticket,
            hold_notifications: true,
        })?;
        queues.post_receives(&self.options)?;
        Ok(parameters)
    }

    fn finish(&mut self, event: Event) -> Option<Connection> {
        let peer_data = self.peer_data.take().unwrap_or(event.private_data);
        Some(Connection::new(
            self.identifier.clone(),
            self.queues.take()?,
            event.details,
            peer_data,
        ))
    }
}

fn open_adapter(host: &Host, details: &Details) -> Result<Context> {
    let (guid, _) = details.port.unwrap_or_default();
    let adapter = host.adapters()?.into_iter().find(|adapter| adapter.guid == guid);
    host.open_adapter(&adapter.ok_or(ConnectionError::AdapterRemoved)?.name)
}

fn failure(peer: Address, event: Event) -> ConnectionError {
    match (event.kind, event.reject_reason()) {
        (_, Some(RejectReason::INVALID_SERVICE)) => ConnectionError::NoListener(peer),
        (_, Some(reason)) => {
            ConnectionError::Rejected { peer, reason, private_data: event.private_data }
        }
        (EventKind::ADDRESS_ERROR, _) => ConnectionError::UnknownAddress(peer),
        (EventKind::ROUTE_ERROR, _) => ConnectionError::NoPath(peer),
        (EventKind::CONNECT_ERROR, _) => ConnectionError::NotReady(peer),
        (EventKind::ADAPTER_REMOVED, _) => ConnectionError::AdapterRemoved,
        _ => ConnectionError::Unreachable(peer),
    }
}

/// `HOST:PORT`, where the host is a name of the fabric, `localhost` or an IP address.
fn parse(here: &Host, place: &str) -> Result<SocketAddr> {
    if let Ok(address) = place.parse() {
        return Ok(address);
    }
    let parts = place.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    let (name, port) = parts.ok_or_else(|| ConnectionError::NotAnAddress(place.into()))?;
    let host = if name == "localhost" { here.clone() } else { here.fabric().host(name)? };
    Ok(SocketAddr::new(host.address().into(), port))
}
