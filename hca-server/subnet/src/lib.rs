//! The subnet's nodes, ports, links and forwarding tables.
//!
//! A [`Subnet`] is one sparse shared memory of atomic words. The supervisor builds it from a
//! [`Description`] and holds it; the MAD server's agents write it; the HCA server finds routes in
//! it and counts their traffic. Nobody takes a lock.
//!
//! A writer may die at any instruction. So every change takes effect with the store of one word,
//! or is a series of such changes that is safe to repeat, and whatever follows from a change (a
//! port's physical state, a switch's `PortStateChange`) is computed when it is read. Only the
//! announcement of a change can be lost, and [`Subnet::recover`] makes up for that.

mod build;
mod counters;
mod description;
mod forwarding;
mod host;
mod hotplug;
mod layout;
mod link;
mod node;
mod port;
mod port_tables;
mod preconfigure;
mod rate;
mod route;
mod settings;
pub mod shortest_paths;
mod status;
mod subnet;
mod watch;

pub use build::BuildError;
pub use counters::Counter;
pub use description::*;
pub use forwarding::PortMask;
pub use host::Host;
pub use hotplug::PlugError;
pub use layout::limits;
pub use link::{PhysicalState, PortState, StateError};
pub use node::{Node, NodeId};
pub use port::{Port, PortId};
pub use port_tables::ArbitrationTable;
pub use rate::{LinkRate, LinkSpeed, LinkWidth};
pub use route::{Flow, Hop, Loss, LossCause, Route, Tree};
pub use settings::{PortSettings, SwitchSettings};
pub use softib_runtime::LinkLayer;
pub use status::{PortChanges, PortStatus};
pub use subnet::Subnet;
pub use watch::{Watch, Watcher};

#[cfg(test)]
mod tests;
