//! A topology in a few figures.

use std::collections::BTreeMap;
use std::fmt;

use crate::graph::Graph;
use crate::{Format, Topology};

const HOSTS_SHOWN: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Summary {
    pub format: Format,
    pub hosts: usize,
    pub adapters: usize,
    pub switches: usize,
    pub links: usize,
    /// How many switches are one link from an adapter, how many two, and so on.
    pub switches_by_level: Vec<usize>,
    pub links_by_rate: BTreeMap<String, usize>,
    pub first_hosts: Vec<String>,
    pub warnings: Vec<String>,
}

impl Summary {
    pub fn of(topology: &Topology) -> Self {
        let description = &topology.description;
        let levels = Graph::new(description).levels();
        let mut switches_by_level = vec![0; levels.iter().copied().max().unwrap_or(0)];
        levels
            .iter()
            .filter(|level| **level > 0)
            .for_each(|level| switches_by_level[level - 1] += 1);
        let switches = switches_by_level.iter().sum();
        let mut links_by_rate = BTreeMap::new();
        for link in &description.links {
            *links_by_rate.entry(link.rate.to_string()).or_default() += 1;
        }
        Self {
            format: topology.format,
            hosts: description.hosts.len(),
            adapters: description.nodes.len() - switches,
            switches,
            links: description.links.len(),
            switches_by_level,
            links_by_rate,
            first_hosts: description.hosts.iter().take(HOSTS_SHOWN).cloned().collect(),
            warnings: topology.warnings.iter().map(ToString::to_string).collect(),
        }
    }
}

/// Leaves the warnings to the caller, since they belong on standard error.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let more = (self.hosts > HOSTS_SHOWN).then(|| "...".into());
        let levels = (1..).zip(&self.switches_by_level);
        let rates = self.links_by_rate.iter();
        writeln!(f, "format    {}", self.format)?;
        row(f, "hosts", self.hosts, self.first_hosts.iter().cloned().chain(more))?;
        row(f, "adapters", self.adapters, None)?;
        row(
            f,
            "switches",
            self.switches,
            levels.map(|(level, count)| format!("{count} on level {level}")),
        )?;
        row(f, "links", self.links, rates.map(|(rate, count)| format!("{count} at {rate}")))
    }
}

fn row(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    count: usize,
    details: impl IntoIterator<Item = String>,
) -> fmt::Result {
    match details.into_iter().collect::<Vec<_>>().join(", ") {
        details if details.is_empty() => writeln!(f, "{name:10}{count}"),
        details => writeln!(f, "{name:10}{count} ({details})"),
    }
}
