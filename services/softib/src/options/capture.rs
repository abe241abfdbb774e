//! A capture's file and filter, as the command line gives them.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use softib_runtime::Hosts;
use softib_runtime::capture::Filter;
use softib_tap::Operations;
use softib_wire::Qpn;

use crate::commands::find_host;
use crate::text::suggestion;

const KEYS: [&str; 5] = ["host", "qp", "operation", "mad-class", "count"];

/// What the file holds stays until the capture has been accepted.
pub fn open(path: &Path) -> Result<OwnedFd> {
    if path == Path::new("-") {
        ensure!(
            !io::stdout().is_terminal(),
            "a capture is not for a terminal; pipe it, or name a file"
        );
        return Ok(io::stdout().as_fd().try_clone_to_owned()?);
    }
    let file = File::options().write(true).create(true).truncate(false).open(path);
    Ok(file.with_context(|| format!("cannot write {}", path.display()))?.into())
}

/// Each term is `KEY=VALUE[,VALUE...]`.
pub fn filter(terms: &[String], hosts: &Hosts) -> Result<Filter> {
    let mut filter = Filter::default();
    for term in terms.iter().flat_map(|terms| terms.split_whitespace()) {
        let (key, values) = term
            .split_once('=')
            .with_context(|| format!("the filter `{term}` is not KEY=VALUE"))?;
        let key = key.to_lowercase().replace('_', "-");
        values.split(',').try_for_each(|value| narrow(&mut filter, &key, value, hosts))?;
    }
    Ok(filter)
}

fn narrow(filter: &mut Filter, key: &str, value: &str, hosts: &Hosts) -> Result<()> {
    let number = |most: u64| {
        let text = value.to_lowercase();
        let number = text
            .strip_prefix("0x")
            .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
        number
            .ok()
            .filter(|&it| it <= most)
            .with_context(|| format!("`{key}` is `{value}`; it takes a number up to {most:#x}"))
    };
    match key {
        "host" => filter.hosts.push(find_host(hosts, value)?.index),
        "qp" => filter.queue_pairs.push(Qpn(number(Qpn::MULTICAST.0.into())? as u32)),
        "operation" => filter.operations |= operation(value)?.bits(),
        "mad-class" => filter.mad_classes.push(number(u8::MAX.into())? as u8),
        "count" => filter.count = Some(number(u64::MAX)?),
        _ => bail!("unknown filter `{key}`{}", suggestion(key, KEYS)),
    }
    Ok(())
}

fn operation(name: &str) -> Result<Operations> {
    Operations::from_name(&name.to_uppercase()).with_context(|| {
        let names: Vec<_> =
            Operations::all().iter_names().map(|(name, _)| name.to_lowercase()).collect();
        format!("there is no operation `{name}`; there are {}", names.join(", "))
    })
}
