//! `dat_ia_*` and `dat_pz_*`.

use std::ffi::c_char;
use std::sync::Arc;

use softib_sdk::Host;
use softib_sdk::dat::{Adapter, Kind, Refusal, Result, Role, Zone};

use super::attributes::{AdapterAttributes, ProviderAttributes};
use super::{check_query, manner};
use crate::handles::{Handle, Open};
use crate::pointers::{In, InOut, Out};
use crate::registry::Provider;
use crate::{Code, code, refuse};

/// `DAT_EVD_ASYNC_EXISTS`, and the answer to it, `DAT_EVD_OUT_OF_SCOPE`.
const DISPATCHER_EXISTS: Handle = Handle(1);
const OUT_OF_SCOPE: Handle = Handle(2);

pub fn open_named(name: &In<c_char>) -> Result<Arc<Open>> {
    let unknown = || refuse(Refusal::argument(1, "no provider of that name is registered"));
    let provider = Provider::named(name.text(1)?).ok_or_else(unknown)?;
    Open::new(Adapter::open(&Host::current()?, provider.adapter.as_deref())?, provider)
}

/// Asynchronous events are never lost, so their queue's length does not matter.
pub extern "C" fn open(
    name: In<c_char>,
    length: i32,
    dispatcher: InOut<Handle>,
    adapter: Out<Handle>,
) -> Code {
    code(|| {
        let ((given, dispatcher), adapter) = (dispatcher.required(3)?, adapter.required(4)?);
        if length < 0 {
            return Err(refuse(Refusal::argument(2, format!("`async_evd_min_qlen` is {length}"))));
        }
        if given != Handle::NULL && given != DISPATCHER_EXISTS {
            return Err(refuse(Refusal::BadHandle(Role::Asynchronous)));
        }
        let open = open_named(&name)?;
        let own = open.handle_of(open.adapter.asynchronous_events().id());
        dispatcher.set(if given == Handle::NULL { own } else { OUT_OF_SCOPE });
        adapter.set(open.handle());
        Ok(())
    })
}

pub extern "C" fn query(
    adapter: Handle,
    dispatcher: Out<Handle>,
    mask: u64,
    attributes: Out<AdapterAttributes>,
    provider_mask: u64,
    provider_attributes: Out<ProviderAttributes>,
) -> Code {
    code(|| {
        let open = adapter.adapter()?;
        for (argument, mask, is_null) in
            [(4, mask, attributes.is_null()), (6, provider_mask, provider_attributes.is_null())]
        {
            if mask != 0 && is_null {
                return Err(refuse(Refusal::argument(
                    argument,
                    "attributes are asked for into a null pointer",
                )));
            }
        }
        dispatcher.offer(open.handle_of(open.adapter.asynchronous_events().id()));
        attributes.offer(AdapterAttributes::of(&open));
        provider_attributes.offer(ProviderAttributes::of(&open));
        Ok(())
    })
}

pub extern "C" fn close(adapter: Handle, flags: u32) -> Code {
    code(|| {
        let open = adapter.adapter()?;
        match open.adapter.close(manner(flags)?) {
            // An adapter whose fabric has ended is as closed as it can be.
            Ok(()) | Err(softib_sdk::dat::Error::Verbs(_)) => open.remove_all(),
            refused => return refused,
        }
        Ok(())
    })
}

/// No two adapters share a path for high availability.
pub extern "C" fn is_related(adapter: Handle, _other: In<c_char>, answer: Out<u32>) -> Code {
    code(|| adapter.adapter().and_then(|_| answer.required(3)).map(|place| place.set(0)))
}

pub extern "C" fn create_zone(adapter: Handle, created: Out<Handle>) -> Code {
    code(|| {
        let (open, created) = (adapter.adapter()?, created.required(2)?);
        open.adapter.zone().map(|zone| created.set(open.insert(zone.id(), zone)))
    })
}

pub extern "C" fn query_zone(zone: Handle, mask: u32, adapter: Out<Handle>) -> Code {
    code(|| {
        let (open, _) = zone.get::<Zone>(Kind::ZONE)?;
        check_query(mask, 0x1, adapter).map(|place| place.set(open.handle()))
    })
}

pub extern "C" fn free_zone(zone: Handle) -> Code {
    code(|| {
        let (open, zone) = zone.get::<Zone>(Kind::ZONE)?;
        zone.free().map(|()| open.remove(zone.id()))
    })
}
