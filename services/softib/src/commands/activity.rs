//! `softib ls`, `softib top` and `softib metrics`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use softib_observer::{Account, Meter, Observer, QueuePair, Traffic};
use softib_runtime::Location;

use super::inspect::{Format, service_table};
use crate::text;

const TOP_INTERVAL: Duration = Duration::from_secs(1);
const TOP_ROWS: usize = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

pub fn list(format: Format) -> Result<()> {
    let queue_pairs = Observer::attach(Location::current())?.queue_pairs(usize::MAX)?;
    if format.json {
        return Ok(text::print_json(&queue_pairs)?);
    }
    Ok(io::stdout().write_all(queue_pair_table(&queue_pairs).as_bytes())?)
}

pub fn metrics() -> Result<()> {
    Ok(io::stdout().write_all(Observer::attach(Location::current())?.metrics()?.as_bytes())?)
}

#[derive(Args)]
pub struct Top {
    /// Stop after this many readings, a second apart [default: never]
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Print each reading as one line of JSON
    #[arg(long)]
    json: bool,
}

impl Top {
    pub fn run(self) -> Result<()> {
        let observer = Observer::attach(Location::current())?;
        let mut meter = Meter::start(&observer);
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            std::thread::sleep(TOP_INTERVAL);
            let (traffic, status) = (meter.read(&observer), observer.location.status()?);
            if self.json {
                text::print_json(&json!({ "services": status.services, "traffic": traffic }))?;
                continue;
            }
            let queue_pairs = observer.queue_pairs(TOP_ROWS).unwrap_or_default();
            let mut parts = vec![
                service_table(&status),
                traffic_table(&traffic),
                queue_pair_table(&queue_pairs),
            ];
            let newest = observer.logbook.records().pop();
            parts.extend(
                newest.map(|record| format!("{}\n", Account::new(&record, &observer.hosts))),
            );
            let clear = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
            writeln!(io::stdout(), "{clear}{}", parts.join("\n"))?;
        }
        Ok(())
    }
}

fn traffic_table(traffic: &[Traffic]) -> String {
    let row = |it: &Traffic| {
        let (megabytes, packets) = (it.bytes_per_second / 1e6, it.packets_per_second);
        [it.from.clone(), it.to.clone(), format!("{megabytes:.1}"), format!("{packets:.0}")]
    };
    text::table(["FROM", "TO", "MB/S", "PACKETS/S"], traffic.iter().take(TOP_ROWS).map(row))
}

fn queue_pair_table(queue_pairs: &[QueuePair]) -> String {
    let row = |it: &QueuePair| {
        [
            it.host.clone(),
            it.device.clone(),
            it.process.to_string(),
            it.program.clone(),
            format!("{:#x}", it.number),
            it.kind.clone(),
            it.state.clone(),
            it.peer
                .as_ref()
                .map_or("-".to_owned(), |peer| format!("{} {:#x}", peer.name, peer.number)),
            it.sends.to_string(),
            it.receives.to_string(),
        ]
    };
    let headings =
        ["HOST", "DEVICE", "PID", "PROGRAM", "QP", "KIND", "STATE", "PEER", "SENDS", "RECEIVES"];
    text::table(headings, queue_pairs.iter().map(row))
}
