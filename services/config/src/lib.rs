//! Reads the files that describe a fabric, other than its topology. A mistake is refused with its
//! line.

mod bytes;
mod choices;
mod config;
pub mod fault_plan;
mod network;
pub mod profile;
mod source;

pub use choices::{Link, Manager};
pub use config::Config;
pub use network::parse_network;
pub use source::{ConfigError, Source};
