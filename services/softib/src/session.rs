//! A private fabric and the commands that run on it. When it ends, none of their processes stays.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Signal, WaitOptions, getpid, set_child_subreaper};
use softib_cm_protocol::IsQuiet;
use softib_runtime::{Host, Hosts, Location, Logbook};
use softib_supervisor::{Fabric, Lifetime, OWNER_VARIABLE, processes};

use crate::launch::{self, LaunchError};
use crate::options::{Design, tell_seed};
use crate::signals::Signals;
use crate::{connection_manager, explanations, text};

/// How long a command may take to end by itself once it has lost its peer or its fabric.
pub const GRACE: Duration = Duration::from_secs(5);
const TIME_TO_OBEY_SIGTERM: Duration = Duration::from_secs(2);
const TIME_TO_DISCONNECT: Duration = Duration::from_secs(5);
const LONG_SLEEP: Duration = Duration::from_secs(3600);
const SHORT_SLEEP: Duration = Duration::from_millis(20);

pub struct Session {
    fabric: Fabric,
    hosts: Hosts,
    logbook: Logbook,
    signals: Signals,
    /// By process, the commands that were started, and how they ended.
    commands: HashMap<u32, Option<ExitStatus>>,
    fabric_lost: Option<Instant>,
    violations_fail: bool,
    is_on_network: bool,
}

impl Session {
    pub fn start(design: Design) -> Result<Self> {
        // Orphans become our children, so that we can find and end them.
        set_child_subreaper(Some(getpid()))?;
        let (hosts, violations_fail) = (design.hosts.clone(), design.settings.strict);
        let is_on_network = design.settings.binding.is_some();
        let fabric = design.start(&Fabric::private_location()?, Lifetime::Private)?;
        let logbook = fabric.location().logbook()?;
        let (signals, commands) = (Signals::take(), HashMap::new());
        Ok(Self {
            fabric,
            hosts,
            logbook,
            signals,
            commands,
            fabric_lost: None,
            violations_fail,
            is_on_network,
        })
    }

    pub fn location(&self) -> &Location {
        self.fabric.location()
    }

    pub fn command(&self, host: &Host, words: &[OsString]) -> Command {
        let mut command = launch::command(self.location(), host, words);
        command.env(OWNER_VARIABLE, self.location().directory());
        self.signals.prepare(&mut command);
        command
    }

    /// Returns the new process's ID.
    pub fn spawn(&mut self, mut command: Command) -> Result<u32, LaunchError> {
        let pid = command.spawn().map_err(|error| LaunchError::new(&command, error))?.id();
        self.commands.insert(pid, None);
        Ok(pid)
    }

    /// How a command ended, if it has.
    pub fn status(&self, pid: u32) -> Option<ExitStatus> {
        self.commands.get(&pid).copied().flatten()
    }

    /// Waits until one of `pids` has ended, or for `patience` if there is a limit to it.
    pub fn wait_for_any(&mut self, pids: &[u32], patience: Option<Duration>) {
        let deadline = patience.map(|patience| Instant::now() + patience);
        while pids.iter().all(|&pid| self.status(pid).is_none()) {
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                return;
            }
            let mut timeout = deadline.map_or(LONG_SLEEP, |deadline| deadline - now);
            if let Some(lost) = self.fabric_lost {
                timeout = timeout.min(SHORT_SLEEP);
                if now >= lost + GRACE {
                    self.signal_commands(Signal::KILL);
                }
            }
            self.sleep(timeout);
        }
    }

    /// Ends what still runs, says what the logbook knows, and gives the status to exit with.
    pub fn finish(mut self, status: ExitStatus) -> ExitCode {
        self.end_children();
        if self.is_on_network {
            self.wait_for_disconnects();
        }
        if self.violations_fail {
            self.wait_for_last_reports();
        }
        tell_seed(self.location());
        let violated = self.violations_fail && self.logbook.violations() > 0;
        let failed = violated || !status.success();
        explanations::summarise(&self.logbook, &self.hosts, failed, self.violations_fail);
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        if violated && code == 0 { ExitCode::FAILURE } else { ExitCode::from(code as u8) }
    }

    /// A peer on another machine would wait for ever for a disconnect that went with the fabric.
    /// A signal ends the wait.
    fn wait_for_disconnects(&mut self) {
        let deadline = Instant::now() + TIME_TO_DISCONNECT;
        while Instant::now() < deadline
            && connection_manager::ask(self.location(), IsQuiet) == Some(false)
        {
            if self.signals.wait(SHORT_SLEEP).is_some() {
                return;
            }
        }
    }

    /// The HCA server reports a program's leaks when it sees the program off, which it does before
    /// it answers a client that connects later. A fabric that cannot be asked has no more to say.
    fn wait_for_last_reports(&self) {
        let fabric = softib_sdk::Fabric::at(self.location().clone()).ok();
        let _ = fabric.and_then(|fabric| fabric.hosts().next()).map(|host| host.adapters());
    }

    fn sleep(&mut self, timeout: Duration) {
        if let Some(received) = self.signals.wait(timeout).filter(|it| !it.from_terminal) {
            self.signal_commands(received.signal);
        }
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_pid().cast_unsigned();
            if let Some(ending @ None) = self.commands.get_mut(&pid) {
                *ending = Some(ExitStatus::from_raw(status.as_raw()));
            } else if pid == self.fabric.supervisor_pid() && self.fabric_lost.is_none() {
                text::say("the fabric's supervisor has ended");
                self.fabric_lost = Some(Instant::now());
            }
        }
    }

    fn signal_commands(&self, signal: Signal) {
        for (&pid, _) in self.commands.iter().filter(|(_, ending)| ending.is_none()) {
            processes::signal(pid, signal);
        }
    }

    /// Only a child's ID is sure not to be reused. Each one that dies leaves us its own children.
    fn end_children(&mut self) {
        let deadline = Instant::now() + TIME_TO_OBEY_SIGTERM;
        loop {
            let signal = if Instant::now() < deadline { Signal::TERM } else { Signal::KILL };
            let mut children = processes::children(std::process::id());
            children.retain(|&pid| {
                pid != self.fabric.supervisor_pid() && processes::signal(pid, signal)
            });
            if children.is_empty() {
                return;
            }
            self.sleep(SHORT_SLEEP);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end_children();
    }
}
