//! What the CM server and its clients say to one another.
//!
//! A client makes event channels, and on each of them *identifiers*: librdmacm's `rdma_cm_id`.
//! Every request is a struct that implements [`Call`]; the server answers at once, with the call's
//! output or with a [`Refusal`]. Whatever takes longer ends in an [`Event`]. Events wait in the
//! server until [`TakeEvent`] asks for them, so that destroying or moving an identifier can take
//! its events along.

#[macro_use(messages)]
extern crate softib_ipc;

/// Messages that can be stored too.
macro_rules! plain {
    ($($item:item)*) => {$(
        messages! {
            #[derive(Copy, Default, zerocopy::FromBytes, zerocopy::IntoBytes)]
            #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
            #[repr(C)]
            $item
        }
    )*};
}

mod address;
mod calls;
mod event;
mod path;
mod refusal;
mod requests;

pub use address::*;
pub use calls::*;
pub use event::*;
pub use path::*;
pub use refusal::*;
pub use requests::*;
pub use softib_wire::cm::{LookupStatus, PortSpace, RejectReason};
