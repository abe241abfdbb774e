//! A protocol's list of calls.

/// Types that travel in requests and replies.
#[macro_export]
macro_rules! messages {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        $item
    )*};
}

/// From lines of `Call -> Output,` makes a protocol's `Request` and `Reply`, and its trait `Call`,
/// which ties each request to the type of its answer.
#[macro_export]
macro_rules! calls {
    ($($call:ident -> $output:ty,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        pub enum Request {
            $($call($call),)*
        }

        #[derive(Clone, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
        #[allow(clippy::large_enum_variant, reason = "a reply lives only for its call")]
        pub enum Reply {
            $($call($output),)*
        }

        impl Request {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$call(_) => stringify!($call),)*
                }
            }
        }

        /// A request, tied to the type of its answer.
        pub trait Call: Into<Request> {
            type Output;

            /// Takes this call's output from a reply; `None` if the reply is to another call.
            fn output(reply: Reply) -> Option<Self::Output>;

            fn reply(output: Self::Output) -> Reply;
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
