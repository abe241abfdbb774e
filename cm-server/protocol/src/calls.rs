//! The list of all calls, each with its output.

use softib_ipc::channel::Protocol;

use crate::*;

pub enum ConnectionManager {}

impl Protocol for ConnectionManager {
    const SERVICE: &'static str = "cm";
    type Request = Request;
    type Reply = Answer;
}

/// What the server sends back.
pub type Answer = Result<Reply, Refusal>;

softib_ipc::calls! {
    CreateChannel -> ChannelHandle,
    DestroyChannel -> (),
    TakeEvent -> Option<Event>,

    CreateId -> IdHandle,
    DestroyId -> u32,
    Migrate -> u32,
    Query -> Details,
    SetOption -> (),

    Bind -> Details,
    Listen -> Details,
    ResolveAddress -> Details,
    ResolveRoute -> (),

    Lend -> (),
    Connect -> (),
    Accept -> (),
    Confirm -> (),
    Reject -> (),
    Disconnect -> (),
    PlanTransition -> Transition,
    Notify -> (),

    JoinMulticast -> MembershipHandle,
    LeaveMulticast -> u32,

    ListListeners -> Vec<Listener>,
    IsQuiet -> bool,
}
