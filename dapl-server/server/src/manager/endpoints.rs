//! Making, changing, describing and resetting endpoints.

use softib_dapl_protocol::{
    Address, CreateEndpoint, EndpointAttributes, EndpointParts, EndpointState, EndpointStatus,
    Kind, ModifyEndpoint, ObjectId, QueryEndpoint, Refusal, Reset, ResetEndpoint, Role, Watermarks,
};
use softib_ipc::channel::ClientId;
use softib_ipc::field;
use softib_runtime::host_address;
use zerocopy::FromZeros;

use super::Manager;
use super::objects::Detailed;
use super::watermarks::soft_watermark;
use crate::Result;
use crate::tables::{self, Object, ObjectKey, id_of};

pub type Endpoint = Detailed<tables::Endpoint>;

/// The states in which a service point or a request has a claim on an endpoint.
const CLAIMED: [EndpointState; 3] =
    [EndpointState::RESERVED, EndpointState::PASSIVE_PENDING, EndpointState::TENTATIVE_PENDING];

impl Endpoint {
    pub fn expect(&self, action: &str, allowed: &[EndpointState]) -> Result<()> {
        let state = self.row.state;
        if allowed.contains(&state) { Ok(()) } else { Err(Refusal::wrong_state(action, state)) }
    }

    pub fn check_unclaimed(&self) -> Result<()> {
        let state = self.row.state;
        if CLAIMED.contains(&state) { Err(Refusal::wrong_state("free it", state)) } else { Ok(()) }
    }

    /// Whether it has all that a connection needs.
    pub fn check_complete(&self) -> Result<()> {
        let object = &self.object;
        if object.zone().is_none() {
            Err(Refusal::Incomplete(Kind::ZONE.into()))
        } else if object.connections().is_none() {
            Err(Refusal::Incomplete(Role::Connections))
        } else if object.receives().is_none() && !object.shared_queue().is_none() {
            Err(Refusal::Incomplete(Role::Receives))
        } else {
            Ok(())
        }
    }
}

impl Manager<'_> {
    pub(super) fn endpoint(&self, key: ObjectKey) -> Option<Endpoint> {
        self.detailed(&self.tables.endpoints, key, &[Kind::ENDPOINT])
    }

    pub(super) fn held_endpoint(&self, client: ClientId, id: ObjectId) -> Result<Endpoint> {
        let key = self.held(client, id, Kind::ENDPOINT)?;
        self.endpoint(key).ok_or(Refusal::BadHandle(Kind::ENDPOINT.into()))
    }

    pub(super) fn save_endpoint(&self, endpoint: &Endpoint) {
        self.save(&self.tables.endpoints, endpoint);
    }

    pub(super) fn set_state(&self, key: ObjectKey, state: EndpointState) {
        if let Some(mut endpoint) = self.endpoint(key) {
            endpoint.row.state = state;
            self.save_endpoint(&endpoint);
        }
    }

    pub(super) fn create_endpoint(
        &self,
        client: ClientId,
        CreateEndpoint { parts, attributes }: CreateEndpoint,
    ) -> Result<(ObjectId, EndpointAttributes)> {
        let (uses, adapter) = (self.held_parts(client, &parts, 2)?, self.tables.adapter(client));
        let attributes = match (attributes, parts.shared_queue) {
            (None, None) => adapter.limits.defaults(&parts),
            (None, Some(_)) => {
                return Err(Refusal::argument(
                    7,
                    "with a shared receive queue, attributes are required",
                ));
            }
            (Some(asked), shared) => {
                adapter.limits.check(&asked, &parts, if shared.is_some() { 7 } else { 6 })?;
                asked
            }
        };
        let local = Address::new(host_address(adapter.process.host), 0);
        let watermarks =
            Watermarks { soft: soft_watermark(&parts, &attributes), ..Watermarks::NONE };
        let row = tables::Endpoint { attributes, watermarks, local, ..FromZeros::new_zeroed() };
        let object = Object { uses, ..Object::new(client, Kind::ENDPOINT) };
        Ok((id_of(self.insert_detailed(&self.tables.endpoints, object, row)?.key), attributes))
    }

    pub(super) fn modify_endpoint(
        &self,
        client: ClientId,
        call: ModifyEndpoint,
    ) -> Result<EndpointAttributes> {
        use EndpointState as State;
        let ModifyEndpoint { parts, mut attributes, .. } = call;
        let mut endpoint = self.held_endpoint(client, call.endpoint)?;
        let (old, limits) = (endpoint.object, self.tables.adapter(client).limits);
        let new = Object { uses: self.held_parts(client, &parts, 3)?, ..old };
        endpoint.expect("modify it", &[&CLAIMED[..], &[State::UNCONNECTED]].concat())?;
        if new.zone() != old.zone() {
            endpoint.expect("change its zone", &[State::UNCONNECTED, State::TENTATIVE_PENDING])?;
        }
        if new.shared_queue() != old.shared_queue() {
            return Err(Refusal::argument(2, "an endpoint's shared receive queue cannot change"));
        }
        // A queue that gains or loses its dispatcher gets the default size, unless it is given one.
        let (before, defaults) = (endpoint.row.attributes, limits.defaults(&parts));
        if new.receives().is_none() != old.receives().is_none()
            && attributes.receives == before.receives
        {
            attributes.receives = defaults.receives;
        }
        if new.requests().is_none() != old.requests().is_none()
            && attributes.requests == before.requests
        {
            attributes.requests = defaults.requests;
        }
        limits.check(&attributes, &parts, 3)?;
        self.set_uses(endpoint.key, new.uses);
        if attributes.soft_high_watermark != before.soft_high_watermark {
            endpoint.row.watermarks.soft = soft_watermark(&parts, &attributes);
        }
        endpoint.row.attributes = attributes;
        self.save_endpoint(&endpoint);
        Ok(attributes)
    }

    pub(super) fn query_endpoint(
        &self,
        client: ClientId,
        call: QueryEndpoint,
    ) -> Result<EndpointStatus> {
        let tables::Endpoint { state, attributes, local, remote, .. } =
            self.held_endpoint(client, call.endpoint)?.row;
        Ok(EndpointStatus { state, attributes, local, remote })
    }

    pub(super) fn reset_endpoint(&self, client: ClientId, call: ResetEndpoint) -> Result<Reset> {
        let endpoint = self.held_endpoint(client, call.endpoint)?;
        if endpoint.row.state == EndpointState::UNCONNECTED {
            return Ok(Reset::Needless);
        }
        endpoint.expect("reset it", &[EndpointState::DISCONNECTED])?;
        self.set_state(endpoint.key, EndpointState::UNCONNECTED);
        Ok(Reset::Done)
    }

    /// `zone_argument` is the C function's argument that has the zone.
    fn held_parts(
        &self,
        client: ClientId,
        parts: &EndpointParts,
        zone_argument: u8,
    ) -> Result<[ObjectKey; 5]> {
        let mut keys = [ObjectKey::NONE; 5];
        for (key, (id, role)) in keys.iter_mut().zip(parts.with_roles()) {
            *key = self.held_if_given(client, id, role)?;
        }
        let [zone, .., shared_queue] = keys;
        match self.tables.objects.get_field(shared_queue, field!(Object, uses)) {
            Some([its_zone, ..]) if its_zone != zone => Err(Refusal::argument(
                zone_argument,
                "the shared receive queue belongs to another protection zone",
            )),
            _ => Ok(keys),
        }
    }
}
