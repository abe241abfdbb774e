//! `softib exec`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;

use anyhow::Result;
use clap::Args;
use softib_runtime::Location;

use super::find_host;
use crate::launch::{self, LaunchError};
use crate::{doctor, isolation};

#[derive(Args)]
pub struct Exec {
    /// Join the words and give them to `sh`, as `ssh` does; for launchers such as `mpirun`
    #[arg(long)]
    shell: bool,
    /// A name or address that `softib hosts` lists
    host: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Exec {
    /// Returns only if the command cannot be run.
    pub fn run(self) -> Result<()> {
        let location = enter_current_fabric()?;
        let host = find_host(&location.hosts()?, &self.host)?;
        let words = match self.shell {
            true => vec!["sh".into(), "-c".into(), self.command.join(OsStr::new(" "))],
            false => self.command,
        };
        doctor::warn_about(&words[0], &location);
        let mut command = launch::command(&location, &host, &words);
        let error = command.exec();
        Err(LaunchError::new(&command, error).into())
    }
}

/// Makes sure that the current fabric runs, and that this process shares its network.
pub fn enter_current_fabric() -> Result<Location> {
    let location = Location::current();
    let status = location.status()?;
    if status.isolated {
        isolation::join(status.pid)?;
    }
    Ok(location)
}
