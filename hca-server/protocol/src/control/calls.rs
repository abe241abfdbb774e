//! The list of all calls, each with its output.

use super::*;

/// What the server sends back.
pub type Answer = Result<Reply, Refusal>;

/// The HCA server, as a channel's other end.
pub enum Hca {}

impl softib_ipc::channel::Protocol for Hca {
    const SERVICE: &'static str = "hca";
    type Request = Request;
    type Reply = Answer;
}

softib_ipc::calls! {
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
