//! `dat_cr_*`.

use std::sync::Arc;

use softib_sdk::dat::{ConnectionRequest, Endpoint, Kind, REQUEST_DATA_BYTES, Result};

use super::endpoint::EndpointEntry;
use super::{Exposed, ExposedAddress, check_query};
use crate::handles::{Handle, Open};
use crate::pointers::{In, Out};
use crate::{Code, code};

pub struct RequestEntry {
    request: ConnectionRequest,
    /// The endpoint that a public service point has made for it.
    adopted: Option<Endpoint>,
    remote_address: ExposedAddress,
    private_data: Exposed<REQUEST_DATA_BYTES>,
}

/// `DAT_CR_PARAM`.
#[repr(C)]
pub struct Parameters {
    remote_address: *const u8,
    remote_qualifier: u64,
    private_length: u32,
    private_data: *const u8,
    endpoint: Handle,
}

/// Gives a request that has arrived its handle, and so too an endpoint that was made for it.
pub fn admit(open: &Arc<Open>, request: ConnectionRequest) -> Handle {
    let is_known = open.handle_of(request.endpoint) != Handle::NULL;
    let adopted = (!is_known).then(|| open.adapter.adopt_endpoint(&request)).flatten();
    adopted.clone().map(|endpoint| EndpointEntry::admit(open, endpoint));
    let (remote_address, private_data): (ExposedAddress, Exposed<_>) = Default::default();
    remote_address.set_host(request.remote.host());
    private_data.set(&request.private_data);
    open.insert(
        request.id,
        Arc::new(RequestEntry { request, adopted, remote_address, private_data }),
    )
}

fn on(handle: Handle, call: impl FnOnce(&Arc<Open>, &RequestEntry) -> Result<()>) -> Code {
    code(|| {
        handle.get::<Arc<RequestEntry>>(Kind::REQUEST).and_then(|(open, entry)| call(&open, &entry))
    })
}

impl RequestEntry {
    /// It has been rejected or handed off.
    fn discard(&self, open: &Open) {
        if let Some(endpoint) = &self.adopted {
            endpoint.abandon();
            open.remove(endpoint.id());
        }
        open.remove(self.request.id);
    }
}

pub extern "C" fn query(request: Handle, mask: u32, parameters: Out<Parameters>) -> Code {
    on(request, |open, entry| {
        check_query(mask, 0x1f, parameters)?.set(Parameters {
            remote_address: entry.remote_address.as_ptr(),
            remote_qualifier: entry.request.remote.qualifier,
            private_length: entry.request.private_data.len() as u32,
            private_data: entry.private_data.as_ptr(),
            endpoint: open.handle_of(entry.request.endpoint),
        });
        Ok(())
    })
}

pub extern "C" fn accept(
    request: Handle,
    endpoint: Handle,
    private_length: i32,
    private_data: In<u8>,
) -> Code {
    on(request, |open, RequestEntry { request, .. }| {
        let endpoint =
            if endpoint == Handle::NULL { open.handle_of(request.endpoint) } else { endpoint };
        let entry = open.own::<Arc<EndpointEntry>>(endpoint, Kind::ENDPOINT)?;
        open.adapter.accept(request, &entry.endpoint, private_data.slice(private_length, 4)?)?;
        open.remove(request.id);
        Ok(())
    })
}

pub extern "C" fn reject(request: Handle, private_length: i32, private_data: In<u8>) -> Code {
    on(request, |open, entry| {
        open.adapter
            .reject(&entry.request, private_data.slice(private_length, 3)?)
            .map(|()| entry.discard(open))
    })
}

pub extern "C" fn hand_off(request: Handle, qualifier: u64) -> Code {
    on(request, |open, entry| {
        open.adapter.hand_off(&entry.request, qualifier).map(|()| entry.discard(open))
    })
}
