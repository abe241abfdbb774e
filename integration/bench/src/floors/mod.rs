//! The floors: the barest programs that do the work which SoftIB cannot avoid.

mod copies;
mod exchanges;
mod process;

pub use copies::{memcpy, two_copies};
pub use exchanges::{Memory, futex_round_trip, hand_off, shared_memory_ping_pong};
pub use process::Child;
