//! `dat_lmr_*` and `dat_rmr_*`.
#![allow(unsafe_code)]

use std::sync::Arc;

use softib_sdk::dat::{
    Binding, CompletionFlags, Kind, LocalRegion, Privileges, Refusal, RemoteRegion, Result,
    Segment, Zone,
};

use super::check_query;
use super::endpoint::EndpointEntry;
use crate::handles::Handle;
use crate::pointers::{In, Out};
use crate::{Code, code, refuse};

/// `DAT_MEM_TYPE`.
const VIRTUAL: u32 = 0;
pub const OF_REGION: u32 = 1;
pub const SHARED_VIRTUAL: u32 = 2;
/// `DAT_RMR_SCOPE_PZ`.
pub const ZONE_SCOPE: u32 = 1;

/// `DAT_REGION_DESCRIPTION`: an address or a handle, and a word that only shared memory has.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Description([usize; 2]);

/// `DAT_LMR_PARAM`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LocalParameters {
    adapter: Handle,
    memory_type: u32,
    description: Description,
    length: u64,
    zone: Handle,
    privileges: u32,
    address_type: u32,
    local_key: u32,
    remote_key: u32,
    registered_length: u64,
    registered_address: u64,
}

/// `DAT_RMR_PARAM`.
#[repr(C)]
pub struct RemoteParameters {
    adapter: Handle,
    zone: Handle,
    segment: Segment,
    privileges: u32,
    key: u32,
    scope: u32,
    address_type: u32,
}

pub struct LocalEntry {
    region: LocalRegion,
    parameters: LocalParameters,
}

pub struct RemoteEntry {
    region: RemoteRegion,
    zone: Handle,
}

/// The type of address is the argument after the privileges.
fn check_privileges(bits: u32, address_type: u32, argument: u8) -> Result<Privileges> {
    if address_type != 0 {
        return Err(refuse(Refusal::Unsupported("a zero-based address (DAT_VA_TYPE_ZB)".into())));
    }
    let known = Privileges::all().bits();
    let unknown = || {
        Refusal::argument(
            argument,
            format!("the privileges are {bits:#x}; only {known:#x} is defined"),
        )
    };
    Privileges::from_bits(bits).ok_or_else(|| refuse(unknown()))
}

pub extern "C" fn create_local(
    adapter: Handle,
    memory_type: u32,
    description: Description,
    length: u64,
    zone: Handle,
    privileges: u32,
    address_type: u32,
    created: Out<Handle>,
    local_key: Out<u32>,
    remote_key: Out<u32>,
    registered_length: Out<u64>,
    registered_address: Out<u64>,
) -> Code {
    code(|| {
        let open = adapter.adapter()?;
        let (in_zone, created) = (open.own::<Zone>(zone, Kind::ZONE)?, created.required(8)?);
        let (address, length) = match (memory_type, description.0[0]) {
            (VIRTUAL | SHARED_VIRTUAL, 0) => {
                return Err(refuse(Refusal::argument(3, "the address is null")));
            }
            (VIRTUAL | SHARED_VIRTUAL, address) => (address as u64, length),
            (OF_REGION, model) => {
                let model =
                    open.own::<Arc<LocalEntry>>(Handle(model), Kind::LOCAL_REGION)?.parameters;
                (model.registered_address, model.registered_length)
            }
            _ => {
                return Err(refuse(Refusal::argument(
                    2,
                    format!("there is no memory type {memory_type}"),
                )));
            }
        };
        // SAFETY: the memory is the C program's, which DAT obliges to keep it while it is registered.
        let region = unsafe {
            in_zone.register(address, length, check_privileges(privileges, address_type, 6)?)
        }?;
        let keys = *region.attributes();
        let parameters = LocalParameters {
            adapter,
            memory_type,
            description,
            length,
            zone,
            privileges,
            address_type,
            local_key: keys.local_key,
            remote_key: keys.remote_key,
            registered_length: length,
            registered_address: address,
        };
        created.set(open.insert(region.id(), Arc::new(LocalEntry { region, parameters })));
        local_key.offer(keys.local_key);
        remote_key.offer(keys.remote_key);
        registered_length.offer(length);
        registered_address.offer(address);
        Ok(())
    })
}

pub extern "C" fn query_local(region: Handle, mask: u32, parameters: Out<LocalParameters>) -> Code {
    code(|| {
        let (_, entry) = region.get::<Arc<LocalEntry>>(Kind::LOCAL_REGION)?;
        check_query(mask, 0x7ff, parameters).map(|place| place.set(entry.parameters))
    })
}

pub extern "C" fn free_local(region: Handle) -> Code {
    code(|| {
        let (open, entry) = region.get::<Arc<LocalEntry>>(Kind::LOCAL_REGION)?;
        entry.region.free().map(|()| open.remove(entry.region.id()))
    })
}

/// The adapter and the processors see the same memory, so there is nothing to do.
pub extern "C" fn synchronise(adapter: Handle, _segments: In<Segment>, _count: u64) -> Code {
    code(|| adapter.adapter().map(drop))
}

pub extern "C" fn create_remote(zone: Handle, created: Out<Handle>) -> Code {
    code(|| {
        let ((open, in_zone), created) = (zone.get::<Zone>(Kind::ZONE)?, created.required(2)?);
        let region = in_zone.remote_region()?;
        created.set(open.insert(region.id(), Arc::new(RemoteEntry { region, zone })));
        Ok(())
    })
}

pub extern "C" fn query_remote(
    region: Handle,
    mask: u32,
    parameters: Out<RemoteParameters>,
) -> Code {
    code(|| {
        let (open, entry) = region.get::<Arc<RemoteEntry>>(Kind::REMOTE_REGION)?;
        let (key, binding) = entry.region.binding();
        let (segment, privileges) =
            binding.map(|it| (it.segment, it.privileges.bits())).unwrap_or_default();
        let (adapter, zone) = (open.handle(), entry.zone);
        let found = RemoteParameters {
            adapter,
            zone,
            segment,
            privileges,
            key,
            scope: ZONE_SCOPE,
            address_type: 0,
        };
        check_query(mask, 0x7f, parameters).map(|place| place.set(found))
    })
}

pub extern "C" fn bind(
    remote: Handle,
    local: Handle,
    segment: In<Segment>,
    privileges: u32,
    address_type: u32,
    endpoint: Handle,
    cookie: u64,
    flags: CompletionFlags,
    key: Out<u32>,
) -> Code {
    code(|| {
        let (open, entry) = remote.get::<Arc<RemoteEntry>>(Kind::REMOTE_REGION)?;
        let (endpoint, segment) =
            (open.own::<Arc<EndpointEntry>>(endpoint, Kind::ENDPOINT)?, *segment.get(3)?);
        let binding = match segment.length {
            0 => None,
            _ => Some(Binding {
                region: open.own::<Arc<LocalEntry>>(local, Kind::LOCAL_REGION)?.region.clone(),
                segment,
                privileges: check_privileges(privileges, address_type, 4)?,
            }),
        };
        entry.region.bind(binding, &endpoint.endpoint, cookie, flags).map(|new| key.offer(new))
    })
}

pub extern "C" fn free_remote(region: Handle) -> Code {
    code(|| {
        let (open, entry) = region.get::<Arc<RemoteEntry>>(Kind::REMOTE_REGION)?;
        entry.region.free().map(|()| open.remove(entry.region.id()))
    })
}
