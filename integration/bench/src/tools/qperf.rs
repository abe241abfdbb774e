//! TCP loopback, by `qperf`, with one end on each of two CPUs.

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::row::{Figure, Unit, size_name};

const PORT: u16 = 19765;

/// One way. qperf reports the mean.
pub fn latency(size: usize) -> Figure {
    Figure::new(format!("TCP loopback latency, {}", size_name(size)), Unit::Seconds, move |bench| {
        Ok(run(bench, "tcp_lat", size, "latency")? * 1e-9)
    })
}

pub fn bandwidth(size: usize) -> Figure {
    Figure::new(format!("TCP loopback, {}", size_name(size)), Unit::BytesPerSecond, move |bench| {
        run(bench, "tcp_bw", size, "bw")
    })
}

pub fn message_rate(size: usize) -> Figure {
    Figure::new(format!("TCP loopback rate, {}", size_name(size)), Unit::PerSecond, move |bench| {
        Ok(run(bench, "tcp_bw", size, "bw")? / size as f64)
    })
}

fn run(bench: &Bench, test: &str, size: usize, key: &str) -> Result<f64> {
    let (server_cpu, client_cpu) = (bench.cpu(0), bench.cpu(1));
    let script = format!(
        "env -u LD_PRELOAD taskset -c {server_cpu} qperf --listen_port {PORT} &
         softib wait {PORT}
         env -u LD_PRELOAD taskset -c {client_cpu} qperf --listen_port {PORT} 127.0.0.1 \
             --time 1 --unify_units --precision 6 --msg_size {size} {test} quit"
    );
    value(&bench.run_script(&[], &script)?, key)
}

/// The number that qperf printed under `key`.
pub fn value(output: &str, key: &str) -> Result<f64> {
    let value = output.lines().find_map(|line| {
        let (name, value) = line.split_once('=')?;
        value.split_whitespace().next().filter(|_| name.trim() == key)?.parse().ok()
    });
    value.with_context(|| format!("qperf printed no `{key}`:\n{output}"))
}
