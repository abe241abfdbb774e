//! Trying a server's crash points one by one.

use anyhow::{Context, Result};
use fastrand::Rng;
use softib_sdk::Fabric;

use crate::{Workload, servers};

/// Rounds differ a little in how their work is batched, so one that passes every point proves
/// little. The sweep ends when this many have in a row.
const SURVIVALS: u32 = 2;

/// Starts `service` afresh and does the round that `seed` decides, again and again. The first time
/// the server dies at its first crash point, then at its second, and so on through its recovery
/// and the round. Returns how many points there were.
pub fn sweep(
    fabric: &Fabric,
    service: &str,
    workload: &mut dyn Workload,
    seed: u64,
) -> Result<u64> {
    let (mut point, mut survivals) = (1, 0);
    while survivals < SURVIVALS {
        let died = try_point(fabric, service, point, || workload.round(&mut Rng::with_seed(seed)));
        if died.with_context(|| format!("crash point {point} of `{service}`"))? {
            (point, survivals) = (point + 1, 0);
        } else {
            survivals += 1;
        }
    }
    fabric.location().restart(service)?;
    servers::check_none_crashed(fabric)?;
    Ok(point - 1)
}

/// Tells whether the server came to `point`.
fn try_point(
    fabric: &Fabric,
    service: &str,
    point: u64,
    round: impl FnOnce() -> Result<()>,
) -> Result<bool> {
    let before = servers::find(fabric, service, servers::is_ready)?.status.restarts;
    std::fs::write(fabric.location().crash_point_file(service), point.to_string())?;
    fabric.location().restart(service)?;
    round()?;
    Ok(servers::find(fabric, service, servers::is_ready)?.status.restarts > before + 1)
}
