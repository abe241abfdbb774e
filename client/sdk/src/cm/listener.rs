//! The passive side.

use std::os::fd::{AsFd, BorrowedFd};

use super::handshake::{Handshake, Identifier};
use super::raw::{Bind, DestroyId, Event, EventKind, Family, Listen, Migrate, Reject};
use super::{Address, Connection, ConnectionError, Options, RejectReason, block_on};
use crate::{Host, Result};

/// A port at which peers can connect. Its descriptor is readable while requests wait.
#[derive(Debug)]
pub struct Listener {
    identifier: Identifier,
    address: Address,
}

/// A peer's wish to connect. Dropping it rejects it.
#[derive(Debug)]
pub struct ConnectionRequest {
    identifier: Identifier,
    event: Event,
}

impl Listener {
    /// Listens on the current host, for IPv4 and IPv6. Port 0 takes a free one.
    pub fn bind(port: u16) -> Result<Self> {
        Self::bind_on(&Host::current()?, port)
    }

    pub fn bind_on(host: &Host, port: u16) -> Result<Self> {
        let identifier = Identifier::new(host)?;
        let (client, id) = (identifier.client(), identifier.id);
        let address = Address { service: port.into(), ..Address::wildcard(Family::IPV6) };
        client.call(Bind { id, address })?;
        let address = client.call(Listen { id, backlog: 0 })?.local;
        Ok(Self { identifier, address })
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Waits for a request, and accepts it with the default [`Options`].
    pub fn accept(&self) -> Result<Connection> {
        self.next_request()?.accept(Options::default())
    }

    pub fn next_request(&self) -> Result<ConnectionRequest> {
        block_on(self, || self.try_next_request())
    }

    pub fn try_next_request(&self) -> Result<Option<ConnectionRequest>> {
        while let Some(event) = self.identifier.channel.try_next()? {
            match event.kind {
                EventKind::CONNECT_REQUEST => return self.set_apart(event).map(Some),
                EventKind::ADAPTER_REMOVED => return Err(ConnectionError::AdapterRemoved.into()),
                _ => {}
            }
        }
        Ok(None)
    }

    fn set_apart(&self, event: Event) -> Result<ConnectionRequest> {
        let (client, id) = (self.identifier.client(), event.id);
        let channel =
            client.create_channel().inspect_err(|_| drop(client.call(DestroyId { id })))?;
        client.call(Migrate { id, channel: channel.handle() })?;
        Ok(ConnectionRequest { identifier: Identifier { channel: channel.into(), id }, event })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.identifier.as_fd()
    }
}

impl ConnectionRequest {
    pub fn peer_address(&self) -> Address {
        self.event.details.remote
    }

    /// The peer's 56 bytes, padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.event.private_data
    }

    /// Returns once the peer has confirmed the connection.
    pub fn accept(self, options: Options) -> Result<Connection> {
        let mut handshake = self.begin(options)?;
        block_on(handshake.identifier.clone(), || handshake.advance())
    }

    /// `private_data` may have 148 bytes.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        let (reason, private_data) = (RejectReason::CONSUMER, private_data.to_vec());
        self.identifier.client().call(Reject { id: self.identifier.id, reason, private_data })
    }

    pub(super) fn begin(self, options: Options) -> Result<Handshake> {
        Handshake::accept(self.identifier, self.event, options)
    }
}
