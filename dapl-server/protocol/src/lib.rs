//! What the DAT server and its clients say to one another.
//!
//! One connection is one open interface adapter. The client makes its own verbs objects; the server
//! keeps a record of each DAT object, checks every rule that concerns more than a transfer, and
//! connects the queue pairs that it is lent. Every request is a struct that implements [`Call`], and
//! is answered at once. Whatever takes longer ends in a [`Notice`].
//!
//! Numbers of flags and enumerations equal those of the DAT 2.0 headers.

#[macro_use(messages)]
extern crate softib_ipc;

/// Messages that can be stored too.
macro_rules! plain {
    ($($item:item)*) => {$(
        messages! {
            #[derive(Copy, Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
            #[repr(C)]
            $item
        }
    )*};
}

/// A set of flags. Unknown bits survive the trip, so that the server can refuse them.
macro_rules! flags {
    ($($(#[$meta:meta])* pub struct $name:ident { $($flags:tt)* })*) => {$(
        plain! {
            $(#[$meta])*
            pub struct $name(u32);
        }

        bitflags::bitflags! {
            impl $name: u32 { $($flags)* }
        }
    )*};
}

mod calls;
mod endpoint;
mod notice;
mod object;
mod refusal;
mod requests;
mod status;

pub use calls::*;
pub use endpoint::*;
pub use notice::*;
pub use object::*;
pub use refusal::*;
pub use requests::*;
pub use status::*;
