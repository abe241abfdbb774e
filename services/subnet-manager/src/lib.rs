//! The built-in subnet manager and administrator.
//!
//! It is an ordinary client of the MAD server, and learns and changes the subnet only through
//! MADs. The `manager` and the `administrator` are state machines without I/O or a clock, which
//! share one `model` of the subnet; `server` is the process around them.

mod administrator;
mod manager;
mod model;
mod server;

pub use server::serve;
