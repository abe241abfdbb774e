//! Interface adapters, and their protection zones.

use std::net::Ipv4Addr;
use std::sync::Arc;

use softib_dapl_protocol::{CreateInZone, CreateZone, Kind};
use softib_hca_protocol::{
    AdapterAttributes, CreateProtectionDomain, PortAttributes, ProtectionDomainHandle,
};

use super::record::{Record, named};
use super::session::Session;
use super::{Dispatcher, Result};
use crate::Host;

/// How an adapter is closed, or an endpoint disconnected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Abrupt,
    Graceful,
}

/// An open interface adapter. Unless it is closed sooner, it closes with the last of its objects.
#[derive(Clone)]
pub struct Adapter {
    asynchronous: Dispatcher,
    pub(super) session: Arc<Session>,
}

#[derive(Clone)]
pub struct Zone(pub(super) Arc<SharedZone>);

pub(super) struct SharedZone {
    pub record: Record,
    pub domain: ProtectionDomainHandle,
}

impl Adapter {
    /// Opens the host's adapter of this name, or without one its first.
    pub fn open(host: &Host, name: Option<&str>) -> Result<Self> {
        let session = Session::open(host, host.adapter(name)?.guid)?;
        Ok(Self { asynchronous: Dispatcher::asynchronous(&session), session })
    }

    pub fn host(&self) -> &Host {
        self.session.context.host()
    }

    /// Where peers connect to.
    pub fn address(&self) -> Ipv4Addr {
        self.host().address()
    }

    pub fn attributes(&self) -> &AdapterAttributes {
        self.session.context.attributes()
    }

    pub fn first_port(&self) -> Result<PortAttributes> {
        Ok(self.session.context.query_port(1)?)
    }

    /// The dispatcher of its [`Alarm`](super::Alarm)s.
    pub fn asynchronous_events(&self) -> &Dispatcher {
        &self.asynchronous
    }

    pub fn zone(&self) -> Result<Zone> {
        let record = Record::new(&self.session, self.session.call(CreateZone)?, Kind::ZONE);
        let domain = self.session.context.call(CreateProtectionDomain)?;
        Ok(Zone(Arc::new(SharedZone { record: record.owning(domain), domain })))
    }

    /// Ends its connections, and the waits of other threads. A graceful close is refused until
    /// every object has been freed.
    pub fn close(&self, manner: Manner) -> Result<()> {
        self.session.close(manner == Manner::Graceful)
    }
}

impl std::fmt::Debug for Adapter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Adapter({} of {})", self.attributes().info.name, self.host().name())
    }
}

named!(Zone);

impl Zone {
    /// Refused while an endpoint, a region or a shared receive queue is in it.
    pub fn free(&self) -> Result<()> {
        self.0.record.free()
    }

    pub(super) fn session(&self) -> &Arc<Session> {
        &self.0.record.session
    }

    pub(super) fn record_member(&self, kind: Kind) -> Result<Record> {
        Ok(Record::new(
            self.session(),
            self.session().call(CreateInZone { kind, zone: self.id() })?,
            kind,
        ))
    }
}
