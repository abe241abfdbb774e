//! What the supervisor, the servers and their clients share at run time: a fabric's settings, its
//! place on the machine, its hosts' addresses and its logbook.

mod binding;
pub mod capture;
pub mod control;
pub mod environment;
mod explanation;
pub mod fault;
mod hosts;
mod location;
mod logbook;
mod profile;
mod real_adapter;
mod refused_verb;
mod settings;
mod spelling;
mod startup;

pub use binding::Binding;
pub use explanation::{Explanation, Record, Severity};
pub use hosts::{Host, Hosts, host_address, host_at};
pub use location::{FabricError, Location};
pub use logbook::{Logbook, LogbookReader};
pub use profile::Profile;
pub use real_adapter::RealAdapter;
pub use refused_verb::explain_refused_verb;
pub use settings::{DeviceLimits, LinkLayer, Quotas, Settings, SubnetManager};
pub use spelling::suggestion;
pub use startup::{Handover, Outcome, Readiness, Startup};
