//! InfiniBand packet and management datagram formats: pure, without I/O.

pub mod cm;
pub mod grh;
mod layout;
pub mod mad;
mod names;
pub mod packet;
pub mod sa;

pub use layout::*;
pub use names::*;
