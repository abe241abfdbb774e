//! What the HCA server and its clients say to one another.

#[macro_use(messages)]
extern crate softib_ipc;

mod control;
pub mod queues;
pub mod rules;

pub use control::*;
