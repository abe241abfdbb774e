//! InfiniBand packet and management datagram formats: pure, without I/O.

mod layout;
pub mod mad;
mod names;

pub use layout::*;
pub use names::*;
