//! What every experiment is given: the machine, the product, and how long to work.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// After this long, a command counts as hung.
const COMMAND_SECONDS: &str = "120";

pub struct Bench {
    softib: PathBuf,
    smoke: bool,
    cpus: Vec<usize>,
}

impl Bench {
    pub fn new(softib: Option<PathBuf>, smoke: bool) -> Result<Self> {
        let softib = match softib {
            Some(softib) => softib,
            None => std::env::current_exe()?.with_file_name("softib"),
        };
        let allowed = sched_getaffinity(None)?;
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        Ok(Self { softib, smoke, cpus })
    }

    pub fn softib(&self) -> &Path {
        &self.softib
    }

    pub fn is_smoke(&self) -> bool {
        self.smoke
    }

    pub fn cpu_count(&self) -> usize {
        self.cpus.len()
    }

    /// The `index`th CPU that the benchmark may use, counting round.
    pub fn cpu(&self, index: usize) -> usize {
        self.cpus[index % self.cpus.len()]
    }

    /// `full`, or a small part of it in a smoke run.
    pub fn count(&self, full: usize) -> usize {
        if self.smoke { (full / 500).max(10).min(full) } else { full }
    }

    /// How long a timed loop runs.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(if self.smoke { 20 } else { 400 })
    }

    /// Calls `batch`, which says how much it did, for [`Self::duration`]. Returns that a second.
    pub fn rate(&self, mut batch: impl FnMut() -> Result<usize>) -> Result<f64> {
        batch()?; // Faults the pages in.
        let (start, mut done) = (Instant::now(), 0);
        while start.elapsed() < self.duration() {
            done += batch()?;
        }
        Ok(done as f64 / start.elapsed().as_secs_f64())
    }

    /// Runs `softib` with `arguments` and returns what it printed.
    pub fn run_softib(&self, arguments: &[&str]) -> Result<String> {
        let output = Command::new("timeout")
            .args(["--foreground", COMMAND_SECONDS])
            .arg(&self.softib)
            .args(arguments)
            .stdin(Stdio::null())
            .output()
            .context("cannot run `timeout`")?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr);
        let command = arguments.join(" ");
        ensure!(output.status.success(), "softib {command}: {}\n{stdout}{stderr}", output.status);
        Ok(stdout)
    }

    /// Runs a shell script on the first host of a fabric with a network namespace of its own.
    pub fn run_script(&self, fabric_options: &[&str], script: &str) -> Result<String> {
        let command = ["--", "sh", "-ec", script];
        self.run_softib(&[&["run", "--isolate"], fabric_options, &command].concat())
    }
}

/// Keeps the calling thread on one CPU.
pub fn pin(cpu: usize) -> rustix::io::Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)
}
