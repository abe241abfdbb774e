//! `dat_psp_*` and `dat_rsp_*`.

use std::sync::Arc;

use softib_sdk::dat::{Dispatcher, Kind, Refusal, Result, Role, ServicePoint};

use super::check_query;
use super::endpoint::EndpointEntry;
use crate::handles::{Handle, Open};
use crate::pointers::Out;
use crate::{Code, code, lock, refuse};

/// `DAT_PSP_PROVIDER_FLAG`.
const MAKES_ENDPOINTS: u32 = 1;

pub struct PointEntry {
    point: ServicePoint,
    dispatcher: Handle,
    flags: u32,
    /// Null for a public service point.
    reserved: Handle,
}

/// `DAT_PSP_PARAM`, which ends in the flags, or `DAT_RSP_PARAM`, which ends in the endpoint.
#[repr(C)]
pub struct Parameters<Last> {
    adapter: Handle,
    qualifier: u64,
    dispatcher: Handle,
    last: Last,
}

impl PointEntry {
    pub fn kind(&self) -> Kind {
        if self.reserved == Handle::NULL { Kind::PUBLIC_POINT } else { Kind::RESERVED_POINT }
    }
}

fn listen(
    open: &Arc<Open>,
    qualifier: Option<u64>,
    dispatcher: Handle,
    flags: u32,
) -> Result<(Handle, u64)> {
    let arrivals = open.own::<Dispatcher>(dispatcher, Role::Arrivals)?;
    Refusal::check_range(4, "psp_flags", flags, 0..=MAKES_ENDPOINTS).map_err(refuse)?;
    let _until_it_has_a_handle = lock(&open.listening);
    let point = match flags {
        MAKES_ENDPOINTS => open.adapter.listen_making_endpoints(qualifier, &arrivals)?,
        _ => open.adapter.listen(qualifier, &arrivals)?,
    };
    let (id, qualifier) = (point.id(), point.qualifier());
    Ok((
        open.insert(id, Arc::new(PointEntry { point, dispatcher, flags, reserved: Handle::NULL })),
        qualifier,
    ))
}

pub extern "C" fn create_public(
    adapter: Handle,
    qualifier: u64,
    dispatcher: Handle,
    flags: u32,
    created: Out<Handle>,
) -> Code {
    code(|| {
        let (open, created) = (adapter.adapter()?, created.required(5)?);
        listen(&open, Some(qualifier), dispatcher, flags).map(|(handle, _)| created.set(handle))
    })
}

pub extern "C" fn create_any(
    adapter: Handle,
    qualifier: Out<u64>,
    dispatcher: Handle,
    flags: u32,
    created: Out<Handle>,
) -> Code {
    code(|| {
        let (open, qualifier, created) =
            (adapter.adapter()?, qualifier.required(2)?, created.required(5)?);
        let (handle, chosen) = listen(&open, None, dispatcher, flags)?;
        qualifier.set(chosen);
        created.set(handle);
        Ok(())
    })
}

pub extern "C" fn create_reserved(
    adapter: Handle,
    qualifier: u64,
    reserved: Handle,
    dispatcher: Handle,
    created: Out<Handle>,
) -> Code {
    code(|| {
        let open = adapter.adapter()?;
        let endpoint = open.own::<Arc<EndpointEntry>>(reserved, Kind::ENDPOINT)?;
        let (arrivals, created) = (open.own(dispatcher, Role::Arrivals)?, created.required(5)?);
        let _until_it_has_a_handle = lock(&open.listening);
        let point = open.adapter.reserve(qualifier, &endpoint.endpoint, &arrivals)?;
        created.set(
            open.insert(point.id(), Arc::new(PointEntry { point, dispatcher, flags: 0, reserved })),
        );
        Ok(())
    })
}

fn query<Last>(
    point: Handle,
    kind: Kind,
    mask: u32,
    answer: Out<Parameters<Last>>,
    last: fn(&PointEntry) -> Last,
) -> Code {
    code(|| {
        let (open, entry) = point.get::<Arc<PointEntry>>(kind)?;
        let (qualifier, dispatcher) = (entry.point.qualifier(), entry.dispatcher);
        let found =
            Parameters { adapter: open.handle(), qualifier, dispatcher, last: last(&entry) };
        check_query(mask, 0xf, answer).map(|place| place.set(found))
    })
}

pub extern "C" fn query_public(point: Handle, mask: u32, parameters: Out<Parameters<u32>>) -> Code {
    query(point, Kind::PUBLIC_POINT, mask, parameters, |entry| entry.flags)
}

pub extern "C" fn query_reserved(
    point: Handle,
    mask: u32,
    parameters: Out<Parameters<Handle>>,
) -> Code {
    query(point, Kind::RESERVED_POINT, mask, parameters, |entry| entry.reserved)
}

fn free(point: Handle, kind: Kind) -> Code {
    code(|| {
        let (open, entry) = point.get::<Arc<PointEntry>>(kind)?;
        entry.point.free().map(|()| open.remove(entry.point.id()))
    })
}

pub extern "C" fn free_public(point: Handle) -> Code {
    free(point, Kind::PUBLIC_POINT)
}

pub extern "C" fn free_reserved(point: Handle) -> Code {
    free(point, Kind::RESERVED_POINT)
}
