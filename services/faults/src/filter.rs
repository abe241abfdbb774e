//! Aiming a capture.

use softib_runtime::Hosts;
use softib_runtime::capture::Filter;
use softib_runtime::fault::split_terms;

use crate::terms::{Mistake, Terms};
use crate::values;

const KEYS: [&str; 5] = ["host", "qp", "operation", "mad-class", "count"];

/// Reads terms of the form `KEY=VALUE[,VALUE...]`, several to a word if spaces part them.
pub fn capture_filter(words: &[String], hosts: &Hosts) -> Result<Filter, Mistake> {
    let terms = split_terms(words.iter().flat_map(|word| word.split_whitespace()));
    let terms = Terms::of("capture", &terms, &KEYS)?;
    let host = |name: &str| match hosts.find(name) {
        Ok(host) => Ok(host.index),
        Err(_) => values::named("host", name, hosts.iter().map(|it| (it.name.as_str(), it.index))),
    };
    Ok(Filter {
        hosts: each(&terms, "host", host)?,
        queue_pairs: each(&terms, "qp", values::queue_pair)?,
        operations: terms.get("operation", values::operations)?.unwrap_or_default().bits(),
        mad_classes: each(&terms, "mad-class", values::mad_class)?,
        count: terms.get("count", |text| values::number(text, 0..=u64::MAX))?,
    })
}

fn each<T>(
    terms: &Terms<'_>,
    key: &str,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Mistake> {
    Ok(terms.get(key, |text| values::list(text).map(read).collect())?.unwrap_or_default())
}
