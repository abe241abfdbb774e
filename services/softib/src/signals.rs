//! Signals, taken one at a time by the main thread instead of by handlers.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{mem, ptr};

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

const PASSED_ON: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// A signal meant for the commands that we run.
pub struct Received {
    pub signal: Signal,
    /// The terminal sends to our whole process group, so the commands have had it already.
    pub from_terminal: bool,
}

pub struct Signals {
    taken: libc::sigset_t,
    earlier_mask: libc::sigset_t,
}

/// An inherited order to ignore `SIGCHLD` would make the kernel discard children's statuses.
pub fn keep_exit_statuses() {
    // SAFETY: the default action involves no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

impl Signals {
    /// Call it while the process has one thread. Signals that are ignored, as under `nohup`, stay so.
    pub fn take() -> Self {
        // SAFETY: all zeros is a valid `sigset_t` and `sigaction`, every pointer is to a live
        // local, and no action is installed.
        unsafe {
            let mut signals = Self { taken: mem::zeroed(), earlier_mask: mem::zeroed() };
            libc::sigemptyset(&mut signals.taken);
            for signal in PASSED_ON.into_iter().chain([Signal::CHILD]) {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal.as_raw(), ptr::null(), &mut action);
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(&mut signals.taken, signal.as_raw());
                }
            }
            libc::sigprocmask(libc::SIG_BLOCK, &signals.taken, &mut signals.earlier_mask);
            signals
        }
    }

    /// Sleeps until a signal comes, a child ends or the time is up.
    pub fn wait(&self, timeout: Duration) -> Option<Received> {
        let timeout =
            libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos() as _ };
        // SAFETY: all zeros is a valid `siginfo_t`, and every pointer is to a live value.
        let (number, details) = unsafe {
            let mut details: libc::siginfo_t = mem::zeroed();
            (libc::sigtimedwait(&self.taken, &mut details, &timeout), details)
        };
        let signal = PASSED_ON.into_iter().find(|signal| signal.as_raw() == number)?;
        Some(Received { signal, from_terminal: details.si_code == libc::SI_KERNEL })
    }

    /// Makes `command` start with the signal mask that we found, and die if we are killed.
    pub fn prepare(&self, command: &mut Command) {
        let (mask, parent) = (self.earlier_mask, getpid());
        // SAFETY: the closure makes only system calls, which are safe between `fork` and `exec`.
        unsafe {
            command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
                set_parent_process_death_signal(Some(Signal::KILL))?;
                if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
            });
        }
    }
}
