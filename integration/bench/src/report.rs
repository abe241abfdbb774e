//! The results as JSON and as a Markdown table.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::bench::Bench;
use crate::row::{Figure, Row, Target, Unit, three_digits};
use crate::runner::Results;
use crate::statistics::Spread;

const COLUMNS: [&str; 8] =
    ["row", "SoftIB", "beside", "its figure", "ratio", "target", "", "Soft-RoCE"];

#[derive(Serialize)]
pub struct Report {
    processor: String,
    cpus: usize,
    kernel: String,
    rounds: u32,
    smoke: bool,
    rows: Vec<Line>,
    failures: BTreeMap<String, String>,
}

#[derive(Serialize)]
struct Line {
    name: String,
    subject: Measured,
    peer: Option<Measured>,
    /// Over the rounds, of each round's own ratio.
    ratio: Option<Spread>,
    target: Option<Target>,
    met: Option<bool>,
    soft_roce: Option<Measured>,
}

#[derive(Serialize)]
struct Measured {
    name: String,
    unit: Unit,
    samples: Vec<f64>,
    spread: Option<Spread>,
}

impl Report {
    pub fn new(bench: &Bench, rounds: u32, rows: &[Row], results: &Results) -> Self {
        Self {
            processor: processor().unwrap_or_else(|| "unknown processor".into()),
            cpus: bench.cpu_count(),
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            rounds,
            smoke: bench.is_smoke(),
            rows: rows.iter().map(|row| Line::new(row, results)).collect(),
            failures: results.failures().clone(),
        }
    }
}

fn processor() -> Option<String> {
    let description = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = description.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

impl Line {
    fn new(row: &Row, results: &Results) -> Self {
        let subject = Measured::new(&row.subject, results);
        let peer = row.peer.as_ref().map(|peer| Measured::new(peer, results));
        let ratio = peer.as_ref().and_then(|peer| {
            let rounds = subject.samples.iter().zip(&peer.samples);
            Spread::of(rounds.map(|(ours, theirs)| ours / theirs).collect())
        });
        let judged = if peer.is_some() { ratio } else { subject.spread };
        let met = row.target.zip(judged).map(|(target, value)| target.is_met_by(value.median));
        let soft_roce = row.soft_roce.as_ref().map(|figure| Measured::new(figure, results));
        Self { name: row.name.clone(), subject, peer, ratio, target: row.target, met, soft_roce }
    }

    fn cells(&self) -> [String; COLUMNS.len()] {
        let target = self.target.map(|target| match self.peer {
            Some(_) => target.show(|bound| (bound * 100.0).round() / 100.0),
            None => target.show(|bound| self.subject.unit.show(bound)),
        });
        [
            Some(self.name.clone()),
            Some(self.subject.to_string()),
            self.peer.as_ref().map(|peer| peer.name.clone()),
            self.peer.as_ref().map(Measured::to_string),
            self.ratio
                .map(|ratio| format!("{} ±{:.0}%", three_digits(ratio.median), ratio.percent())),
            target,
            self.met.map(|met| if met { "met" } else { "missed" }.to_owned()),
            self.soft_roce.as_ref().map(Measured::to_string),
        ]
        .map(Option::unwrap_or_default)
    }
}

impl Measured {
    fn new(figure: &Figure, results: &Results) -> Self {
        let samples = results.samples(figure);
        let spread = Spread::of(samples.clone());
        Self { name: figure.name(), unit: figure.unit, samples, spread }
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.spread {
            Some(spread) => {
                write!(f, "{} ±{:.0}%", self.unit.show(spread.median), spread.percent())
            }
            None => f.write_str("failed"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { processor, cpus, kernel, rounds, .. } = self;
        writeln!(f, "{cpus} CPUs of {processor}, Linux {kernel}.")?;
        writeln!(f, "Medians of {rounds} interleaved rounds, ± half their range.\n")?;
        if self.smoke {
            writeln!(f, "A smoke run: the counts are too small to measure anything.\n")?;
        }
        let has_soft_roce = self.rows.iter().any(|line| line.soft_roce.is_some());
        let mut table = vec![COLUMNS.map(String::from)];
        table.extend(self.rows.iter().map(Line::cells));
        let width = |column: usize| table.iter().map(|cells| cells[column].chars().count()).max();
        let widths = std::array::from_fn(|column| width(column).unwrap_or(0).max(3));
        table.insert(1, widths.map(|width| "-".repeat(width)));
        for cells in &table {
            for (cell, width) in
                cells.iter().zip(widths).take(COLUMNS.len() - usize::from(!has_soft_roce))
            {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        self.failures.iter().try_for_each(|(name, why)| writeln!(f, "\n{name} failed: {why}"))
    }
}
