//! Safe Rust for SoftIB: verbs, management datagrams and connections.

mod error;
mod fabric;
pub mod raw;

pub use error::{Error, PostError, Queue, Result};
pub use fabric::{Fabric, Host, PrivateFabric};
/// The requests, answers and attributes that the HCA server deals in.
pub use softib_hca_protocol as protocol;
pub use softib_runtime::{Explanation, Location, Record, Severity};
pub use softib_wire::{Gid, Guid, Lid, Mtu, PKey, Psn, QKey, Qpn};
