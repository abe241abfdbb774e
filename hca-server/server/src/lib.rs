//! The HCA server: adapters, transports and the data path.

pub mod state;
