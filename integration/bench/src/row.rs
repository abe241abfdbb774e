//! Experiments, the figures that they give, and the rows that compare figures.

use std::fmt;
use std::rc::Rc;

use anyhow::Result;
use serde::Serialize;

use crate::bench::Bench;

/// What one run of an experiment found: values by key, in the base unit of their [`Unit`].
pub type Values = Vec<(&'static str, f64)>;

type Run = dyn Fn(&Bench) -> Result<Values>;

/// One thing to run. Experiments of the same name are the same, and run once a round.
#[derive(Clone)]
pub struct Experiment {
    pub name: String,
    pub run: Rc<Run>,
}

impl Experiment {
    pub fn new(name: impl Into<String>, run: impl Fn(&Bench) -> Result<Values> + 'static) -> Self {
        Self { name: name.into(), run: Rc::new(run) }
    }

    pub fn figure(&self, key: &'static str, unit: Unit) -> Figure {
        Figure { experiment: self.clone(), key, unit }
    }
}

/// One of an experiment's values.
#[derive(Clone)]
pub struct Figure {
    pub experiment: Experiment,
    pub key: &'static str,
    pub unit: Unit,
}

impl Figure {
    /// The figure of an experiment that gives only one.
    pub fn new(
        name: impl Into<String>,
        unit: Unit,
        run: impl Fn(&Bench) -> Result<f64> + 'static,
    ) -> Self {
        Experiment::new(name, move |bench| Ok(vec![("", run(bench)?)])).figure("", unit)
    }

    pub fn name(&self) -> String {
        match self.key {
            "" => self.experiment.name.clone(),
            key => format!("{}, {key}", self.experiment.name),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    Bytes,
    BytesPerSecond,
    PerSecond,
    Fraction,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        let scales: &[(f64, &str)] = match self {
            Self::Seconds => &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")],
            Self::Bytes => &[(1024.0 * 1024.0, " MiB"), (1024.0, " KiB"), (1.0, " B")],
            Self::BytesPerSecond => &[(1e9, " GB/s"), (1e6, " MB/s")],
            Self::PerSecond => &[(1e6, " M/s"), (1e3, " k/s"), (1.0, " /s")],
            Self::Fraction => &[(0.01, "%")],
        };
        let fitting = scales.iter().find(|(scale, _)| value >= *scale);
        let (scale, suffix) = fitting.unwrap_or(&scales[scales.len() - 1]);
        format!("{}{suffix}", three_digits(value / scale))
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

/// A message size as people write it.
pub fn size_name(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        30.. => format!("{} GiB", bytes >> 30),
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} B"),
    }
}

/// A bound on a row's ratio or, in a row with no peer, on its figure.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    pub fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtMost(bound) => value <= bound,
            Self::AtLeast(bound) => value >= bound,
        }
    }

    pub fn show<T: fmt::Display>(self, show_bound: impl Fn(f64) -> T) -> String {
        match self {
            Self::AtMost(bound) => format!("≤ {}", show_bound(bound)),
            Self::AtLeast(bound) => format!("≥ {}", show_bound(bound)),
        }
    }
}

/// One line of the table.
pub struct Row {
    pub name: String,
    pub subject: Figure,
    pub peer: Option<Figure>,
    pub target: Option<Target>,
    /// The subject's figure on the kernel's Soft-RoCE.
    pub soft_roce: Option<Figure>,
}

impl Row {
    pub fn new(name: impl Into<String>, subject: Figure) -> Self {
        Self { name: name.into(), subject, peer: None, target: None, soft_roce: None }
    }

    pub fn beside(self, peer: Figure) -> Self {
        Self { peer: Some(peer), ..self }
    }

    pub fn with_soft_roce(self, soft_roce: Option<Figure>) -> Self {
        Self { soft_roce, ..self }
    }

    pub fn at_most(self, bound: f64) -> Self {
        Self { target: Some(Target::AtMost(bound)), ..self }
    }

    pub fn at_least(self, bound: f64) -> Self {
        Self { target: Some(Target::AtLeast(bound)), ..self }
    }

    pub fn figures(&self) -> impl Iterator<Item = &Figure> {
        std::iter::once(&self.subject).chain(&self.peer).chain(&self.soft_roce)
    }
}
