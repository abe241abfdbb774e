//! What a fabric costs when it does nothing.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::bench::Bench;
use crate::row::{Experiment, Figure, Row, Unit, Values};

pub fn rows() -> Vec<Row> {
    let idle = Experiment::new("idle default fabric", idle);
    vec![
        Row::new("idle/cpu", idle.figure("cpu", Unit::Fraction)).at_most(0.01),
        Row::new("idle/memory", idle.figure("pss", Unit::Bytes)).at_most(f64::from(40 << 20)),
        Row::new("start", Figure::new("softib run -- true", Unit::Seconds, start)).at_most(0.1),
    ]
}

fn start(bench: &Bench) -> Result<f64> {
    let began = Instant::now();
    let status = Command::new(bench.softib()).args(["run", "--", "true"]).status()?;
    ensure!(status.success(), "softib run: {status}");
    Ok(began.elapsed().as_secs_f64())
}

fn idle(bench: &Bench) -> Result<Values> {
    // The fabric lasts until `cat` meets the end of its input.
    let mut run = Command::new(bench.softib())
        .args(["run", "--", "sh", "-c", "softib status --json && exec cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let values = fabric_processes(run.stdout.as_mut().context("no pipe")?).and_then(|processes| {
        let total =
            |of: fn(u64) -> Result<f64>| processes.iter().copied().map(of).sum::<Result<f64>>();
        std::thread::sleep(bench.duration());
        let (began, before) = (Instant::now(), total(cpu_seconds)?);
        std::thread::sleep(bench.duration() * 5);
        let cpu = (total(cpu_seconds)? - before) / began.elapsed().as_secs_f64();
        Ok(vec![("cpu", cpu), ("pss", total(proportional_bytes)?)])
    });
    run.wait()?;
    values
}

pub fn fabric_processes(status: impl std::io::Read) -> Result<Vec<u64>> {
    let mut documents = serde_json::Deserializer::from_reader(status).into_iter();
    let status: serde_json::Value = documents.next().context("the fabric did not start")??;
    let services = status["services"].as_array().into_iter().flatten();
    Ok(services.chain([&status]).filter_map(|process| process["pid"].as_u64()).collect())
}

fn cpu_seconds(pid: u64) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        nanoseconds += first_number(&fs::read_to_string(thread?.path().join("schedstat"))?)?;
    }
    Ok(nanoseconds * 1e-9)
}

/// A process's memory, with each shared page divided among its users.
pub fn proportional_bytes(pid: u64) -> Result<f64> {
    let summary = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    Ok(first_number(summary.split_once("Pss:").context("no PSS")?.1)? * 1024.0)
}

fn first_number(text: &str) -> Result<f64> {
    Ok(text.split_whitespace().next().context("no number")?.parse()?)
}
