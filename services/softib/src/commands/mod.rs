//! The subcommands.

mod activity;
mod capture;
mod demo;
mod device;
mod exec;
mod fault;
mod inspect;
mod lifecycle;
mod manual;
mod pair;
mod run;
mod topology;
mod wait;
mod web;
mod why;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Subcommand;
use softib_runtime::{Host, Hosts};
use softib_supervisor::{SERVE_COMMAND, SUPERVISE_COMMAND};

use crate::blueprint::BLUEPRINT;
use crate::doctor::Doctor;
use crate::options::FabricOptions;
use crate::text::suggestion;

#[derive(Subcommand)]
pub enum Command {
    /// Run a command on a private fabric, and exit with its status
    Run(run::Run),
    /// Run a command on the first host and, once it listens, `COMMAND FIRST_HOST` on the second
    Pair(pair::Pair),
    /// Start a lasting fabric
    Up(lifecycle::Up),
    /// End the current fabric
    Down,
    /// Run a command on a host of the current fabric
    Exec(exec::Exec),
    /// Wait until something listens on a port, on TCP or rdma_cm
    Wait(wait::Wait),
    /// Show the current fabric's services
    Status(inspect::Format),
    /// List the current fabric's hosts and their addresses
    Hosts(inspect::Format),
    /// Explain the current fabric's recent failures
    Why(why::Why),
    /// Write the current fabric's packets to a file, until interrupted
    Capture(capture::Capture),
    /// List who holds which queue pair, in what state, connected to whom
    Ls(inspect::Format),
    /// Show the current fabric's traffic, second by second
    Top(activity::Top),
    /// Print the current fabric's metrics in Prometheus's format
    Metrics,
    /// Serve a live page of the current fabric, and its metrics
    Web(web::Web),
    /// Check a topology, and summarise or draw it
    Topology(topology::Topology),
    /// Break something in the current fabric; list or clear what is broken
    Fault(fault::Fault),
    /// List, plug in or unplug the current fabric's adapters
    #[command(subcommand)]
    Device(device::Device),
    /// Kill a service and wait for its replacement; its clients carry on
    Restart {
        /// A name that `softib status` lists
        service: String,
    },
    /// Take a short tour that moves and checks real data
    Demo,
    /// Check what on this machine can get in SoftIB's way
    Doctor(Doctor),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, in roff
    Manual,
    /// Start a private fabric, print its directory, and keep it until standard input has a line or closes
    #[command(hide = true)]
    Hold(FabricOptions),
    #[command(hide = true, name = SUPERVISE_COMMAND)]
    Supervise,
    #[command(hide = true, name = SERVE_COMMAND)]
    Serve { service: String },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(run) => return run.run(),
            Self::Pair(pair) => return pair.run(),
            Self::Doctor(doctor) => return doctor.run(),
            Self::Up(up) => up.run()?,
            Self::Down => lifecycle::down()?,
            Self::Exec(exec) => exec.run()?,
            Self::Wait(wait) => wait.run()?,
            Self::Status(format) => inspect::status(format)?,
            Self::Hosts(format) => inspect::hosts(format)?,
            Self::Why(why) => why.run()?,
            Self::Topology(topology) => topology.run()?,
            Self::Fault(fault) => fault.run()?,
            Self::Device(device) => device.run()?,
            Self::Restart { service } => lifecycle::restart(&service)?,
            Self::Capture(capture) => capture.run()?,
            Self::Ls(format) => activity::list(format)?,
            Self::Top(top) => top.run()?,
            Self::Metrics => activity::metrics()?,
            Self::Web(web) => web.run()?,
            Self::Completions { shell } => manual::completions(shell)?,
            Self::Demo => demo::run()?,
            Self::Manual => manual::page()?,
            Self::Hold(options) => lifecycle::hold(options)?,
            Self::Supervise => {
                softib_supervisor::supervise(&BLUEPRINT).map_err(|error| anyhow!("{error}"))?
            }
            Self::Serve { service } => serve(&service)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn serve(name: &str) -> Result<()> {
    BLUEPRINT.serve(name).map_err(|error| anyhow!("{name}: {error}"))
}

pub fn find_host(hosts: &Hosts, name: &str) -> Result<Host> {
    let hint = || suggestion(name, hosts.iter().map(|host| &*host.name));
    hosts.find(name).cloned().map_err(|error| anyhow!("{error}{}", hint()))
}
