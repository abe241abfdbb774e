//! `softib why`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use softib_observer::Account;
use softib_runtime::{Hosts, Location, Record};

use crate::text;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Why {
    /// Keep printing new explanations until the fabric ends
    #[arg(long, short)]
    follow: bool,
    /// Print a JSON array; with --follow, one object a line
    #[arg(long)]
    json: bool,
}

impl Why {
    pub fn run(self) -> Result<()> {
        let location = Location::current();
        let (logbook, hosts) = (location.logbook()?, location.hosts()?);
        if self.follow {
            let mut reader = logbook.reader();
            loop {
                let running = location.status().is_ok();
                reader.fresh().iter().try_for_each(|record| self.print(record, &hosts))?;
                if !running {
                    return Ok(());
                }
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        let records = logbook.records();
        if self.json {
            text::print_json(
                &records.iter().map(|it| Account::new(it, &hosts)).collect::<Vec<_>>(),
            )?;
        } else if records.is_empty() {
            text::say("nothing has gone wrong");
        } else {
            records.iter().try_for_each(|record| self.print(record, &hosts))?;
        }
        Ok(())
    }

    fn print(&self, record: &Record, hosts: &Hosts) -> io::Result<()> {
        let account = Account::new(record, hosts);
        if self.json { text::print_json(&account) } else { writeln!(io::stdout(), "{account}") }
    }
}
