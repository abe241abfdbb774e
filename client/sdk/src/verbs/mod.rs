//! Verbs in safe Rust.
//!
//! Each handle frees its object with its last clone, and keeps alive what that object depends on,
//! so handles may be dropped in any order.

mod address;
#[cfg(feature = "tokio")]
pub(crate) mod asynchronous;
mod channel;
mod completion_queue;
mod context;
mod domain;
mod memory;
mod object;
mod queue_pair;
mod shared_receive_queue;
mod subscription;
mod work;

pub use address::{Address, Endpoint};
#[cfg(feature = "tokio")]
pub use asynchronous::{AsyncQueuePair, CompletionStream, EventStream};
pub use channel::CompletionChannel;
pub use completion_queue::{CompletionQueue, CompletionQueueBuilder, SchedulingGroup};
pub use context::Context;
pub use domain::{DatagramDomain, ProtectionDomain, XrcDomain};
pub(crate) use memory::within;
pub use memory::{
    Area, Buffer, NewMemory, Region, RegionPool, RemoteSlice, ReservedKey, Slice, Window,
};
pub use object::Resource;
pub use queue_pair::{
    Changes, EndToEndContext, Membership, PathOptions, QueuePair, QueuePairBuilder, ReservedNumber,
};
pub use shared_receive_queue::SharedReceiveQueue;
pub use subscription::{Notice, Subscription};
pub use work::{Completion, Data, Failure, Part, Parts, Receive, Rejected, Request, Source};
