//! Safe Rust for SoftIB: verbs, management datagrams, connections and DAT.
//!
//! Start from a [`Fabric`], take one of its [`Host`]s, and open an adapter as a [`Context`].
//!
//! ```no_run
#![doc = include_str!("../examples/two_hosts.rs")]
//! ```

pub mod cm;
pub mod dat;
mod error;
mod fabric;
pub mod mad;
pub mod raw;
mod verbs;

pub use error::{Error, PostError, Queue, Result};
pub use fabric::{Fabric, Host, Injected, PrivateFabric};
/// What [`Error::errno`] returns.
pub use rustix::io::Errno;
/// The requests, answers and attributes that the HCA server deals in.
pub use softib_hca_protocol as protocol;
pub use softib_hca_protocol::queues::{Access, Cause, CompletionOpcode, Route, Status};
pub use softib_hca_protocol::{
    Event, EventKind, QueuePairKind, QueuePairState, Refusal, WindowKind,
};
pub use softib_runtime::fault::{Fault, FaultState, FaultStatus};
pub use softib_runtime::{Explanation, FabricError, Location, Record, Severity};
pub use softib_wire::{Gid, Guid, Lid, Mtu, PKey, Psn, QKey, Qpn};
pub use verbs::*;
