//! `dat_evd_*`.

use std::sync::Arc;

use softib_sdk::dat::{Dispatcher, Failure, Kind, Refusal, Result, Status, Streams, Subtype};

use super::notifier::NotifierEntry;
use super::{check_query, timeout};
use crate::events::{Event, SOFTWARE, SoftwareEvent};
use crate::handles::{Handle, Open};
use crate::pointers::{In, Out};
use crate::{Code, code, refuse};

pub const EMPTY: Code = Status(Failure::QUEUE_EMPTY, Subtype::NONE).code();
const TIMED_OUT: Code = Status(Failure::TIMEOUT_EXPIRED, Subtype::NONE).code();

/// `DAT_EVD_PARAM`.
#[repr(C)]
pub struct Parameters {
    adapter: Handle,
    length: u32,
    state: u32,
    notifier: Handle,
    streams: Streams,
}

/// The code of a call that may find nothing, which is no error and needs no explanation.
#[inline]
pub fn code_unless_found(nothing: Code, call: impl FnOnce() -> Result<Option<()>>) -> Code {
    call().map_or_else(|error| error.status().code(), |found| found.map_or(nothing, |()| 0))
}

fn on(handle: Handle, call: impl FnOnce(&Arc<Open>, &Dispatcher) -> Result<()>) -> Code {
    code(|| handle.get(Kind::DISPATCHER).and_then(|(open, dispatcher)| call(&open, &dispatcher)))
}

pub extern "C" fn create(
    adapter: Handle,
    length: u32,
    notifier: Handle,
    streams: Streams,
    created: Out<Handle>,
) -> Code {
    code(|| {
        let (open, created) = (adapter.adapter()?, created.required(5)?);
        let notifier = open.own_if_given::<Arc<NotifierEntry>>(notifier, Kind::NOTIFIER)?;
        let dispatcher =
            open.adapter.dispatcher(length, streams, notifier.as_ref().map(|it| &it.notifier))?;
        created.set(open.insert(dispatcher.id(), dispatcher));
        Ok(())
    })
}

pub extern "C" fn query(dispatcher: Handle, mask: u32, parameters: Out<Parameters>) -> Code {
    on(dispatcher, |open, dispatcher| {
        let enabled = if dispatcher.is_enabled() { 0x1 } else { 0x2 };
        let waitable = if dispatcher.is_waitable() { 0x4 } else { 0x8 };
        check_query(mask, 0x1f, parameters)?.set(Parameters {
            adapter: open.handle(),
            length: dispatcher.length(),
            state: enabled | waitable,
            notifier: open.handle_of(dispatcher.notifier().map(|it| it.id())),
            streams: dispatcher.streams(),
        });
        Ok(())
    })
}

pub extern "C" fn set_notifier(dispatcher: Handle, notifier: Handle) -> Code {
    on(dispatcher, |open, dispatcher| {
        let notifier = open.own_if_given::<Arc<NotifierEntry>>(notifier, Kind::NOTIFIER)?;
        dispatcher.set_notifier(notifier.as_ref().map(|it| &it.notifier))
    })
}

fn switch(dispatcher: Handle, set: fn(&Dispatcher, bool), value: bool) -> Code {
    code(|| dispatcher.get(Kind::DISPATCHER).map(|(_, dispatcher)| set(&dispatcher, value)))
}

pub extern "C" fn enable(dispatcher: Handle) -> Code {
    switch(dispatcher, Dispatcher::set_enabled, true)
}

pub extern "C" fn disable(dispatcher: Handle) -> Code {
    switch(dispatcher, Dispatcher::set_enabled, false)
}

pub extern "C" fn set_unwaitable(dispatcher: Handle) -> Code {
    switch(dispatcher, Dispatcher::set_waitable, false)
}

pub extern "C" fn clear_unwaitable(dispatcher: Handle) -> Code {
    switch(dispatcher, Dispatcher::set_waitable, true)
}

pub extern "C" fn wait(
    handle: Handle,
    microseconds: u32,
    threshold: u32,
    event: Out<Event>,
    more: Out<u32>,
) -> Code {
    code_unless_found(TIMED_OUT, || {
        let (open, dispatcher) = handle.get::<Dispatcher>(Kind::DISPATCHER)?;
        let (event, more) = (event.required(4)?, more.required(5)?);
        let (found, left) = dispatcher.wait_for(threshold, timeout(microseconds))?;
        more.set(left);
        Ok(found.map(|found| event.set(Event::new(&open, handle, found))))
    })
}

pub extern "C" fn dequeue(handle: Handle, event: Out<Event>) -> Code {
    code_unless_found(EMPTY, || {
        handle.with(Kind::DISPATCHER, |open, dispatcher: &Dispatcher| {
            let event = event.required(2)?;
            Ok(dispatcher.dequeue()?.map(|found| event.set(Event::new(open, handle, found))))
        })
    })
}

pub extern "C" fn resize(dispatcher: Handle, length: u32) -> Code {
    on(dispatcher, |_, dispatcher| dispatcher.resize(length))
}

pub extern "C" fn post(dispatcher: Handle, event: In<SoftwareEvent>) -> Code {
    on(dispatcher, |_, dispatcher| match event.get(2)? {
        SoftwareEvent { number: SOFTWARE, word, .. } => dispatcher.post(*word),
        _ => Err(refuse(Refusal::argument(2, "`event_number` is not DAT_SOFTWARE_EVENT"))),
    })
}

pub extern "C" fn free(dispatcher: Handle) -> Code {
    on(dispatcher, |open, dispatcher| dispatcher.free().map(|()| open.remove(dispatcher.id())))
}
