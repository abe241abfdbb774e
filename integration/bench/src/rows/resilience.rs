//! What crash survival, faults that are not in use, and strict mode cost.

use std::time::Instant;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::KIB;
use crate::bench::Bench;
use crate::row::{Figure, Row, Unit};
use crate::statistics::quantile;
use crate::tools::perftest::Perftest;
use crate::tools::sdk::Stage;

const QUEUE_PAIRS: usize = 1000;
const KILLS: usize = 21;

pub fn rows() -> Vec<Row> {
    let pause =
        Figure::new(format!("pause at a kill, {QUEUE_PAIRS} queue pairs"), Unit::Seconds, pause);
    let start = Figure::new("restart of an empty HCA server", Unit::Seconds, restart);
    let (latency, bulk) = (Perftest::new("ib_send_lat", 2), Perftest::new("ib_write_bw", 64 * KIB));
    vec![
        Row::new("recovery/pause", pause).beside(start).at_most(2.0),
        Row::new("no-faults/latency", latency.clone().after_a_fault().median())
            .beside(latency.median())
            .at_most(1.03),
        Row::new("no-faults/bandwidth", bulk.clone().after_a_fault().bandwidth())
            .beside(bulk.bandwidth())
            .at_least(0.97),
        Row::new("strict/latency", latency.clone().strict().median())
            .beside(latency.median())
            .at_most(3.0),
        Row::new("strict/bandwidth", bulk.clone().strict().bandwidth())
            .beside(bulk.bandwidth())
            .at_least(0.333),
    ]
}

/// From the signal until a message has gone there and back through the new process.
fn pause(bench: &Bench) -> Result<f64> {
    let stage = Stage::new(bench)?;
    let connections = stage.connect(bench.count(QUEUE_PAIRS) / 2, 2)?;
    median_time(|| {
        let server = pidfd_open(stage.server()?, PidfdFlags::empty())?;
        let start = Instant::now();
        pidfd_send_signal(&server, Signal::KILL)?;
        poll(&mut [PollFd::new(&server, PollFlags::IN)], None)?;
        stage.ping_pong(&connections[0], 1)?;
        Ok(start.elapsed().as_secs_f64())
    })
}

fn restart(bench: &Bench) -> Result<f64> {
    let fabric = softib_sdk::PrivateFabric::new().program(bench.softib()).start()?;
    median_time(|| {
        let start = Instant::now();
        fabric.location().restart("hca")?;
        Ok(start.elapsed().as_secs_f64())
    })
}

fn median_time(mut time: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(quantile(&mut (0..KILLS).map(|_| time()).collect::<Result<Vec<_>>>()?, 0.5))
}
