//! Two fabrics in two network namespaces, and plain UDP over the same veth pair.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::numeric_lines;
use super::perftest::{AVERAGE_MEBIBYTES_PER_SECOND, TYPICAL_MICROSECONDS};
use crate::bench::Bench;
use crate::row::{Figure, Unit};

const SCRIPT: &str = include_str!("../../../../scripts/two-machines");
const SERVER: &str = "10.77.0.1";
const PLAIN: &str = "env -u LD_PRELOAD";
/// The path MTU on a link of 1,500 bytes.
const PACKET_BYTES: usize = 1024;

pub fn send_latency() -> Figure {
    Figure::new("ib_send_lat over veth, 2 B", Unit::Seconds, |bench| {
        let test = format!("ib_send_lat -s 2 -n {}", bench.count(20_000));
        Ok(perftest(bench, "", &test, TYPICAL_MICROSECONDS)? * 1e-6)
    })
}

pub fn write_bandwidth(loss_percent: u32) -> Figure {
    let name = format!("ib_write_bw over veth, 64 KiB, {loss_percent}% loss");
    Figure::new(name, Unit::BytesPerSecond, move |bench| {
        let fault = format!("softib fault drop chance={loss_percent}% >/dev/null");
        let before = if loss_percent == 0 { "" } else { &fault };
        let test = format!("ib_write_bw -N -n {}", bench.count(10_000).max(128));
        Ok(perftest(bench, before, &test, AVERAGE_MEBIBYTES_PER_SECOND)? * f64::from(1 << 20))
    })
}

/// One way. qperf reports the mean.
pub fn udp_latency() -> Figure {
    Figure::new("UDP ping-pong over veth, 2 B", Unit::Seconds, |bench| {
        let client = format!("{PLAIN} qperf {SERVER} --time 1 --unify_units -m 2 udp_lat quit");
        let output = two_machines(bench, 19765, &format!("{PLAIN} qperf"), &client)?;
        Ok(super::qperf::value(&output, "latency")? * 1e-9)
    })
}

/// `means` is `offload` or `sendmmsg`.
pub fn udp_bandwidth(means: &'static str) -> Figure {
    let name = format!("UDP by {means} over veth, 1 KiB packets");
    Figure::new(name, Unit::BytesPerSecond, move |bench| {
        let directory = tempfile::tempdir()?;
        let (source, program) = (directory.path().join("udp.c"), directory.path().join("udp"));
        std::fs::write(&source, include_str!("batched_udp.c"))?;
        let compiled = Command::new("cc").args(["-O2", "-o"]).args([&program, &source]).status()?;
        ensure!(compiled.success(), "cc: {compiled}");
        let program = format!("{PLAIN} {}", program.display());
        let (server, client) =
            (format!("{program} receive"), format!("{program} {means} {PACKET_BYTES}"));
        column(&two_machines(bench, 19766, &server, &client)?, 0)
    })
}

fn perftest(bench: &Bench, before: &str, test: &str, index: usize) -> Result<f64> {
    let test = format!("{test} -F -x 1");
    let (server, client) = (format!("{before}\n{test} >/dev/null"), format!("{test} {SERVER}"));
    column(&two_machines(bench, 18515, &server, &client)?, index)
}

fn column(output: &str, index: usize) -> Result<f64> {
    let line = numeric_lines(output, index + 1).next();
    Ok(line.with_context(|| format!("no figure was printed:\n{output}"))?[index])
}

fn two_machines(bench: &Bench, port: u16, server: &str, client: &str) -> Result<String> {
    let script = tempfile::NamedTempFile::new()?;
    std::fs::write(&script, SCRIPT)?;
    let mut command = Command::new("timeout");
    command.args(["120", "sh"]).arg(script.path()).args([&port.to_string(), server, client]);
    let output = command.env("SOFTIB", bench.softib()).stdin(Stdio::null()).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{client}: {}\n{errors}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
