//! The list of all calls, each with its output.

use super::*;

/// A request, tied to the type of its answer.
pub trait Call: Into<Request> {
    type Output;

    /// Takes this call's output from a reply; `None` if the reply is to another call.
    fn output(reply: Reply) -> Option<Self::Output>;

    fn reply(output: Self::Output) -> Reply;
}

/// What the server sends back.
pub type Answer = Result<Reply, Refusal>;

/// The HCA server, as a channel's other end.
pub enum Hca {}

impl softib_ipc::channel::Protocol for Hca {
    const SERVICE: &'static str = "hca";
    type Request = Request;
    type Reply = Answer;

    fn describe(request: &softib_ipc::Received<Request>) -> String {
        format!("{request:?}")
    }
}

macro_rules! calls {
    ($($call:ident -> $output:ty,)*) => {
        messages! {
            pub enum Request {
                $($call($call),)*
            }

            pub enum Reply {
                $($call($output),)*
            }
        }

        impl Request {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$call(_) => stringify!($call),)*
                }
            }
        }

        $(
            impl From<$call> for Request {
                fn from(call: $call) -> Self {
                    Self::$call(call)
                }
            }

            impl Call for $call {
                type Output = $output;

                fn output(reply: Reply) -> Option<$output> {
                    match reply {
                        Reply::$call(output) => Some(output),
                        _ => None,
                    }
                }

                fn reply(output: $output) -> Reply {
                    Reply::$call(output)
                }
            }
        )*
    };
}

calls! {
    // These need no open adapter.
    ListAdapters -> Page<AdapterInfo>,
    QueryAdapter -> AdapterAttributes,
    QueryPort -> PortAttributes,
    Subscribe -> (),
    AddAdapter -> AdapterInfo,
    RemoveAdapter -> (),
    FailAdapter -> (),
    FailQueuePairs -> Page<softib_wire::Qpn>,
    ListQueuePairs -> Page<QueuePairSummary>,
    BorrowQueuePair -> BorrowedQueuePair,
    HoldNotifications -> (),
    Open -> Opened,
    OpenFabric -> Opened,

    SetDoorbell -> (),
    Close -> (),
    ModifyAdapter -> (),
    ModifyPort -> (),
    Destroy -> (),
    ExportData -> ObjectData,
    ImportData -> (),

    CreateProtectionDomain -> ProtectionDomainHandle,
    CreateDatagramDomain -> DatagramDomainHandle,
    OpenXrcDomain -> XrcDomainHandle,
    CreateAddress -> CreatedAddress,
    QueryAddress -> AddressAttributes,
    ModifyAddress -> (),

    AddSegment -> AddedSegment,
    RegisterRegion -> RegionAttributes,
    ReregisterRegion -> RegionAttributes,
    ReserveKey -> RegionAttributes,
    QueryRegion -> RegionAttributes,
    SyncRegions -> (),
    PrefetchRegions -> (),
    CreateWindow -> WindowAttributes,
    QueryWindow -> WindowAttributes,
    CreateRegionPool -> RegionPoolHandle,
    MapPooledRegion -> RegionAttributes,
    FlushRegionPool -> (),

    CreateCompletionChannel -> CompletionChannelHandle,
    CreateCompletionQueue -> CompletionQueueAttributes,
    QueryCompletionQueue -> CompletionQueueAttributes,
    ResizeCompletionQueue -> CompletionQueueAttributes,
    ModifyCompletionQueue -> (),
    CreateSchedulingGroup -> SchedulingGroupHandle,
    QueryVector -> VectorAttributes,

    CreateSharedReceiveQueue -> SharedReceiveQueueAttributes,
    QuerySharedReceiveQueue -> SharedReceiveQueueAttributes,
    ModifySharedReceiveQueue -> SharedReceiveQueueAttributes,

    CreateQueuePair -> CreatedQueuePair,
    CreateQueuePairRange -> Vec<CreatedQueuePair>,
    OpenQueuePair -> CreatedQueuePair,
    RetireQueuePair -> ReservedNumberHandle,
    ModifyQueuePair -> (),
    QueryQueuePair -> QueuePairStatus,
    AttachMulticast -> (),
    DetachMulticast -> (),
    LendQueuePair -> Ticket,
    RevokeLoans -> (),

    CreateEndToEndContext -> CreatedEndToEndContext,
    ModifyEndToEndContext -> (),
    QueryEndToEndContext -> QueuePairStatus,
}
