//! The HCA server's verbs, through the SDK.

mod adapters;
mod asynchronous;
pub mod bad_input;
pub mod bridge;
mod completions;
mod connected;
mod crashes;
mod datagrams;
mod examples;
mod keys;
mod limits;
mod memory;
mod ownership;
mod pages;
pub mod rig;
pub mod scenarios;
mod sharing;
mod states;
