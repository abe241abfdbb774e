//! The supervisor: it starts a fabric's servers, holds what must outlive them, and restarts them.
//!
//! [`Fabric::start`] runs in the process that wants a fabric. It starts the same binary again,
//! which calls [`supervise`]; that starts the binary once more for each [`Service`], which calls
//! [`Blueprint::serve`]. The supervisor never blocks on a server, so that none can take it down.

mod capture;
mod confinement;
mod control;
mod directory;
mod fabric;
mod faults;
mod logging;
mod plan;
mod policy;
pub mod processes;
mod readiness;
mod server;
mod service;
mod supervise;

pub use confinement::Reach;
pub use fabric::{Fabric, StartError};
pub use plan::{Blueprint, Lifetime, Plan};
pub use server::Service;
pub use supervise::supervise;

/// The hidden subcommand that must call [`supervise`].
pub const SUPERVISE_COMMAND: &str = "supervise";

/// The hidden subcommand that must call [`Blueprint::serve`] with its argument.
pub const SERVE_COMMAND: &str = "serve";

/// Marks a process that must not outlive the fabric whose directory is the value.
pub const OWNER_VARIABLE: &str = "SOFTIB_OWNER";
