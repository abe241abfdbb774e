//! `DAT_EVENT`.

use std::sync::Arc;

use softib_sdk::Status;
use softib_sdk::dat::{
    self, Alarm, Completion, ConnectionEvent, ConnectionRequest, Kind, Operation,
};

use crate::calls::endpoint::EndpointEntry;
use crate::calls::request;
use crate::handles::{Handle, Open};

const TRANSFER: u32 = 0x1;
const BIND: u32 = 0x1001;
const REQUEST: u32 = 0x2001;
const OVERFLOW: u32 = 0x8001;
const CATASTROPHE: u32 = 0x8002;
/// Also for a watermark, which has a reason but no number of its own.
const ENDPOINT_BROKEN: u32 = 0x8003;
pub const SOFTWARE: u32 = 0x1_0001;
const EXTENDED_TRANSFER: u32 = 0x4_0000;

#[repr(C)]
pub struct Event {
    number: u32,
    dispatcher: Handle,
    data: Data,
    extension: Extension,
}

const _: () = assert!(size_of::<Event>() == 120);

/// How an [`Event`] begins if it is a software event.
#[repr(C)]
pub struct SoftwareEvent {
    pub number: u32,
    _dispatcher: Handle,
    pub word: u64,
}

#[repr(C)]
union Data {
    transfer: TransferData,
    request: RequestData,
    connection: ConnectionData,
    alarm: AlarmData,
    software: u64,
}

/// A bind's data is its first three fields.
#[derive(Clone, Copy)]
#[repr(C)]
struct TransferData {
    subject: Handle,
    cookie: u64,
    status: u32,
    length: u32,
    operation: u32,
    invalidated_key: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct RequestData {
    service_point: Handle,
    local_address: *const u8,
    qualifier: u64,
    request: Handle,
    is_truncated: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ConnectionData {
    endpoint: Handle,
    private_length: u32,
    private_data: *const u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct AlarmData {
    subject: Handle,
    reason: u32,
}

/// `DAT_IB_EXTENSION_EVENT_DATA`.
#[derive(Default)]
#[repr(C)]
struct Extension {
    kind: u32,
    has_failed: u32,
    immediate: u32,
    rest: [u32; 13],
}

impl Event {
    /// A connection request gets its handle here.
    #[inline]
    pub fn new(open: &Arc<Open>, dispatcher: Handle, event: dat::Event) -> Self {
        let (number, data) = match event {
            dat::Event::Completion(completion) => {
                return Self::completed(open, dispatcher, &completion);
            }
            dat::Event::Request(request) => (REQUEST, arrival(open, *request)),
            dat::Event::Connection(event) => (event.change.0, connection(open, &event)),
            dat::Event::Alarm(raised) => alarm(open, raised),
            dat::Event::Software(software) => (SOFTWARE, Data { software }),
        };
        Self { number, dispatcher, data, extension: Extension::default() }
    }

    #[inline]
    fn completed(open: &Open, dispatcher: Handle, completion: &Completion) -> Self {
        let Completion { endpoint, cookie, status, operation, length } = *completion;
        // `DAT_DTOS` or `DAT_IB_DTOS`, and for the latter `DAT_IB_EXT_TYPE` and the immediate data.
        let (code, extended) = match operation {
            Operation::Send => (0, None),
            Operation::Write => (1, None),
            Operation::Read => (2, None),
            Operation::Receive => (3, None),
            Operation::Bind(_) => (5, None),
            Operation::WriteWithImmediate => (8, Some((2, 0))),
            Operation::WrittenWithImmediate(immediate) => (9, Some((3, immediate))),
            Operation::FetchAndAdd => (10, Some((0, 0))),
            Operation::CompareAndSwap => (11, Some((1, 0))),
            Operation::ReceiveWithImmediate(immediate) => (12, Some((4, immediate))),
        };
        let (number, subject) = match operation {
            Operation::Bind(region) => (BIND, region),
            _ if extended.is_some() => (EXTENDED_TRANSFER, endpoint),
            _ => (TRANSFER, endpoint),
        };
        let (subject, status) = (open.handle_of(subject), transfer_status(status));
        let transfer =
            TransferData { subject, cookie, status, length, operation: code, invalidated_key: 0 };
        let (kind, immediate) = extended.unwrap_or_default();
        let extension =
            Extension { kind, has_failed: (status != 0).into(), immediate, rest: [0; 13] };
        Self { number, dispatcher, data: Data { transfer }, extension }
    }
}

/// `DAT_DTO_COMPLETION_STATUS`.
#[inline]
fn transfer_status(status: Status) -> u32 {
    match status {
        Status::Success => 0,
        Status::Flushed => 1,
        Status::LocalLength => 2,
        Status::LocalOperation => 3,
        Status::LocalProtection | Status::LocalAccess => 4,
        Status::BadResponse => 5,
        Status::RemoteAccess => 6,
        Status::RemoteOperation | Status::RemoteInvalidRequest => 7,
        Status::NotReadyRetriesExceeded => 9,
        Status::WindowBind => 11,
        _ => 8,
    }
}

fn arrival(open: &Arc<Open>, arrived: ConnectionRequest) -> Data {
    drop(crate::lock(&open.listening));
    let (service_point, qualifier) = (open.handle_of(arrived.service_point), arrived.qualifier);
    let (request, local_address) =
        (request::admit(open, arrived), open.description.address.as_ptr());
    Data {
        request: RequestData { service_point, local_address, qualifier, request, is_truncated: 0 },
    }
}

fn connection(open: &Open, event: &ConnectionEvent) -> Data {
    let endpoint = open.handle_of(event.endpoint);
    let keep = |_: &_, entry: &Arc<EndpointEntry>| Ok(entry.keep_private_data(&event.private_data));
    let has_data = endpoint != Handle::NULL && !event.private_data.is_empty();
    let kept = has_data.then(|| endpoint.with(Kind::ENDPOINT, keep).ok()).flatten();
    let private_length = kept.map_or(0, |_| event.private_data.len() as u32);
    Data {
        connection: ConnectionData {
            endpoint,
            private_length,
            private_data: kept.unwrap_or_default(),
        },
    }
}

fn alarm(open: &Open, alarm: Alarm) -> (u32, Data) {
    let (number, subject, reason) = match alarm {
        Alarm::Overflow(dispatcher) => (OVERFLOW, open.handle_of(dispatcher), 0),
        Alarm::LowWatermark(queue) => (ENDPOINT_BROKEN, open.handle_of(queue), 2),
        Alarm::HighWatermark(endpoint) => (ENDPOINT_BROKEN, open.handle_of(endpoint), 2),
        Alarm::LastReceive(endpoint) => (ENDPOINT_BROKEN, open.handle_of(endpoint), 1),
        Alarm::Catastrophe => (CATASTROPHE, open.handle(), 0),
    };
    (number, Data { alarm: AlarmData { subject, reason } })
}
