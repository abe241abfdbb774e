//! InfiniBand packet and management datagram formats: pure, without I/O.

mod names;

pub use names::*;
