//! DAT, the Direct Access Transport: endpoints that connect by address and report through
//! dispatchers.
//!
//! ```no_run
#![doc = include_str!("../../examples/dat.rs")]
//! ```
//!
//! The DAT server checks the rules and makes the connections. Posts and their completions go
//! straight to the adapter's rings, with no call to that server and no allocation.
//!
//! Objects are shared handles, and thread-safe. `free` can be refused; dropping the last clone frees
//! the object too, and what it uses lives at least as long. Events name objects by their
//! [`ObjectId`]. No thread is started: a waiting thread looks after all of its adapter's events.

mod adapter;
mod cookies;
mod dispatcher;
mod endpoint;
mod error;
mod event;
mod memory;
mod notifier;
mod queues;
mod record;
mod service_point;
mod session;
mod shared_queue;
mod sleep;
mod transfer;
mod watermarks;

pub use adapter::{Adapter, Manner, Zone};
pub use dispatcher::Dispatcher;
pub use endpoint::{Endpoint, Parts, Posted};
pub use error::{Error, Result};
pub use event::{Alarm, Completion, Event, Operation};
pub use memory::{Binding, LocalRegion, Memory, Privileges, RemoteRegion};
pub use notifier::Notifier;
pub use service_point::ServicePoint;
pub use shared_queue::{SharedQueue, SharedQueueStatus};
pub use softib_dapl_protocol::{
    ACCEPT_DATA_BYTES, Address, CompletionFlags, ConnectionChange, ConnectionEvent,
    ConnectionRequest, EndpointAttributes, EndpointState, EndpointStatus, Failure, Kind,
    NO_WATERMARK, ObjectId, Quality, REJECT_DATA_BYTES, REQUEST_DATA_BYTES, Refusal, Role, Status,
    Streams, Subtype, Watermarks,
};
/// A range of registered memory, with its local or its remote key.
pub use softib_hca_protocol::queues::Piece as Segment;
pub use transfer::Transfer;
