//! The control path: every verb that is a call to the server.
//!
//! A new connection can ask about its host's adapters. [`Open`] makes it a *context*: one open
//! adapter, which holds every object that is then made through it. Each request is a struct that
//! implements [`Call`]; the server answers with the call's output or with a [`Refusal`].
//!
//! Numbers of flags and enumerations equal libibverbs', wherever libibverbs has them.

#[macro_use]
mod macros;

mod adapter;
mod calls;
mod completion_queue;
mod domain;
mod event;
mod lending;
mod memory;
mod object;
mod queue_pair;
mod refusal;
mod shared_receive_queue;
mod transitions;

pub use adapter::*;
pub use calls::*;
pub use completion_queue::*;
pub use domain::*;
pub use event::*;
pub use lending::*;
pub use memory::*;
pub use object::*;
pub use queue_pair::*;
pub use refusal::*;
pub use shared_receive_queue::*;
pub use transitions::*;
