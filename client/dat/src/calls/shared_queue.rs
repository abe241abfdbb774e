//! `dat_srq_*`.

use softib_sdk::dat::{Kind, Refusal, Result, Segment, SharedQueue, Zone};

use super::{UNKNOWN, check_query};
use crate::handles::{Handle, Open};
use crate::pointers::{In, Out};
use crate::{Code, code, refuse};

/// `DAT_SRQ_STATE_OPERATIONAL`.
const OPERATIONAL: u32 = 1;

/// `DAT_SRQ_ATTR`.
#[repr(C)]
pub struct Attributes {
    receives: u32,
    segments: u32,
    low_watermark: u32,
}

/// `DAT_SRQ_PARAM`.
#[repr(C)]
pub struct Parameters {
    adapter: Handle,
    state: u32,
    zone: Handle,
    attributes: Attributes,
    available_and_outstanding: [i32; 2],
}

fn on(handle: Handle, call: impl FnOnce(&Open, &SharedQueue) -> Result<()>) -> Code {
    code(|| handle.get(Kind::SHARED_QUEUE).and_then(|(open, queue)| call(&open, &queue)))
}

pub extern "C" fn create(
    adapter: Handle,
    zone: Handle,
    attributes: In<Attributes>,
    created: Out<Handle>,
) -> Code {
    code(|| {
        let open = adapter.adapter()?;
        let (zone, asked, created) =
            (open.own::<Zone>(zone, Kind::ZONE)?, attributes.get(3)?, created.required(4)?);
        Refusal::check_range(3, "low_watermark", asked.low_watermark, 0..=asked.receives)
            .map_err(refuse)?;
        let queue = zone.shared_queue(asked.receives, asked.segments)?;
        queue.set_low_watermark(asked.low_watermark)?;
        created.set(open.insert(queue.id(), queue));
        Ok(())
    })
}

pub extern "C" fn receive(queue: Handle, count: i32, local: In<Segment>, cookie: u64) -> Code {
    code(|| {
        queue.with(Kind::SHARED_QUEUE, |_, queue: &SharedQueue| {
            queue.post_receive(local.slice(count, 3)?, cookie)
        })
    })
}

pub extern "C" fn query(queue: Handle, mask: u32, parameters: Out<Parameters>) -> Code {
    on(queue, |open, queue| {
        let (parameters, status) = (check_query(mask, 0xff, parameters)?, queue.query()?);
        parameters.set(Parameters {
            adapter: open.handle(),
            state: OPERATIONAL,
            zone: open.handle_of(queue.zone().id()),
            attributes: Attributes {
                receives: status.receives,
                segments: status.segments,
                low_watermark: status.low_watermark,
            },
            available_and_outstanding: [UNKNOWN; 2],
        });
        Ok(())
    })
}

pub extern "C" fn resize(queue: Handle, receives: u32) -> Code {
    on(queue, |_, queue| queue.resize(receives))
}

pub extern "C" fn set_low_watermark(queue: Handle, receives: u32) -> Code {
    on(queue, |_, queue| queue.set_low_watermark(receives))
}

pub extern "C" fn free(queue: Handle) -> Code {
    on(queue, |open, queue| queue.free().map(|()| open.remove(queue.id())))
}
