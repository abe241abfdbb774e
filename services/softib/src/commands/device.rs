//! `softib device`.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use clap::Subcommand;
use serde::Serialize;
use softib_sdk::{Error, Fabric, Host, Refusal};

use super::find_host;
use super::inspect::Format;
use crate::text::{self, suggestion};

#[derive(Subcommand)]
pub enum Device {
    /// List every host's adapters
    List(Format),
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
            Self::List(format) => list(&fabric, format),
            Self::Add { host: place, name, ports } => {
                let adapter = host(&place)?.add_adapter(name.as_deref(), ports)?;
                Ok(writeln!(io::stdout(), "{}", adapter.name)?)
            }
            Self::Remove { host: place, name, force } => remove(&host(&place)?, &name, force),
        }
    }
}

#[derive(Serialize)]
struct Listed {
    host: String,
    device: String,
    guid: String,
    ports: u8,
}

fn list(fabric: &Fabric, format: Format) -> Result<()> {
    let mut listed = Vec::new();
    for host in fabric.hosts() {
        listed.extend(host.adapters()?.into_iter().map(|adapter| Listed {
            host: host.name().into(),
            device: adapter.name,
            guid: adapter.guid.to_string(),
            ports: adapter.ports,
        }));
    }
    if format.json {
        return Ok(text::print_json(&listed)?);
    }
    let row = |it: Listed| [it.host, it.device, it.guid, it.ports.to_string()];
    let rows: Vec<_> = listed.into_iter().map(row).collect();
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
