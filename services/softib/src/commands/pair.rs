//! `softib pair`: a server and its client.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use rustix::fs::{MemfdFlags, memfd_create};
use softib_runtime::Host;

use super::wait::POLL_INTERVAL;
use crate::options::FabricOptions;
use crate::session::{GRACE, Session};
use crate::{listeners, text};

const PATIENCE_BEFORE_A_HINT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Pair {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    fabric: FabricOptions,
}

impl Pair {
    pub fn run(self) -> Result<ExitCode> {
        let design = self.fabric.design()?;
        let (Some(first), Some(second)) =
            (design.hosts.get(0).cloned(), design.hosts.get(1).cloned())
        else {
            bail!("`pair` needs a topology with two hosts");
        };
        let mut session = Session::start(design)?;
        crate::doctor::warn_about(&self.command[0], session.location());

        // The server's output waits for the client's, so that their tables do not mix.
        let mut output = File::from(memfd_create("softib-output", MemfdFlags::CLOEXEC)?);
        let mut command = session.command(&first, &self.command);
        command.stdin(Stdio::null()).stdout(output.try_clone()?);
        let server = session.spawn(command)?;

        let status = match wait_until_listening(&mut session, server, &first) {
            Ok(()) => {
                let mut command = session.command(&second, &self.command);
                command.arg(&first.name);
                let client = session.spawn(command)?;
                wait_for_both(&mut session, [(client, &second), (server, &first)])
            }
            Err(status) => status,
        };
        if output.metadata()?.len() > 0 {
            text::say(format_args!("{} printed:", first.name));
            output.rewind()?;
            // A reader that has gone must not hide the commands' status.
            let _ = io::copy(&mut output, &mut io::stdout());
        }
        Ok(session.finish(status))
    }
}

/// Fails if the server ends first: with its status, unless that would look like success.
fn wait_until_listening(session: &mut Session, server: u32, host: &Host) -> Result<(), ExitStatus> {
    let mut hint_due = Some(Instant::now() + PATIENCE_BEFORE_A_HINT);
    loop {
        session.wait_for_any(&[server], Some(POLL_INTERVAL));
        if let Some(status) = session.status(server) {
            text::say(format_args!("the command on {} ended before it listened", host.name));
            return Err(if status.success() {
                ExitStatus::from_raw(libc::W_EXITCODE(1, 0))
            } else {
                status
            });
        }
        if listeners::in_family(session.location(), host, server) {
            return Ok(());
        }
        if hint_due.take_if(|due| Instant::now() >= *due).is_some() {
            text::say(format_args!("still waiting for {} to listen on TCP or rdma_cm", host.name));
        }
    }
}

/// The status of the first to fail. A client gets all the time it wants after its server has
/// succeeded; otherwise the survivor may be waiting for ever, and gets only a little.
fn wait_for_both(session: &mut Session, [client, server]: [(u32, &Host); 2]) -> ExitStatus {
    session.wait_for_any(&[client.0, server.0], None);
    let (ended, survivor) =
        if session.status(client.0).is_some() { (client, server) } else { (server, client) };
    let status = session.status(ended.0).unwrap_or_default();
    let unlimited = status.success() && survivor == client;
    session.wait_for_any(&[survivor.0], (!unlimited).then_some(GRACE));
    match session.status(survivor.0) {
        Some(last) if status.success() => last,
        Some(_) => status,
        None => {
            text::say(format_args!(
                "ending the command on {}, whose peer has finished",
                survivor.1.name
            ));
            status
        }
    }
}
