//! Connection requests, from their arrival until they are accepted, rejected or handed off.

use std::net::{IpAddr, Ipv4Addr};

use softib_cm_protocol::{self as cm, IdHandle, RejectReason};
use softib_dapl_protocol::{
    ACCEPT_DATA_BYTES, Accept, Address, ConnectionChange, ConnectionRequest, CreateEndpoint,
    EndpointParts, EndpointState, HandOff, Kind, News, ObjectId, REJECT_DATA_BYTES, Refusal,
    Reject,
};
use softib_ipc::channel::ClientId;
use softib_runtime::Explanation;
use zerocopy::FromZeros;

use super::adapters::NOTICE_BYTES;
use super::connecting::parameters;
use super::endpoints::Endpoint;
use super::listening::ServicePoint;
use super::objects::Detailed;
use super::{Manager, check_private_data, exhausted};
use crate::Result;
use crate::tables::{self, Object, ObjectKey, Origin, id_of};

type Request = Detailed<tables::Request>;

/// Comes before a program's private data in a rejection: the versions of DAT and of the provider.
pub const REJECT_HEADER: [u8; 4] = [2, 0, 2, 0];
/// The most requests that wait for their answer at one service point.
const BACKLOG: u32 = 1 << 14;

impl Manager<'_> {
    pub(super) fn request(&self, key: ObjectKey) -> Option<Request> {
        self.detailed(&self.tables.requests, key, &[Kind::REQUEST])
    }

    fn held_request(&self, client: ClientId, id: ObjectId) -> Result<Request> {
        self.request(self.held(client, id, Kind::REQUEST)?)
            .ok_or(Refusal::BadHandle(Kind::REQUEST.into()))
    }

    pub(super) fn request_arrived(&mut self, point: ObjectKey, event: &cm::Event) {
        let Some(point) = self.service_point(point) else {
            return self.neighbours.destroy(event.id);
        };
        let (remote, port) = (event.details.remote, event.details.remote.port().into());
        let host = match remote.socket().map(|socket| socket.ip()) {
            Some(IpAddr::V4(host)) => host,
            _ => Ipv4Addr::UNSPECIFIED,
        };
        let mut row = tables::Request {
            identifier: event.id,
            remote: Address::new(host, port),
            origin: Origin { gid: event.details.path.remote_gid, port },
            reads_in: event.parameters.responder_resources.into(),
            reads_out: event.parameters.initiator_depth.into(),
            ..tables::Request::new_zeroed()
        };
        row.private_data.iter_mut().zip(&event.private_data).for_each(|(to, from)| *to = *from);
        if let Err(refusal) = self.step.attempt(|| self.offer(point, row)) {
            let text = format!("a connection request from {host} is rejected: {refusal}");
            let explanation =
                Explanation::new(refusal.rule(), text).fix("answer the earlier requests");
            self.explain(point.object.owner, explanation);
            self.neighbours.destroy(event.id);
        }
    }

    /// Makes a request arrive at a service point.
    fn offer(&self, mut point: ServicePoint, mut row: tables::Request) -> Result<()> {
        let client = point.object.owner;
        // Half of the queue is kept for the events of endpoints.
        let has_room = self.notices.get(&client).is_some_and(|it| it.room() > NOTICE_BYTES / 2);
        if point.row.unanswered >= BACKLOG || !has_room {
            return Err(exhausted(Kind::REQUEST, format!("{} wait", point.row.unanswered)));
        }
        (row.service_point, row.qualifier, row.endpoint) =
            (point.key, point.row.qualifier, point.row.reserved);
        self.set_state(row.endpoint, EndpointState::PASSIVE_PENDING);
        if point.row.makes_endpoints != 0 {
            let bare = CreateEndpoint { parts: EndpointParts::default(), attributes: None };
            row.endpoint = ObjectKey::from_bits(self.create_endpoint(client, bare)?.0.0);
            self.set_state(row.endpoint, EndpointState::TENTATIVE_PENDING);
        }
        let request =
            self.insert_detailed(&self.tables.requests, Object::new(client, Kind::REQUEST), row)?;
        if point.object.kind == Kind::RESERVED_POINT {
            self.neighbours.destroy(point.row.identifier);
            (point.row.identifier, point.row.reserved) = (IdHandle::default(), ObjectKey::NONE);
        }
        point.row.unanswered += 1;
        self.save(&self.tables.service_points, &point);
        let arrival = ConnectionRequest {
            id: id_of(request.key),
            service_point: id_of(point.key),
            qualifier: row.qualifier,
            remote: row.remote,
            endpoint: row.endpoint.some().map(id_of),
            private_data: row.private_data.into(),
        };
        self.notify(client, point.object.arrivals(), News::Request(arrival));
        Ok(())
    }

    pub(super) fn accept(&mut self, client: ClientId, call: Accept) -> Result<()> {
        let request = self.held_request(client, call.request)?;
        let mut endpoint = self.held_endpoint(client, call.endpoint)?;
        match request.row.endpoint.some() {
            None => endpoint.expect("accept with it", &[EndpointState::UNCONNECTED])?,
            Some(own) if own == endpoint.key => {}
            Some(_) => return Err(Refusal::argument(2, "the request has an endpoint of its own")),
        }
        check_private_data(&call.private_data, ACCEPT_DATA_BYTES, 3)?;
        endpoint.check_complete()?;
        self.borrow(&mut endpoint, call.ticket)?;

        let (row, asked) = (&mut endpoint.row, request.row);
        (row.state, row.connection.identifier) =
            (EndpointState::COMPLETION_PENDING, asked.identifier);
        (row.local.qualifier, row.remote) = (asked.qualifier, asked.remote);
        let reads_in = row.attributes.reads_in.min(asked.reads_in);
        let acceptance = cm::Accept {
            id: asked.identifier,
            user_data: endpoint.key.to_bits(),
            parameters: parameters(reads_in, row.attributes.reads_out.min(asked.reads_out)),
            private_data: call.private_data,
        };
        self.remove_request(&request);
        if self.lend(&endpoint).and_then(|()| self.neighbours.cm(acceptance)).is_err() {
            self.finish(endpoint, ConnectionChange::ACCEPT_FAILED, &[]);
        } else {
            self.introduce(&mut endpoint, asked.origin);
            self.save_endpoint(&endpoint);
        }
        Ok(())
    }

    /// Makes the two ends partners, if the request is from one of this server's endpoints.
    fn introduce(&self, endpoint: &mut Endpoint, origin: Origin) {
        if let Some(mut caller) = self.callers.get(&origin).and_then(|&key| self.endpoint(key)) {
            (caller.row.connection.partner, endpoint.row.connection.partner) =
                (endpoint.key, caller.key);
            self.save_endpoint(&caller);
        }
    }

    pub(super) fn reject(&self, client: ClientId, call: Reject) -> Result<()> {
        let request = self.held_request(client, call.request)?;
        check_private_data(&call.private_data, REJECT_DATA_BYTES, 2)?;
        let (id, private_data) =
            (request.row.identifier, [&REJECT_HEADER[..], &call.private_data].concat());
        // This fails only if the requester has given up already.
        let _ = self.neighbours.cm(cm::Reject { id, reason: RejectReason::CONSUMER, private_data });
        self.release_request(&request);
        Ok(())
    }

    pub(super) fn hand_off(&self, client: ClientId, call: HandOff) -> Result<()> {
        let request = self.held_request(client, call.request)?;
        self.withdraw(&request);
        let missing = || {
            Refusal::argument(2, format!("no service point of this adapter has {}", call.qualifier))
        };
        self.offer(self.listener(client, call.qualifier).ok_or_else(missing)?, request.row)
    }

    pub(super) fn release_request(&self, request: &Request) {
        self.neighbours.destroy(request.row.identifier);
        self.withdraw(request);
    }

    /// Frees the request and the endpoint that was made for it, or lets a reserved one go.
    fn withdraw(&self, request: &Request) {
        match self.endpoint(request.row.endpoint) {
            Some(made) if made.row.state == EndpointState::TENTATIVE_PENDING => {
                self.remove_detailed(&self.tables.endpoints, &made);
            }
            _ => self.set_state(request.row.endpoint, EndpointState::UNCONNECTED),
        }
        self.remove_request(request);
    }

    fn remove_request(&self, request: &Request) {
        if let Some(mut point) = self.service_point(request.row.service_point) {
            point.row.unanswered -= 1;
            self.save(&self.tables.service_points, &point);
        }
        self.remove_detailed(&self.tables.requests, request);
    }
}
