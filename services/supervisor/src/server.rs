//! The first steps of a server's process.

use std::ffi::CString;
use std::os::fd::AsFd;

use rustix::net::sockopt::socket_peercred;
use rustix::process::{Signal, getppid, set_parent_process_death_signal};
use softib_runtime::{Explanation, Outcome, Severity, Startup};

use crate::confinement::confine;
use crate::{Blueprint, Reach, logging};

pub struct Service {
    pub name: &'static str,
    pub reach: Reach,
    pub serve: fn(Startup) -> Outcome,
}

impl Blueprint {
    /// Takes the [`Startup`] that the supervisor sent to standard input, and serves.
    pub fn serve(&self, name: &str) -> Outcome {
        let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if Some(socket_peercred(&socket)?.pid) != getppid() {
            return Err("the supervisor has gone".into());
        }
        rustix::thread::set_name(&CString::new(format!("softib-{name}"))?)?;
        end_on_any_panic();
        logging::start()?;
        let startup = Startup::receive(socket)?;
        let service = self.services_of(&startup.settings).iter().find(|it| it.name == name);
        let service = service.ok_or("there is no such service")?;
        arm_crash_point(&startup.location.crash_point_file(name));
        let is_bound = service.reach == Reach::ClientMemory && startup.settings.binding.is_some();
        for lacking in confine(if is_bound { Reach::ClientMemoryAndUdp } else { service.reach }) {
            let text = format!("servers run without {lacking}");
            startup
                .logbook
                .record(Explanation::new("not-confined", text).severity(Severity::Warning));
        }
        (service.serve)(startup)
    }
}

/// The file is used up, so that the process which replaces this one lives.
fn arm_crash_point(file: &std::path::Path) {
    if let Ok(point) = std::fs::read_to_string(file)
        && std::fs::remove_file(file).is_ok()
    {
        softib_ipc::store::crash::arm(point.trim().parse().unwrap_or(0));
    }
}

/// A server with a dead thread is of no use, while a new process recovers everything. The main
/// thread unwinds first, so that its endpoint drops the client whose request was in hand.
fn end_on_any_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if std::thread::current().name() != Some("main") {
            std::process::exit(101);
        }
    }));
}
