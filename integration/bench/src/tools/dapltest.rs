//! The performance test of Debian's `dapltest`, from `host2` to `host1`.

use anyhow::{Context, Result};

use super::bandwidth_iterations;
use crate::row::{Experiment, Figure, Unit, size_name};

/// As many operations in flight as perftest has.
const PIPELINE: usize = 128;

// Fields of its line of raw results.
const OPERATIONS_PER_SECOND: usize = 6;
const MEAN_MICROSECONDS: usize = 8;

#[derive(Clone, Copy)]
pub struct Dapltest {
    pub provider: &'static str,
    /// `RW` or `RR`.
    pub operation: &'static str,
    pub size: usize,
    /// Whether it reaps by `dat_evd_wait`, and not by `dat_evd_dequeue`.
    pub waits: bool,
}

impl Dapltest {
    /// From a post to its completion, one operation at a time.
    pub fn latency(self) -> Figure {
        self.experiment().figure("latency", Unit::Seconds)
    }

    pub fn bandwidth(self) -> Figure {
        self.experiment().figure("bandwidth", Unit::BytesPerSecond)
    }

    pub fn message_rate(self) -> Figure {
        self.experiment().figure("rate", Unit::PerSecond)
    }

    fn experiment(self) -> Experiment {
        let Self { provider, operation, size, waits } = self;
        let (mode, reaping) = if waits { ('b', "waiting") } else { ('p', "polling") };
        let name = format!("dapltest {operation} on {provider}, {}, {reaping}", size_name(size));
        Experiment::new(name, move |bench| {
            let iterations = bench.count(bandwidth_iterations(size).min(200_000));
            let client = format!("softib exec host2 -- dapltest -T $1 -s host1 -D {provider}");
            let script = format!(
                "dapltest -T S -D {provider} >/dev/null & softib wait 62000
                 set P; {client} -m {mode} -p {PIPELINE} -i {iterations} {operation} {size} 1
                 set Q; {client} >/dev/null; wait"
            );
            let output = bench.run_script(&[], &script)?;
            let field = |index| {
                raw_field(&output, index).with_context(|| format!("dapltest printed:\n{output}"))
            };
            let rate = field(OPERATIONS_PER_SECOND)?;
            Ok(vec![
                ("rate", rate),
                ("bandwidth", rate * size as f64),
                ("latency", field(MEAN_MICROSECONDS)? * 1e-6),
            ])
        })
    }
}

/// The digits after the point count hundredths, with no leading zero: `1.5` is 1.05.
fn raw_field(output: &str, index: usize) -> Option<f64> {
    let field = output.split_once("raw: ")?.1.lines().next()?.split(',').nth(index)?;
    let (whole, hundredths) = field.trim().split_once('.')?;
    let number = |text: &str| -> Result<f64, _> { text.parse() };
    Some(number(whole).ok()? + number(hundredths).ok()? / 100.0)
}
