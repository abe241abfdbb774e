//! The four ways in which a connection begins.

use softib_cm_protocol::{Parameters, Path, Transport};
use softib_wire::cm::{LookupRequest, Message, Request};
use softib_wire::{Guid, Psn};
use zerocopy::FromZeros;

use crate::timer::RESPONSE_TIMEOUT;
use crate::{
    Alternate, Connection, Error, Instant, MAX_RETRIES, Outcome, State, Terms, private_data,
};

/// What the caller chooses for a new end.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Not zero, and not that of another connection.
    pub id: u32,
    pub adapter: Guid,
    pub first_psn: Psn,
}

/// What the active side asks for.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    pub service: u64,
    pub transport: Transport,
    pub path: Path,
    pub alternate_path: Option<Path>,
    pub parameters: Parameters,
    pub private_data: &'a [u8],
}

impl Connection {
    fn new(identity: Identity, state: State, service: u64, path: Path) -> Self {
        Self {
            local_id: identity.id,
            local_adapter: identity.adapter,
            terms: Terms { receive_psn: identity.first_psn, ..Terms::default() },
            state: state as u8,
            service,
            path,
            ..Self::new_zeroed()
        }
    }

    fn start_with_alternate(&mut self, path: Option<Path>) {
        if let Some(path) = path {
            (self.alternate, self.alternate_path) = (Alternate::Initial as u8, path);
        }
    }

    /// Sends a REQ.
    pub fn connect(
        now: Instant,
        identity: Identity,
        offer: &Offer,
    ) -> Result<(Self, Outcome), Error> {
        let Offer { service, transport, path, alternate_path, .. } = *offer;
        let parameters = offer.parameters.clamped();
        let (transport_type, extended_transport_type) = transport.codes();
        let request = Request {
            local_id: identity.id,
            service,
            local_adapter: identity.adapter,
            local_qkey: parameters.qkey,
            local_queue_pair: parameters.queue_pair,
            responder_resources: parameters.responder_resources,
            initiator_depth: parameters.initiator_depth,
            remote_response_timeout: RESPONSE_TIMEOUT,
            transport_type,
            flow_control: parameters.flow_control,
            starting_psn: identity.first_psn,
            local_response_timeout: RESPONSE_TIMEOUT,
            retry_count: parameters.retry_count,
            pkey: path.pkey,
            mtu: path.mtu,
            rnr_retry_count: parameters.rnr_retry_count,
            max_retries: MAX_RETRIES,
            shared_receive_queue: parameters.shared_receive_queue,
            extended_transport_type,
            primary: path.describe(),
            alternate: alternate_path.map(|path| path.describe()).unwrap_or_default(),
            private_data: private_data("a connection request", offer.private_data)?,
        };
        let mut connection = Self::new(identity, State::RequestSent, service, path);
        connection.transport = transport as u8;
        connection.start_with_alternate(alternate_path);
        connection.terms.local_queue_pair = parameters.queue_pair;
        connection.terms.responder_resources = parameters.responder_resources;
        connection.terms.initiator_depth = parameters.initiator_depth;
        connection.terms.retry_count = parameters.retry_count;
        connection.begin_transaction();
        let outcome = connection.send_until_answered(now, Message::Request(request));
        Ok((connection, outcome))
    }

    /// Sends a SIDR_REQ, which asks for the datagram queue pair behind a service.
    pub fn look_up(
        now: Instant,
        identity: Identity,
        offer: &Offer,
    ) -> Result<(Self, Outcome), Error> {
        let request = LookupRequest {
            request_id: identity.id,
            pkey: offer.path.pkey,
            service: offer.service,
            private_data: private_data("a datagram service request", offer.private_data)?,
        };
        let mut connection = Self::new(identity, State::LookupSent, offer.service, offer.path);
        connection.transport = Transport::Datagram as u8;
        connection.begin_transaction();
        let outcome = connection.send_until_answered(now, Message::LookupRequest(request));
        Ok((connection, outcome))
    }

    /// The passive end of a new REQ, whose transport the caller has found to be `transport`.
    pub fn requested(
        identity: Identity,
        transaction: u64,
        request: &Request,
        transport: Transport,
    ) -> Self {
        let seen_from_here = |path| Path::from_peer(path, request.pkey, request.mtu);
        let path = seen_from_here(&request.primary);
        let mut connection = Self::new(identity, State::RequestReceived, request.service, path);
        connection.transaction = transaction;
        connection.transport = transport as u8;
        connection.remote_id = request.local_id;
        connection.remote_adapter = request.local_adapter;
        connection.start_with_alternate(
            request.alternate.is_present().then(|| seen_from_here(&request.alternate)),
        );
        connection.terms = Terms {
            remote_queue_pair: request.local_queue_pair,
            send_psn: request.starting_psn,
            responder_resources: request.initiator_depth,
            initiator_depth: request.responder_resources,
            retry_count: request.retry_count,
            rnr_retry_count: request.rnr_retry_count,
            ..connection.terms
        };
        connection
    }

    /// The passive end of a new SIDR_REQ, which came by `path`.
    pub fn asked(
        identity: Identity,
        transaction: u64,
        request: &LookupRequest,
        path: Path,
    ) -> Self {
        Self {
            transaction,
            remote_id: request.request_id,
            transport: Transport::Datagram as u8,
            ..Self::new(identity, State::LookupReceived, request.service, path)
        }
    }
}
