//! ibsim and SoftIB, each with the same fat tree, under OpenSM and `ibnetdiscover`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::bench::Bench;
use crate::row::{Experiment, Values};
use crate::rows::footprint::{fabric_processes, proportional_bytes};

/// Memory is counted from what a tree of this size takes.
const FEW_HOSTS: usize = 8;
const SMOKE_HOSTS: usize = 100;
const TOOL_SECONDS: &str = "600";

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Ibsim,
    SoftIb,
}

/// Gives the seconds of `load`, `opensm` and `ibnetdiscover`, and the bytes of `memory` per node.
pub fn managed_by_opensm(kind: Kind, hosts: usize) -> Experiment {
    Experiment::new(format!("{kind:?}, {hosts} hosts"), move |bench| {
        let (small, large) = (Tree::new(bench, FEW_HOSTS)?, Tree::new(bench, hosts)?);
        let (_, base_bytes) = measure(bench, kind, &small)?;
        let (mut values, bytes) = measure(bench, kind, &large)?;
        values.push(("memory", (bytes - base_bytes) / (large.nodes - small.nodes) as f64));
        Ok(values)
    })
}

/// Gives the seconds of the whole `start`, and the part of them that the `manager` adds.
pub fn managed_by_builtin(hosts: usize) -> Experiment {
    Experiment::new(format!("built-in manager, {hosts} hosts"), move |bench| {
        let tree = Tree::new(bench, hosts)?;
        let (_, unmanaged) = timed(|| Simulator::softib(bench, &tree, "none"))?;
        let (simulator, start) = timed(|| Simulator::softib(bench, &tree, "builtin"))?;
        let status = simulator.run(&["ibstat"])?;
        ensure!(status.contains("State: Active"), "the last host is not active:\n{status}");
        Ok(vec![("start", start), ("manager", (start - unmanaged).max(0.0))])
    })
}

fn measure(bench: &Bench, kind: Kind, tree: &Tree) -> Result<(Values, f64)> {
    let (simulator, load) = timed(|| match kind {
        Kind::Ibsim => Simulator::ibsim(tree),
        Kind::SoftIb => Simulator::softib(bench, tree, "none"),
    })?;
    let (_, opensm) = timed(|| simulator.run(&["opensm", "--once", "--log_file", "opensm.log"]))?;
    let log = fs::read_to_string(tree.directory.path().join("opensm.log"))?;
    ensure!(log.contains("SUBNET UP"), "OpenSM did not bring the subnet up:\n{log}");
    let (found, discovery) = timed(|| simulator.run(&["ibnetdiscover"]))?;
    ensure!(count_nodes(&found) == tree.nodes, "ibnetdiscover missed nodes");
    Ok((vec![("load", load), ("opensm", opensm), ("ibnetdiscover", discovery)], simulator.bytes()?))
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let began = Instant::now();
    Ok((work()?, began.elapsed().as_secs_f64()))
}

fn count_nodes(topology: &str) -> usize {
    topology.matches("\nvendid=").count()
}

/// A topology file, in a directory that also takes OpenSM's files.
struct Tree {
    directory: TempDir,
    nodes: usize,
    last_host: String,
}

impl Tree {
    fn new(bench: &Bench, hosts: usize) -> Result<Self> {
        let hosts = if bench.is_smoke() { hosts.min(SMOKE_HOSTS) } else { hosts };
        let text = bench.run_softib(&["topology", "--export", &format!("fat-tree:{hosts}")])?;
        let tree = Self {
            directory: TempDir::new()?,
            nodes: count_nodes(&text),
            last_host: format!("host{hosts}"),
        };
        fs::write(tree.file(), text)?;
        Ok(tree)
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join("topology")
    }
}

/// A running simulator, which ends when this is dropped.
struct Simulator {
    kind: Kind,
    process: Child,
    directory: PathBuf,
    /// What comes before a tool's name, to attach it.
    prefix: Vec<String>,
}

impl Simulator {
    fn ibsim(tree: &Tree) -> Result<Self> {
        let name = tree.directory.path().to_string_lossy().into_owned();
        let process = Command::new("ibsim")
            .args(["-s", "-n", "-N", "14000", "-S", "1700", "-P", "80000", "-L", "49152"])
            .arg(tree.file())
            .env("IBSIM_SOCKNAME", &name)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run ibsim")?;
        let library =
            format!("/usr/lib/{}-linux-gnu/umad2sim/libumad2sim.so", std::env::consts::ARCH);
        let prefix = vec![format!("IBSIM_SOCKNAME={name}"), format!("LD_PRELOAD={library}")];
        let mut simulator =
            Self { kind: Kind::Ibsim, process, directory: tree.directory.path().into(), prefix };
        while !fs::read_to_string("/proc/net/unix")?.contains(&format!("@{name}:ctl")) {
            ensure!(simulator.process.try_wait()?.is_none(), "ibsim could not load the tree");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(simulator)
    }

    fn softib(bench: &Bench, tree: &Tree, manager: &str) -> Result<Self> {
        let process = Command::new(bench.softib())
            .args(["hold", "--sm", manager, "--topology"])
            .arg(tree.file())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut simulator = Self {
            kind: Kind::SoftIb,
            process,
            directory: tree.directory.path().into(),
            prefix: Vec::new(),
        };
        let output = BufReader::new(simulator.process.stdout.take().context("no pipe")?);
        let fabric = output.lines().next().context("the fabric did not start")??;
        let softib = std::path::absolute(bench.softib())?.to_string_lossy().into_owned();
        simulator.prefix = vec![
            format!("SOFTIB_FABRIC={fabric}"),
            softib,
            "exec".into(),
            tree.last_host.clone(),
            "--".into(),
        ];
        Ok(simulator)
    }

    fn run(&self, tool: &[&str]) -> Result<String> {
        run_in(&self.directory, &self.prefix, tool)
    }

    /// The memory of all its processes.
    fn bytes(&self) -> Result<f64> {
        let mut processes = vec![u64::from(self.process.id())];
        if let [fabric, softib, ..] = &self.prefix[..]
            && matches!(self.kind, Kind::SoftIb)
        {
            let status =
                run_in(&self.directory, &[fabric.clone(), softib.clone()], &["status", "--json"])?;
            processes.extend(fabric_processes(status.as_bytes())?);
        }
        processes.into_iter().map(proportional_bytes).sum()
    }
}

fn run_in(directory: &Path, prefix: &[String], tool: &[&str]) -> Result<String> {
    let output = Command::new("timeout")
        .args(["--foreground", TOOL_SECONDS, "env"])
        .args(prefix)
        .args(tool)
        .current_dir(directory)
        .envs(["OSM_TMP_DIR", "OSM_CACHE_DIR"].map(|name| (name, directory)))
        .stdin(Stdio::null())
        .output()?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}: {}\n{stderr}", tool.join(" "), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

impl Drop for Simulator {
    fn drop(&mut self) {
        // SoftIB's fabric ends when `wait` closes its input.
        if matches!(self.kind, Kind::Ibsim) {
            let _ = self.process.kill();
        }
        let _ = self.process.wait();
    }
}
