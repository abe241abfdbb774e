//! Service points, public and reserved.

use softib_cm_protocol::{self as cm, Family, IdHandle};
use softib_dapl_protocol::{EndpointSource, EndpointState, Kind, Listen, ObjectId, Refusal, Role};
use softib_ipc::channel::ClientId;
use zerocopy::FromZeros;

use super::connecting::port_of;
use super::objects::Detailed;
use super::{Manager, exhausted};
use crate::Result;
use crate::tables::{self, Object, ObjectKey, id_of};

pub type ServicePoint = Detailed<tables::ServicePoint>;

impl Manager<'_> {
    pub(super) fn service_point(&self, key: ObjectKey) -> Option<ServicePoint> {
        self.detailed(&self.tables.service_points, key, &[Kind::PUBLIC_POINT, Kind::RESERVED_POINT])
    }

    pub(super) fn listen(&self, client: ClientId, call: Listen) -> Result<(ObjectId, u64)> {
        let (mut row, mut kind) = (tables::ServicePoint::new_zeroed(), Kind::PUBLIC_POINT);
        row.makes_endpoints = (call.endpoints == EndpointSource::Provider).into();
        if let EndpointSource::Reserved(endpoint) = call.endpoints {
            let endpoint = self.held_endpoint(client, endpoint)?;
            endpoint.expect("reserve it", &[EndpointState::UNCONNECTED])?;
            self.set_state(endpoint.key, EndpointState::RESERVED);
            (row.reserved, kind) = (endpoint.key, Kind::RESERVED_POINT);
        }
        let dispatcher = self.held(client, call.dispatcher, Role::Arrivals)?;
        if call.qualifier == Some(0) {
            return Err(Refusal::argument(2, "the connection qualifier is 0; it must be positive"));
        }
        let object = Object::new(client, kind).using(dispatcher);
        let mut point = self.insert_detailed(&self.tables.service_points, object, row)?;
        let id = self.create_identifier(client, point.key, kind)?;
        let port =
            self.bind_and_listen(id, call.qualifier.map_or(0, port_of)).map_err(|refusal| {
                self.neighbours.destroy(id);
                match (refusal, call.qualifier) {
                    (refusal @ cm::Refusal::AddressInUse { .. }, Some(qualifier)) => {
                        Refusal::QualifierInUse { qualifier, reason: refusal.to_string() }
                    }
                    (cm::Refusal::NoFreePort, _) => Refusal::NoFreeQualifier,
                    (refusal, _) => exhausted(kind, refusal),
                }
            })?;
        (point.row.identifier, point.row.qualifier) = (id, call.qualifier.unwrap_or(port.into()));
        self.save(&self.tables.service_points, &point);
        Ok((id_of(point.key), point.row.qualifier))
    }

    fn bind_and_listen(&self, id: IdHandle, port: u16) -> Result<u16, cm::Refusal> {
        let mut address = cm::Address::wildcard(Family::IPV4);
        address.set_port(port);
        self.neighbours.cm(cm::Bind { id, address })?;
        Ok(self.neighbours.cm(cm::Listen { id, backlog: 0 })?.local.port())
    }

    pub(super) fn listener(&self, client: ClientId, qualifier: u64) -> Option<ServicePoint> {
        let objects = self.tables.objects_of(client);
        let mut points = objects.keys().filter_map(|key| self.service_point(key));
        points.find(|it| it.row.qualifier == qualifier && it.row.identifier != IdHandle::default())
    }

    /// The requests that have arrived can still be answered.
    pub(super) fn release_service_point(&self, point: &ServicePoint) {
        self.neighbours.destroy(point.row.identifier);
        self.set_state(point.row.reserved, EndpointState::UNCONNECTED);
        self.remove_detailed(&self.tables.service_points, point);
    }
}
