//! `softib run`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::find_host;
use crate::options::FabricOptions;
use crate::session::Session;

#[derive(Args)]
pub struct Run {
    /// The host to run on [default: the first]
    #[arg(long)]
    host: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    fabric: FabricOptions,
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let design = self.fabric.design()?;
        let host = match &self.host {
            Some(name) => find_host(&design.hosts, name)?,
            None => design.hosts.get(0).context("the topology has no host")?.clone(),
        };
        let mut session = Session::start(design)?;
        crate::doctor::warn_about(&self.command[0], session.location());
        let pid = session.spawn(session.command(&host, &self.command))?;
        session.wait_for_any(&[pid], None);
        let status = session.status(pid).unwrap_or_default();
        Ok(session.finish(status))
    }
}
