//! A fabric as the process that started it holds it.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::net::Shutdown;
use softib_ipc::parcel;
use softib_runtime::Location;

use crate::plan::Report;
use crate::{Lifetime, Plan, SUPERVISE_COMMAND, directory, processes};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Failed(String),
    #[error("cannot start the supervisor: {0}")]
    Io(#[from] io::Error),
}

/// Dropping it ends a private fabric, and waits until nothing of it is left.
pub struct Fabric {
    location: Location,
    supervisor: Child,
    /// The supervisor of a private fabric ends it when this closes, however that comes about.
    lifeline: OwnedFd,
    stays: bool,
}

impl Fabric {
    pub fn private_location() -> io::Result<Location> {
        directory::private_location()
    }

    /// Removes the directory of a fabric whose supervisor was killed.
    pub fn remove_if_abandoned(location: &Location) {
        directory::remove_if_abandoned(location);
    }

    /// Returns once every service is ready.
    pub fn start(
        plan: &Plan,
        subnet: BorrowedFd,
        capture: Option<BorrowedFd>,
    ) -> Result<Self, StartError> {
        let (lifeline, far_end) = parcel::socket_pair()?;
        let lasting = plan.lifetime == Lifetime::Lasting;
        // Its own process group keeps Ctrl-C from the fabric. It stays in our session, because the
        // scheduler lets a client hand its core to an engine only inside one session.
        let supervisor = processes::this_program_in(&plan.settings)
            .arg(SUPERVISE_COMMAND)
            .process_group(0)
            .stdin(far_end)
            .stdout(Stdio::null())
            .stderr(if lasting { Stdio::null() } else { Stdio::inherit() })
            .spawn()?;
        let mut fabric = Self { location: plan.location(), supervisor, lifeline, stays: false };
        parcel::send(&fabric.lifeline, plan, &[&[subnet], capture.as_slice()].concat())?;
        match parcel::receive(&fabric.lifeline)?.0 {
            Report::Up => fabric.stays = lasting,
            Report::Failed(reason) => return Err(StartError::Failed(reason)),
        }
        Ok(fabric)
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn supervisor_pid(&self) -> u32 {
        self.supervisor.id()
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if !self.stays {
            let _ = rustix::net::shutdown(&self.lifeline, Shutdown::Both);
            let _ = self.supervisor.wait();
            directory::remove_if_abandoned(&self.location);
        }
    }
}
