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

/// A request, tied to the type of its answer.
pub trait Call: Into<Request> {
    type Output;

    /// Takes this call's output from a reply; `None` if the reply is to another call.
    fn output(reply: Reply) -> Option<Self::Output>;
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
            }
        )*
    };
}

calls! {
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

    Listen -> (ObjectId, u64),
    Accept -> (),
    Reject -> (),
    HandOff -> (),
}
