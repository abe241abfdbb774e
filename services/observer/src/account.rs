//! The logbook's records, for people and for scripts.

use std::fmt;
use std::time::UNIX_EPOCH;

use serde::Serialize;
use softib_runtime::{Hosts, Record, Severity};

use crate::printable;

/// Displays as a few lines for a terminal.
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
