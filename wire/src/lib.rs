//! InfiniBand packet and management datagram formats: pure, without I/O.

pub mod cm;
mod layout;
pub mod mad;
mod names;

pub use layout::*;
pub use names::*;
