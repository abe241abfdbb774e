//! Very many objects.

use std::time::Instant;

use anyhow::Result;
use softib_sdk::{Access, Resource};

use super::KIB;
use crate::bench::Bench;
use crate::row::{Experiment, Row, Unit, Values};
use crate::tools::perftest::Perftest;
use crate::tools::sdk::{self, Stage};

const QUEUE_PAIRS: usize = 100_000;
const REGIONS: usize = 1_000_000;

pub fn rows() -> Vec<Row> {
    let queue_pairs = Experiment::new(format!("{QUEUE_PAIRS} connected queue pairs"), queue_pairs);
    let regions = Experiment::new(format!("{REGIONS} regions"), regions);
    let small = Perftest::new("ib_write_bw", 8);
    vec![
        Row::new("scale/queue-pairs/time", queue_pairs.figure("time", Unit::Seconds)),
        Row::new("scale/queue-pairs/memory", queue_pairs.figure("memory", Unit::Bytes))
            .at_most(2048.0),
        Row::new("scale/regions/time", regions.figure("time", Unit::Seconds)),
        Row::new("scale/regions/memory", regions.figure("memory", Unit::Bytes)),
        Row::new("scale/10000-idle", sdk::ping_pong(10_000)).beside(sdk::ping_pong(0)).at_most(1.1),
        Row::new(
            "scale/1000-active/perftest",
            small.clone().options("-l 32 -q 1000").message_rate(),
        )
        .beside(small.options("-l 32").message_rate())
        .at_least(0.7),
        Row::new("scale/1000-active/sdk", sdk::write_rate(1000, 4 * KIB))
            .beside(sdk::write_rate(1, 4 * KIB))
            .at_least(0.7),
    ]
}

fn queue_pairs(bench: &Bench) -> Result<Values> {
    let (stage, count) = (Stage::new(bench)?, bench.count(QUEUE_PAIRS));
    let (connections, values) = cost_of_each(&stage, count, || stage.connect(count / 2, 2))?;
    for connection in connections.iter().step_by(100) {
        stage.ping_pong(connection, 1)?;
    }
    Ok(values)
}

fn regions(bench: &Bench) -> Result<Values> {
    let (stage, count) = (Stage::new(bench)?, bench.count(REGIONS));
    let domain = &stage.sides[0].domain;
    let area = domain.context().allocate(count)?;
    let register = |at| Ok(domain.register(&area.part(at..=at), None, Access::LOCAL_WRITE)?);
    Ok(cost_of_each(&stage, count, || (0..count).map(register).collect::<Result<Vec<_>>>())?.1)
}

/// Calls `make`, and divides its time and the server's growth by `count`.
fn cost_of_each<T>(
    stage: &Stage,
    count: usize,
    make: impl FnOnce() -> Result<T>,
) -> Result<(T, Values)> {
    let (before, start) = (server_bytes(stage)?, Instant::now());
    let made = make()?;
    let (time, memory) = (start.elapsed().as_secs_f64(), server_bytes(stage)? - before);
    Ok((made, vec![("time", time / count as f64), ("memory", memory / count as f64)]))
}

/// The HCA server's resident memory, without its clients' segments, which hold the rings.
fn server_bytes(stage: &Stage) -> Result<f64> {
    let mappings = std::fs::read_to_string(format!("/proc/{}/smaps", stage.server()?))?;
    let (mut kibibytes, mut is_segment) = (0.0, false);
    for line in mappings.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Rss:", size, _] if !is_segment => kibibytes += size.parse::<f64>()?,
            [first, ..] if !first.ends_with(':') => is_segment = line.contains("softib-segment"),
            _ => {}
        }
    }
    Ok(kibibytes * 1024.0)
}
