//! Channels, capabilities and state that outlives a process.

pub mod memory;
pub mod store;
