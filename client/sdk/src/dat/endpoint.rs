//! Endpoints: making, changing and connecting them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use softib_dapl_protocol::{
    Address, Connect, CreateEndpoint, Destination, Disconnect, EndpointAttributes, EndpointParts,
    EndpointStatus, Kind, ModifyEndpoint, NO_WATERMARK, ObjectId, Quality, QueryEndpoint, Refusal,
    Reset, ResetEndpoint,
};
use softib_hca_protocol::Ticket;

use super::queues::Queues;
use super::record::{Record, named};
use super::session::Session;
use super::{Adapter, Dispatcher, Manner, Result, SharedQueue, Zone};
use crate::raw::lock;

/// The objects that an endpoint uses. To connect, it needs a zone and `connections`.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    pub zone: Option<Zone>,
    pub receives: Option<Dispatcher>,
    pub requests: Option<Dispatcher>,
    pub connections: Option<Dispatcher>,
    pub shared_queue: Option<SharedQueue>,
}

/// How many transfers are posted and not yet complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Posted {
    pub requests: u32,
    /// Not those of a shared queue.
    pub receives: u32,
}

/// One end of a reliable connection.
#[derive(Clone)]
pub struct Endpoint(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub record: Record,
    /// The server has said that it takes requests. Only this process's own calls can end that.
    pub takes_requests: AtomicBool,
    /// The lower of its high watermarks.
    pub watermark: AtomicU32,
    queues: RwLock<Option<Queues>>,
    parts: Mutex<Parts>,
}

impl Parts {
    /// An endpoint whose events of every kind go to one dispatcher.
    pub fn new(zone: &Zone, dispatcher: &Dispatcher) -> Self {
        let [receives, requests, connections] = [(); 3].map(|()| Some(dispatcher.clone()));
        Self { zone: Some(zone.clone()), receives, requests, connections, shared_queue: None }
    }

    fn ids_for(&self, session: &Arc<Session>) -> EndpointParts {
        let id = |dispatcher: &Option<Dispatcher>| {
            dispatcher.as_ref().map(|it| it.0.record.id_for(session))
        };
        EndpointParts {
            zone: self.zone.as_ref().map(|it| it.0.record.id_for(session)),
            connections: id(&self.connections),
            receives: id(&self.receives),
            requests: id(&self.requests),
            shared_queue: self.shared_queue.as_ref().map(|it| it.0.record.id_for(session)),
        }
    }
}

impl Adapter {
    /// Without attributes it gets [`EndpointAttributes::STANDARD`], as far as its parts allow.
    pub fn endpoint(
        &self,
        parts: Parts,
        attributes: Option<EndpointAttributes>,
    ) -> Result<Endpoint> {
        let session = &self.session;
        let (id, attributes) =
            session.call(CreateEndpoint { parts: parts.ids_for(session), attributes })?;
        let endpoint = Endpoint::new(session, id, parts);
        let queues = Queues::new(session, id, &lock(&endpoint.0.parts), &attributes)?;
        *endpoint.queues_mut() = queues;
        Ok(endpoint)
    }
}

named!(Endpoint);

impl Endpoint {
    pub(super) fn new(session: &Arc<Session>, id: ObjectId, parts: Parts) -> Self {
        let (record, parts) = (Record::new(session, id, Kind::ENDPOINT), Mutex::new(parts));
        Self(Arc::new(Shared {
            record,
            takes_requests: false.into(),
            watermark: NO_WATERMARK.into(),
            queues: RwLock::default(),
            parts,
        }))
    }

    pub fn parts(&self) -> Parts {
        lock(&self.0.parts).clone()
    }

    pub fn query(&self) -> Result<EndpointStatus> {
        self.session().call(QueryEndpoint { endpoint: self.id() })
    }

    pub fn posted(&self) -> Result<Posted> {
        self.queues().as_ref().map_or(Ok(Posted::default()), Queues::posted)
    }

    /// Replaces its parts and attributes, before it connects. A change of zone, of a transfer
    /// dispatcher or of a queue's size is refused while receives are posted.
    pub fn modify(&self, parts: Parts, attributes: EndpointAttributes) -> Result<()> {
        let (session, mut queues, mut known) =
            (self.session(), self.queues_mut(), lock(&self.0.parts));
        let request = |parts: &Parts, attributes| {
            session.call(ModifyEndpoint {
                endpoint: self.id(),
                parts: parts.ids_for(session),
                attributes,
            })
        };
        let before = self.query()?.attributes;
        let attributes = request(&parts, attributes)?;
        if !queues.as_ref().is_some_and(|queues| queues.suit(session, &parts, &attributes)) {
            let remade =
                match queues.as_ref().map_or(Ok(Posted::default()), Queues::posted)?.receives {
                    0 => Queues::new(session, self.id(), &parts, &attributes),
                    receives => Err(session.refuse(Refusal::ReceivesPosted(receives))),
                };
            *queues = remade.inspect_err(|_| drop(request(&known, before)))?;
        }
        queues.iter().for_each(|queues| self.watch_shared_receives(queues, &parts));
        *known = parts;
        Ok(())
    }

    /// Asks for a connection, with up to 56 bytes for the peer. How that ends is a
    /// [`ConnectionEvent`](super::ConnectionEvent).
    pub fn connect(
        &self,
        to: Address,
        timeout: Option<Duration>,
        private_data: &[u8],
        quality: Quality,
    ) -> Result<()> {
        self.connect_to(Destination::At(to), timeout, private_data, quality)
    }

    /// Like [`connect`](Self::connect), to where `model` is connected.
    pub fn connect_like(
        &self,
        model: &Self,
        timeout: Option<Duration>,
        private_data: &[u8],
        quality: Quality,
    ) -> Result<()> {
        let destination = Destination::Like(model.0.record.id_for(self.session()));
        self.connect_to(destination, timeout, private_data, quality)
    }

    fn connect_to(
        &self,
        destination: Destination,
        timeout: Option<Duration>,
        private_data: &[u8],
        quality: Quality,
    ) -> Result<()> {
        self.session().call(Connect {
            endpoint: self.id(),
            ticket: self.ticket()?,
            destination,
            timeout_microseconds: timeout
                .map(|it| it.as_nanos().div_ceil(1000).try_into().unwrap_or(u64::MAX)),
            quality,
            private_data: bounded(private_data),
        })
    }

    /// Ends the connection, or the attempt at one. A graceful disconnect lets the posted requests
    /// complete; an abrupt one flushes them. Receives are flushed either way.
    pub fn disconnect(&self, manner: Manner) -> Result<()> {
        let _no_posts = self.queues_mut();
        self.0.takes_requests.store(false, Relaxed);
        self.session()
            .call(Disconnect { endpoint: self.id(), graceful: manner == Manner::Graceful })
    }

    /// Makes a disconnected endpoint ready for another connection.
    pub fn reset(&self) -> Result<()> {
        let queues = self.queues_mut();
        if self.session().call(ResetEndpoint { endpoint: self.id() })? == Reset::Needless {
            return Ok(());
        }
        self.0.takes_requests.store(false, Relaxed);
        queues.as_ref().map_or(Ok(()), Queues::reset)
    }

    /// Disconnects it, and discards its transfers. Refused while a service point or a connection
    /// request has a claim on it.
    pub fn free(&self) -> Result<()> {
        self.0.record.free()?;
        let (queues, parts) = (self.queues_mut().take(), std::mem::take(&mut *lock(&self.0.parts)));
        // The receives of a shared queue are not the endpoint's to discard.
        queues.iter().filter(|_| parts.shared_queue.is_some()).for_each(Queues::keep_completions);
        drop(queues);
        Ok(())
    }

    /// Lets go of an adopted endpoint that has gone with its request.
    #[doc(hidden)]
    pub fn abandon(&self) {
        self.0.record.forget();
        *self.queues_mut() = None;
    }

    /// Without a queue pair there is none, and the server names what is missing.
    pub(super) fn ticket(&self) -> Result<Ticket> {
        Ok(self.queues().as_ref().map_or(Ok(Ticket::default()), |queues| queues.pair.lend())?)
    }

    #[inline]
    pub(super) fn session(&self) -> &Arc<Session> {
        &self.0.record.session
    }

    #[inline]
    pub(super) fn queues(&self) -> RwLockReadGuard<'_, Option<Queues>> {
        self.0.queues.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn queues_mut(&self) -> RwLockWriteGuard<'_, Option<Queues>> {
        self.0.queues.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Private data of any length fits a request, and is still too long if it was.
pub(super) fn bounded(private_data: &[u8]) -> Vec<u8> {
    private_data[..private_data.len().min(4096)].into()
}
