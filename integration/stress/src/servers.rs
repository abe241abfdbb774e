//! Finding and killing a fabric's servers.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use softib_runtime::control::{ServiceState, ServiceStatus};
use softib_sdk::Fabric;

use crate::PATIENCE;

/// A server's present process.
pub struct Process {
    pub status: ServiceStatus,
    handle: OwnedFd,
}

pub fn names(fabric: &Fabric) -> Result<Vec<String>> {
    Ok(fabric.location().status()?.services.into_iter().map(|service| service.name).collect())
}

/// Waits until the service has a process that is `wanted`.
pub fn find(
    fabric: &Fabric,
    name: &str,
    wanted: impl Fn(&ServiceStatus) -> bool,
) -> Result<Process> {
    let start = Instant::now();
    loop {
        let found = status(fabric, name)?;
        ensure!(found.state != ServiceState::Failed, "`{name}` has failed for good");
        let pid =
            found.pid.filter(|_| wanted(&found)).and_then(|pid| Pid::from_raw(pid.cast_signed()));
        if let Some(pid) = pid
            && let Ok(handle) = pidfd_open(pid, PidfdFlags::empty())
            // The number may have gone to another process before it was opened.
            && status(fabric, name)?.pid == found.pid
        {
            return Ok(Process { status: found, handle });
        }
        ensure!(start.elapsed() < PATIENCE, "`{name}` did not come back");
        std::thread::sleep(Duration::from_micros(500));
    }
}

pub fn is_ready(service: &ServiceStatus) -> bool {
    service.state == ServiceState::Ready
}

fn status(fabric: &Fabric, name: &str) -> Result<ServiceStatus> {
    let mut services = fabric.location().status()?.services.into_iter();
    services
        .find(|service| service.name == name)
        .with_context(|| format!("there is no service `{name}`"))
}

impl Process {
    pub fn kill(&self) -> Result<()> {
        Ok(pidfd_send_signal(&self.handle, Signal::KILL)?)
    }
}

/// Fails if a server has died of anything but a kill. Recovery would otherwise hide that.
pub fn check_none_crashed(fabric: &Fabric) -> Result<()> {
    let mut explanations = fabric.explanations()?.into_iter().map(|record| record.explanation);
    let was_killed = |text: &str| text.contains("SIGKILL") || text.contains("on request");
    let crash = explanations.find(|it| it.rule.starts_with("service-") && !was_killed(&it.text));
    crash.map_or(Ok(()), |crash| Err(anyhow::anyhow!(crash.text)))
}
