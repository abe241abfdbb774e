//! What the HCA server and its clients say to one another.

mod control;
pub mod queues;
pub mod rules;

pub use control::*;
