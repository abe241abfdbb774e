//! What can get in SoftIB's way, and what to do about it.

mod machine;
mod program;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use softib_runtime::Location;

use crate::text::{self, printable};

#[derive(Args)]
pub struct Doctor {
    /// Also check that this program can reach SoftIB
    program: Option<OsString>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Something is slower or unavailable, but programs run.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    verdict: Verdict,
    text: String,
    advice: Option<&'static str>,
}

impl Finding {
    fn ok(text: impl Into<String>) -> Self {
        Self { verdict: Verdict::Ok, text: text.into(), advice: None }
    }

    fn warning(text: impl Into<String>, advice: &'static str) -> Self {
        Self { verdict: Verdict::Warning, text: text.into(), advice: Some(advice) }
    }

    fn problem(text: impl Into<String>, advice: &'static str) -> Self {
        Self { verdict: Verdict::Problem, text: text.into(), advice: Some(advice) }
    }
}

#[derive(Serialize)]
struct Check {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        crate::signals::keep_exit_statuses();
        let mut checks: Vec<_> =
            machine::CHECKS.iter().map(|&(check, make)| Check { check, finding: make() }).collect();
        checks.extend(
            self.program.map(|name| Check { check: "program", finding: program::examine(&name) }),
        );
        if self.json {
            text::print_json(&checks)?;
        } else {
            checks.iter().try_for_each(print)?;
        }
        Ok(u8::from(checks.iter().any(|check| check.finding.verdict == Verdict::Problem)).into())
    }
}

/// Says so if the program is about to run on this fabric without finding SoftIB.
pub fn warn_about(name: &OsStr, fabric: &Location) {
    let program = program::locate(name).map(|path| program::examine_file(&path));
    for finding in program.into_iter().chain([machine::directory(fabric)]) {
        if let Finding { verdict: Verdict::Problem, text, advice: Some(advice) } = finding {
            text::say(format_args!("warning: {text}; {advice}"));
        }
    }
}

fn print(Check { check, finding }: &Check) -> io::Result<()> {
    let verdict = format!("{:?}", finding.verdict).to_lowercase();
    writeln!(io::stdout(), "{verdict:9}{check:13}{}", printable(&finding.text))?;
    finding.advice.map_or(Ok(()), |advice| writeln!(io::stdout(), "{:22}{advice}", ""))
}
