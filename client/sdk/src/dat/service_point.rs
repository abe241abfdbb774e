//! Service points, and the answers to the connection requests that arrive at them.

use std::sync::Arc;

use softib_dapl_protocol::{
    Accept, ConnectionRequest, EndpointSource, HandOff, Kind, Listen, Reject,
};

use super::endpoint::bounded;
use super::record::{Record, named};
use super::{Adapter, Dispatcher, Endpoint, Parts, Result};

/// Listens at a connection qualifier, on all of the host's addresses.
#[derive(Clone)]
pub struct ServicePoint(Arc<Shared>);

struct Shared {
    record: Record,
    qualifier: u64,
    _reserved: Option<Endpoint>,
    _dispatcher: Dispatcher,
}

impl Adapter {
    /// A public service point, at a free qualifier unless one is given.
    pub fn listen(&self, qualifier: Option<u64>, dispatcher: &Dispatcher) -> Result<ServicePoint> {
        self.service_point(qualifier, dispatcher, EndpointSource::Consumer, None)
    }

    /// Like [`listen`](Self::listen), but each request comes with a new endpoint: see
    /// [`adopt_endpoint`](Self::adopt_endpoint).
    pub fn listen_making_endpoints(
        &self,
        qualifier: Option<u64>,
        dispatcher: &Dispatcher,
    ) -> Result<ServicePoint> {
        self.service_point(qualifier, dispatcher, EndpointSource::Provider, None)
    }

    /// A service point that takes one request, for `endpoint`.
    pub fn reserve(
        &self,
        qualifier: u64,
        endpoint: &Endpoint,
        dispatcher: &Dispatcher,
    ) -> Result<ServicePoint> {
        let source = EndpointSource::Reserved(endpoint.0.record.id_for(&self.session));
        self.service_point(Some(qualifier), dispatcher, source, Some(endpoint.clone()))
    }

    fn service_point(
        &self,
        qualifier: Option<u64>,
        dispatcher: &Dispatcher,
        endpoints: EndpointSource,
        reserved: Option<Endpoint>,
    ) -> Result<ServicePoint> {
        let request =
            Listen { qualifier, dispatcher: dispatcher.0.record.id_for(&self.session), endpoints };
        let (id, qualifier) = self.session.call(request)?;
        let kind = if reserved.is_some() { Kind::RESERVED_POINT } else { Kind::PUBLIC_POINT };
        let record = Record::new(&self.session, id, kind);
        Ok(ServicePoint(Arc::new(Shared {
            record,
            qualifier,
            _reserved: reserved,
            _dispatcher: dispatcher.clone(),
        })))
    }

    /// Takes hold, once, of the endpoint that a service point has made for a request. It has no
    /// parts until it is [modified](Endpoint::modify), and goes with the request unless that is
    /// accepted.
    pub fn adopt_endpoint(&self, request: &ConnectionRequest) -> Option<Endpoint> {
        Some(Endpoint::new(&self.session, request.endpoint?, Parts::default()))
    }

    /// Accepts with up to 196 bytes for the peer. How that ends is an event of the endpoint's.
    pub fn accept(
        &self,
        request: &ConnectionRequest,
        endpoint: &Endpoint,
        private_data: &[u8],
    ) -> Result<()> {
        self.session.call(Accept {
            request: request.id,
            endpoint: endpoint.0.record.id_for(&self.session),
            ticket: endpoint.ticket()?,
            private_data: bounded(private_data),
        })
    }

    /// Rejects with up to 144 bytes for the peer.
    pub fn reject(&self, request: &ConnectionRequest, private_data: &[u8]) -> Result<()> {
        self.session.call(Reject { request: request.id, private_data: bounded(private_data) })
    }

    /// Has the request arrive anew at this adapter's service point for `qualifier`.
    pub fn hand_off(&self, request: &ConnectionRequest, qualifier: u64) -> Result<()> {
        self.session.call(HandOff { request: request.id, qualifier })
    }
}

named!(ServicePoint);

impl ServicePoint {
    pub fn qualifier(&self) -> u64 {
        self.0.qualifier
    }

    /// Stops listening. The requests that have arrived can still be answered.
    pub fn free(&self) -> Result<()> {
        self.0.record.free()
    }
}
