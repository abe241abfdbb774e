//! `softib status` and `softib hosts`.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use serde_json::json;
use softib_runtime::Location;
use softib_runtime::control::Status;

use crate::text;

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn status(format: Format) -> Result<()> {
    let location = Location::current();
    let (status, hosts) = (location.status()?, location.hosts()?.iter().len());
    if format.json {
        let mut document = json!(status);
        document["fabric"] = json!(location.directory().to_string_lossy());
        document["hosts"] = json!(hosts);
        return Ok(text::print_json(&document)?);
    }
    let table = service_table(&status);
    let (directory, isolated) =
        (location.directory().display(), if status.isolated { ", isolated" } else { "" });
    Ok(write!(
        io::stdout(),
        "{directory}: {hosts} hosts, seed {}{isolated}\n\n{table}",
        status.seed
    )?)
}

pub fn service_table(status: &Status) -> String {
    let rows = status.services.iter().map(|service| {
        let pid = service.pid.map_or("-".to_owned(), |pid| pid.to_string());
        let state = format!("{:?}", service.state).to_lowercase();
        [service.name.clone(), state, pid, service.restarts.to_string()]
    });
    text::table(["SERVICE", "STATE", "PID", "RESTARTS"], rows)
}

pub fn hosts(format: Format) -> Result<()> {
    let location = Location::current();
    location.status()?;
    let hosts = location.hosts()?;
    if format.json {
        let entries =
            hosts.iter().map(|host| json!({ "name": host.name, "address": host.address() }));
        return Ok(text::print_json(&entries.collect::<Vec<_>>())?);
    }
    Ok(io::stdout().write_all(hosts.to_string().as_bytes())?)
}
