//! `softib device`.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use clap::Subcommand;
use softib_sdk::{Error, Fabric, Host, Refusal};

use super::find_host;
use crate::text::{self, suggestion};

#[derive(Subcommand)]
pub enum Device {
    /// List every host's adapters
    List,
    /// Plug an adapter into a host, cable it to a switch, and print its name
    Add {
        host: String,
        /// [default: the next free one]
        name: Option<String>,
        #[arg(long, default_value_t = 1, value_name = "N")]
        ports: u8,
    },
    /// Unplug an adapter
    Remove {
        host: String,
        name: String,
        /// Even while programs have it open; they get a fatal event
        #[arg(long)]
        force: bool,
    },
}

impl Device {
    pub fn run(self) -> Result<()> {
        let fabric = Fabric::current()?;
        let hosts = fabric.location().hosts()?;
        let host = |name: &str| anyhow::Ok(fabric.host(&find_host(&hosts, name)?.name)?);
        match self {
            Self::List => list(hosts.iter().map(|it| host(&it.name))),
            Self::Add { host: place, name, ports } => {
                let adapter = host(&place)?.add_adapter(name.as_deref(), ports)?;
                Ok(writeln!(io::stdout(), "{}", adapter.name)?)
            }
            Self::Remove { host: place, name, force } => remove(&host(&place)?, &name, force),
        }
    }
}

fn list(hosts: impl Iterator<Item = Result<Host>>) -> Result<()> {
    let mut rows = Vec::new();
    for host in hosts {
        let host = host?;
        rows.extend(host.adapters()?.into_iter().map(|adapter| {
            [host.name().into(), adapter.name, adapter.guid.to_string(), adapter.ports.to_string()]
        }));
    }
    Ok(io::stdout().write_all(text::table(["HOST", "DEVICE", "GUID", "PORTS"], rows).as_bytes())?)
}

fn remove(host: &Host, name: &str, force: bool) -> Result<()> {
    let Err(error) = host.remove_adapter(name, force) else { return Ok(()) };
    let hint = match Error::refusal(&error) {
        Some(Refusal::AdapterInUse { .. }) => "; `--force` removes it all the same".into(),
        Some(Refusal::NoSuchAdapter { .. }) => {
            suggestion(name, host.adapters()?.iter().map(|adapter| adapter.name.as_str()))
        }
        _ => String::new(),
    };
    Err(anyhow!("{error}{hint}"))
}
