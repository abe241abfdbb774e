//! The list of all calls, each with its output.

use softib_ipc::channel::Protocol;

use crate::*;

pub enum ConnectionManager {}

impl Protocol for ConnectionManager {
    const SERVICE: &'static str = "cm";
    type Request = Request;
    type Reply = Answer;
}

/// A request, tied to the type of its answer.
pub trait Call: Into<Request> {
    type Output;

    /// Takes this call's output from a reply; `None` if the reply is to another call.
    fn output(reply: Reply) -> Option<Self::Output>;
}

/// What the server sends back.
pub type Answer = Result<Reply, Refusal>;

macro_rules! calls {
    ($($call:ident -> $output:ty,)*) => {
        messages! {
            pub enum Request {
                $($call($call),)*
            }

            #[allow(clippy::large_enum_variant, reason = "a reply lives only for its call")]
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
            }
        )*
    };
}

calls! {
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
}
