//! The HCA server: adapters, transports and the data path.

pub mod engine;
pub mod state;
