//! The list of all calls, each with its output.

use softib_ipc::channel::Protocol;

use crate::*;

pub enum Dapl {}

impl Protocol for Dapl {
    const SERVICE: &'static str = "dapl";
    const RING_SIZE: u32 = 32 << 10;
    type Request = Request;
    type Reply = Result<Reply, Refusal>;
}

softib_ipc::calls! {
    Open -> ObjectId,
    Close -> Closing,
    Free -> (),

    CreateZone -> ObjectId,
    CreateInZone -> ObjectId,
    CreateNotifier -> ObjectId,
    CreateDispatcher -> ObjectId,
    SetNotifier -> (),

    CreateEndpoint -> (ObjectId, EndpointAttributes),
    ModifyEndpoint -> EndpointAttributes,
    QueryEndpoint -> EndpointStatus,
    ResetEndpoint -> Reset,
    Connect -> (),
    Disconnect -> (),
    ReportFailure -> (),
    SetWatermarks -> (),
    ReportReceives -> (),

    Listen -> (ObjectId, u64),
    Accept -> (),
    Reject -> (),
    HandOff -> (),
}
