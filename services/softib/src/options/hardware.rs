//! `--device`: an adapter of the machine, in place of simulated ones.

use anyhow::Result;
use softib_runtime::RealAdapter;
use softib_supervisor::Service;

/// The options that describe or disturb a simulation.
pub const EXCLUDED: [&str; 9] =
    ["topology", "link", "bind", "sm", "profile", "strict", "faults", "capture", "isolate"];

#[cfg(feature = "hardware")]
pub const SERVICES: &[Service] = {
    use softib_supervisor::Reach;
    &[
        Service { name: "hca", reach: Reach::RealAdapter, serve: softib_hardware::hca::serve },
        Service { name: "cm", reach: Reach::RealAdapter, serve: softib_hardware::cm::serve },
    ]
};

#[cfg(not(feature = "hardware"))]
pub const SERVICES: &[Service] = &[];

#[cfg(feature = "hardware")]
pub fn find(name: &str) -> Result<RealAdapter> {
    Ok(softib_hardware::probe(name)?)
}

#[cfg(not(feature = "hardware"))]
pub fn find(_: &str) -> Result<RealAdapter> {
    anyhow::bail!(
        "this `softib` was built without `--device`, so that it needs no RDMA library; build one \
         with `cargo install --locked --path services/softib --features hardware`"
    )
}
