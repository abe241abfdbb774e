//! The logbook's records, for people and for scripts.

use std::fmt;
use std::time::UNIX_EPOCH;

use serde::Serialize;
use softib_runtime::{Hosts, Logbook, Record, Severity};

use crate::text::{self, printable};

/// After a failure the first records usually hold the cause, and the rest its consequences.
const MOST_AFTER_A_RUN: usize = 20;

#[derive(Serialize)]
pub struct Account<'a> {
    sequence: u64,
    /// Seconds since 1970.
    time: f64,
    count: u64,
    severity: Severity,
    rule: &'a str,
    host: Option<&'a str>,
    process: Option<u32>,
    queue_pair: Option<u32>,
    work_request: Option<u64>,
    text: &'a str,
    fix: Option<&'a str>,
}

impl<'a> Account<'a> {
    pub fn new(record: &'a Record, hosts: &'a Hosts) -> Self {
        let explanation = &record.explanation;
        Self {
            sequence: record.sequence,
            time: record.time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            count: record.count,
            severity: explanation.severity,
            rule: &explanation.rule,
            host: explanation.host.and_then(|host| hosts.get(host)).map(|host| &*host.name),
            process: explanation.process,
            queue_pair: explanation.queue_pair.map(|number| number.0),
            work_request: explanation.work_request,
            text: &explanation.text,
            fix: Some(&*explanation.fix).filter(|fix| !fix.is_empty()),
        }
    }
}

impl fmt::Display for Account<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Warning => "warning",
            Severity::Error => "error",
            Severity::Violation => "violation",
        };
        write!(f, "{severity}[{}]: {}", printable(self.rule), printable(self.text))?;
        let circumstances = [
            self.host.map(printable),
            self.process.map(|pid| format!("process {pid}")),
            self.queue_pair.map(|number| format!("queue pair {number:#x}")),
            self.work_request.map(|id| format!("work request {id}")),
            (self.count > 1).then(|| format!("{} times", self.count)),
        ];
        let circumstances: Vec<_> = circumstances.into_iter().flatten().collect();
        if !circumstances.is_empty() {
            write!(f, "\n    at:  {}", circumstances.join(", "))?;
        }
        self.fix.map_or(Ok(()), |fix| write!(f, "\n    fix: {}", printable(fix)))
    }
}

/// After a run: everything if it failed, else only what strict mode warns of.
pub fn summarise(logbook: &Logbook, hosts: &Hosts, failed: bool, strict: bool) {
    let mut records = logbook.records();
    records.retain(|record| failed || strict && record.explanation.severity == Severity::Warning);
    records.sort_by_key(|record| match record.explanation.severity {
        Severity::Violation => 0,
        Severity::Error => 1,
        Severity::Warning => 2,
    });
    let left_out = records.len().saturating_sub(MOST_AFTER_A_RUN);
    records.iter().take(MOST_AFTER_A_RUN).for_each(|record| text::say(Account::new(record, hosts)));
    if left_out > 0 {
        text::say(format_args!("and {left_out} more; `softib why` inside the run lists all"));
    }
}
