//! The fault-injection runner.
//!
//! A [`Workload`] does seeded random rounds of work on a fabric, and checks every byte, order and
//! sum. A [`Storm`] runs all of them at once while packets are lost and servers are killed.
//! [`sweep`] repeats one round with a server dying at each of its crash points in turn.

mod dice;
mod servers;
mod storm;
mod sweep;
mod weather;
mod workloads;

use std::time::Duration;

pub use storm::{Storm, Tally};
pub use sweep::sweep;
pub use workloads::{Bug, Kind, Setting, Workload};

/// Nothing takes this long unless it hangs.
const PATIENCE: Duration = Duration::from_secs(150);
