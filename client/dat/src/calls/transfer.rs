//! `dat_ep_post_*`. A `DAT_LMR_TRIPLET` and a `DAT_RMR_TRIPLET` are both laid out as a [`Segment`].

use std::sync::Arc;

use softib_sdk::dat::{CompletionFlags, Kind, Refusal, Result, Segment, Transfer};

use super::endpoint::EndpointEntry;
use crate::handles::Handle;
use crate::pointers::In;
use crate::{Code, code, refuse};

#[inline]
pub fn post(
    endpoint: Handle,
    transfer: Transfer,
    local: &[Segment],
    cookie: u64,
    flags: CompletionFlags,
) -> Result<()> {
    endpoint.with(Kind::ENDPOINT, |_, entry: &Arc<EndpointEntry>| {
        entry.endpoint.post(transfer, local, cookie, flags)
    })
}

pub extern "C" fn send(
    endpoint: Handle,
    count: i32,
    local: In<Segment>,
    cookie: u64,
    flags: CompletionFlags,
) -> Code {
    code(|| post(endpoint, Transfer::Send, local.slice(count, 3)?, cookie, flags))
}

pub extern "C" fn read(
    endpoint: Handle,
    count: i32,
    local: In<Segment>,
    cookie: u64,
    remote: In<Segment>,
    flags: CompletionFlags,
) -> Code {
    code(|| post(endpoint, Transfer::Read(*remote.get(5)?), local.slice(count, 3)?, cookie, flags))
}

pub extern "C" fn write(
    endpoint: Handle,
    count: i32,
    local: In<Segment>,
    cookie: u64,
    remote: In<Segment>,
    flags: CompletionFlags,
) -> Code {
    code(|| post(endpoint, Transfer::Write(*remote.get(5)?), local.slice(count, 3)?, cookie, flags))
}

pub extern "C" fn receive(
    endpoint: Handle,
    count: i32,
    local: In<Segment>,
    cookie: u64,
    flags: CompletionFlags,
) -> Code {
    code(|| {
        if flags.intersects(CompletionFlags::SUPPRESS | CompletionFlags::UNSIGNALLED) {
            return Err(refuse(Refusal::argument(
                5,
                "a receive can be neither suppressed nor unsignalled",
            )));
        }
        let local = local.slice(count, 3)?;
        endpoint.with(Kind::ENDPOINT, |_, entry: &Arc<EndpointEntry>| {
            entry.endpoint.post_receive(local, cookie)
        })
    })
}
