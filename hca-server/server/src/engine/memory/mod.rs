//! Clients' memory: the keys that guard it, and the copies into and out of it.

mod keys;
mod mover;
mod process;

pub(super) use mover::{Buffers, Fault, Mover, Order, Span};
pub use process::Process;
