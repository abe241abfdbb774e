//! `softib fault`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use softib_runtime::Location;
use softib_runtime::fault::{self, FaultState, FaultStatus};

use super::inspect::Format;
use crate::options::tell_seed;
use crate::text;

const KINDS: &str = "\
To add a fault: softib fault KIND [KEY=VALUE]...   It prints the fault's ID.

  drop, corrupt, duplicate, reorder, delay by=TIME, cap rate=RATE
      aim:  host= | from= | to=, link=, qp=, operation=, mad-class=
      when: nth=, times=, chance=, after=, for=
  partition host=HOST,...
  down | up | flap every=TIME     with link=, port=, switch= or host=
  fatal | remove                  with host= and device=
  fail-qp [host=] [qp=]
  fail-request status=STATUS
  fail-verb verb=VERB errno=ERRNO
  kill | stall                    with service=

For example:
  softib fault drop chance=5% for=10s
  softib fault down link=host2 after=1s
  softib fault fail-verb verb=ibv_reg_mr errno=ENOMEM nth=3";

#[derive(Args)]
#[command(after_help = KINDS)]
pub struct Fault {
    #[command(subcommand)]
    what: What,
}

#[derive(Subcommand)]
enum What {
    /// List the faults, and how often each has acted
    List(Format),
    /// End and forget one fault, or all
    Clear { id: Option<u32> },
    #[command(external_subcommand)]
    Add(Vec<String>),
}

impl Fault {
    pub fn run(self) -> Result<()> {
        let location = Location::current();
        match self.what {
            What::List(format) => list(&location.faults()?.faults, format),
            What::Clear { id } => Ok(location.clear_faults(id)?),
            What::Add(words) => add(&location, &words),
        }
    }
}

fn add(location: &Location, words: &[String]) -> Result<()> {
    ensure!(!words.iter().any(|word| word.starts_with('-')), "a fault takes no options\n\n{KINDS}");
    let fault = fault::Fault::from_words(&words[0], &words[1..]);
    let uses_chance = fault.terms.iter().any(|(key, _)| key.eq_ignore_ascii_case("chance"));
    writeln!(io::stdout(), "{}", location.add_fault(fault)?)?;
    if uses_chance {
        tell_seed(location);
    }
    Ok(())
}

fn list(faults: &[FaultStatus], format: Format) -> Result<()> {
    if format.json {
        return Ok(text::print_json(&faults)?);
    }
    let row = |status: &FaultStatus| {
        let state = match status.state {
            FaultState::Waiting => "waiting",
            FaultState::Active => "active",
            FaultState::Over => "over",
        };
        let matches = status.matches.map_or("-".into(), |matches| matches.to_string());
        [
            status.id.to_string(),
            state.into(),
            matches,
            status.hits.to_string(),
            status.fault.escape_debug().to_string(),
        ]
    };
    let table = text::table(["ID", "STATE", "MATCHES", "HITS", "FAULT"], faults.iter().map(row));
    Ok(io::stdout().write_all(table.as_bytes())?)
}
