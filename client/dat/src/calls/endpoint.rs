//! `dat_ep_*`, but for the posts.

use std::sync::{Arc, OnceLock};

use softib_sdk::dat::{
    ACCEPT_DATA_BYTES, Address, Endpoint, EndpointAttributes, EndpointState, Kind, Parts, Quality,
    Refusal, Result, Role, Watermarks,
};

use super::{Exposed, ExposedAddress, check_query, manner, timeout};
use crate::handles::{Handle, Open};
use crate::pointers::{In, Out};
use crate::{Code, code, refuse};

/// Bits of `DAT_EP_PARAM_MASK`. From the first attribute on, they follow the order of the fields.
const ALL_FIELDS: u64 = 0x7fff_ffff;
const ZONE: u64 = 0x80;
const RECEIVES: u64 = 0x100;
const REQUESTS: u64 = 0x200;
const CONNECTIONS: u64 = 0x400;
const FIRST_ATTRIBUTE: u64 = 0x1000;
const CHANGEABLE: u64 = ZONE | RECEIVES | REQUESTS | CONNECTIONS | 0x7fff_f000;

/// `DAT_CONNECT_MULTIPATH_REQUIRED_FLAG`.
const MULTIPATH_REQUIRED: u32 = 0x2;

pub struct EndpointEntry {
    pub endpoint: Endpoint,
    remote_address: ExposedAddress,
    private_data: OnceLock<Box<Exposed<ACCEPT_DATA_BYTES>>>,
}

/// `DAT_EP_ATTR`. No named attribute has a meaning here.
#[repr(C)]
pub struct Attributes {
    numbers: EndpointAttributes,
    transport_count: u32,
    transport: usize,
    provider_count: u32,
    provider: usize,
}

/// `DAT_EP_PARAM`.
#[repr(C)]
pub struct Parameters {
    adapter: Handle,
    state: EndpointState,
    domain_type_and_protocol: [i32; 3],
    local_address: *const u8,
    local_qualifier: u64,
    remote_address: *const u8,
    remote_qualifier: u64,
    zone: Handle,
    receives: Handle,
    requests: Handle,
    connections: Handle,
    shared_queue: Handle,
    attributes: Attributes,
}

impl EndpointEntry {
    pub fn admit(open: &Arc<Open>, endpoint: Endpoint) -> Handle {
        let (remote_address, private_data) = Default::default();
        open.insert(endpoint.id(), Arc::new(Self { endpoint, remote_address, private_data }))
    }

    /// The copy lasts until the endpoint's next connection, or its end.
    pub fn keep_private_data(&self, bytes: &[u8]) -> *const u8 {
        self.private_data.get_or_init(Box::default).set(bytes)
    }
}

fn on(handle: Handle, call: impl FnOnce(&Arc<Open>, &EndpointEntry) -> Result<()>) -> Code {
    code(|| {
        handle
            .get::<Arc<EndpointEntry>>(Kind::ENDPOINT)
            .and_then(|(open, entry)| call(&open, &entry))
    })
}

pub extern "C" fn create(
    adapter: Handle,
    zone: Handle,
    receives: Handle,
    requests: Handle,
    connections: Handle,
    attributes: In<Attributes>,
    created: Out<Handle>,
) -> Code {
    create_with_shared_queue(
        adapter,
        zone,
        receives,
        requests,
        connections,
        Handle::NULL,
        attributes,
        created,
    )
}

pub extern "C" fn create_with_shared_queue(
    adapter: Handle,
    zone: Handle,
    receives: Handle,
    requests: Handle,
    connections: Handle,
    shared_queue: Handle,
    attributes: In<Attributes>,
    created: Out<Handle>,
) -> Code {
    code(|| {
        let open = adapter.adapter()?;
        let parts = Parts {
            zone: open.own_if_given(zone, Kind::ZONE)?,
            connections: open.own_if_given(connections, Role::Connections)?,
            receives: open.own_if_given(receives, Role::Receives)?,
            requests: open.own_if_given(requests, Role::Requests)?,
            shared_queue: open.own_if_given(shared_queue, Kind::SHARED_QUEUE)?,
        };
        let shift = u8::from(parts.shared_queue.is_some());
        let (created, attributes) = (created.required(7 + shift)?, attributes.optional(6 + shift)?);
        let endpoint = open.adapter.endpoint(parts, attributes.map(|it| it.numbers))?;
        created.set(EndpointEntry::admit(&open, endpoint));
        Ok(())
    })
}

pub extern "C" fn query(endpoint: Handle, mask: u64, parameters: Out<Parameters>) -> Code {
    on(endpoint, |open, entry| {
        let parameters = check_query(mask, ALL_FIELDS, parameters)?;
        let (status, parts) = (entry.endpoint.query()?, entry.endpoint.parts());
        parameters.set(Parameters {
            adapter: open.handle(),
            state: status.state,
            domain_type_and_protocol: [libc::AF_INET, libc::SOCK_STREAM, libc::IPPROTO_TCP],
            local_address: open.description.address.as_ptr(),
            local_qualifier: status.local.qualifier,
            remote_address: entry.remote_address.set_host(status.remote.host()),
            remote_qualifier: status.remote.qualifier,
            zone: open.handle_of(parts.zone.map(|it| it.id())),
            receives: open.handle_of(parts.receives.map(|it| it.id())),
            requests: open.handle_of(parts.requests.map(|it| it.id())),
            connections: open.handle_of(parts.connections.map(|it| it.id())),
            shared_queue: open.handle_of(parts.shared_queue.map(|it| it.id())),
            attributes: Attributes {
                numbers: status.attributes,
                transport_count: 0,
                transport: 0,
                provider_count: 0,
                provider: 0,
            },
        });
        Ok(())
    })
}

pub extern "C" fn modify(endpoint: Handle, mask: u64, parameters: In<Parameters>) -> Code {
    on(endpoint, |open, EndpointEntry { endpoint, .. }| {
        if mask & !CHANGEABLE != 0 {
            return Err(refuse(Refusal::argument(
                2,
                format!("the fields {:#x} cannot be modified", mask & !CHANGEABLE),
            )));
        }
        let (asked, mut parts) = (parameters.get(3)?, endpoint.parts());
        if mask & ZONE != 0 {
            parts.zone = open.own_if_given(asked.zone, Kind::ZONE)?;
        }
        for (bit, handle, role, part) in [
            (CONNECTIONS, &asked.connections, Role::Connections, &mut parts.connections),
            (RECEIVES, &asked.receives, Role::Receives, &mut parts.receives),
            (REQUESTS, &asked.requests, Role::Requests, &mut parts.requests),
        ] {
            if mask & bit != 0 {
                *part = open.own_if_given(*handle, role)?;
            }
        }
        endpoint
            .modify(parts, merged(endpoint.query()?.attributes, &asked.attributes.numbers, mask))
    })
}

fn merged(old: EndpointAttributes, asked: &EndpointAttributes, mask: u64) -> EndpointAttributes {
    type Words = [u32; size_of::<EndpointAttributes>() / 4];
    let (old, asked): (Words, &Words) =
        (zerocopy::transmute!(old), zerocopy::transmute_ref!(asked));
    let pick = |index| if mask & FIRST_ATTRIBUTE << index != 0 { asked[index] } else { old[index] };
    let words: Words = std::array::from_fn(pick);
    zerocopy::transmute!(words)
}

pub extern "C" fn connect(
    endpoint: Handle,
    address: In<libc::sa_family_t>,
    qualifier: u64,
    microseconds: u32,
    private_length: i32,
    private_data: In<u8>,
    quality: Quality,
    flags: u32,
) -> Code {
    on(endpoint, |_, entry| {
        let (to, private_data) =
            (Address::new(address.host(2)?, qualifier), private_data.slice(private_length, 6)?);
        Refusal::check_range(8, "connect_flags", flags, 0..=3).map_err(refuse)?;
        if flags & MULTIPATH_REQUIRED != 0 {
            return Err(refuse(Refusal::Unsupported("a connection over several paths".into())));
        }
        entry.endpoint.connect(to, timeout(microseconds), private_data, quality)
    })
}

pub extern "C" fn connect_like(
    endpoint: Handle,
    model: Handle,
    microseconds: u32,
    private_length: i32,
    private_data: In<u8>,
    quality: Quality,
) -> Code {
    on(endpoint, |open, entry| {
        let model = open.own::<Arc<EndpointEntry>>(model, Kind::ENDPOINT)?;
        entry.endpoint.connect_like(
            &model.endpoint,
            timeout(microseconds),
            private_data.slice(private_length, 5)?,
            quality,
        )
    })
}

pub extern "C" fn disconnect(endpoint: Handle, flags: u32) -> Code {
    on(endpoint, |_, entry| entry.endpoint.disconnect(manner(flags)?))
}

pub extern "C" fn get_status(
    endpoint: Handle,
    state: Out<EndpointState>,
    receives_idle: Out<u32>,
    requests_idle: Out<u32>,
) -> Code {
    on(endpoint, |_, entry| {
        let (status, posted) = (entry.endpoint.query()?, entry.endpoint.posted()?);
        state.offer(status.state);
        receives_idle.offer((posted.receives == 0).into());
        requests_idle.offer((posted.requests == 0).into());
        Ok(())
    })
}

/// Messages arrive in order, so the span of the buffers is their number.
pub extern "C" fn query_receives(endpoint: Handle, buffers: Out<u32>, span: Out<u32>) -> Code {
    on(endpoint, |_, entry| {
        let receives = entry.endpoint.posted()?.receives;
        [buffers, span].into_iter().for_each(|answer| answer.offer(receives));
        Ok(())
    })
}

pub extern "C" fn set_watermarks(endpoint: Handle, soft: u32, hard: u32) -> Code {
    on(endpoint, |_, entry| entry.endpoint.set_watermarks(Watermarks { soft, hard }))
}

pub extern "C" fn reset(endpoint: Handle) -> Code {
    on(endpoint, |_, entry| entry.endpoint.reset())
}

pub extern "C" fn free(endpoint: Handle) -> Code {
    on(endpoint, |open, entry| entry.endpoint.free().map(|()| open.remove(entry.endpoint.id())))
}
