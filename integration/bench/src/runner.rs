//! Runs the experiments in turn, round after round.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::bench::Bench;
use crate::row::{Figure, Values};

#[derive(Default)]
pub struct Results {
    rounds: HashMap<String, Vec<Values>>,
    failures: BTreeMap<String, String>,
}

impl Results {
    /// The figure's value in each round.
    pub fn samples(&self, figure: &Figure) -> Vec<f64> {
        let rounds = self.rounds.get(&figure.experiment.name).into_iter().flatten();
        rounds.flatten().filter(|(key, _)| *key == figure.key).map(|(_, value)| *value).collect()
    }

    /// Why experiments failed, by their names.
    pub fn failures(&self) -> &BTreeMap<String, String> {
        &self.failures
    }
}

/// An experiment that fails is reported and left out of later rounds; the others go on.
pub fn run<'a>(bench: &Bench, figures: impl Iterator<Item = &'a Figure>, rounds: u32) -> Results {
    let mut seen = HashSet::new();
    let mut experiments: Vec<_> = figures.map(|figure| &figure.experiment).collect();
    experiments.retain(|experiment| seen.insert(&experiment.name));
    let mut results = Results::default();
    for round in 1..=rounds {
        experiments.retain(|experiment| {
            let name = experiment.name.clone();
            eprintln!("round {round} of {rounds}: {name}");
            match (experiment.run)(bench) {
                Ok(values) => results.rounds.entry(name).or_default().push(values),
                Err(error) => {
                    eprintln!("failed: {error:#}");
                    results.failures.insert(name, format!("{error:#}"));
                    return false;
                }
            }
            true
        });
    }
    results
}
