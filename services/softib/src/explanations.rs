//! What the logbook has to say when a run ends.

use softib_observer::Account;
use softib_runtime::{Hosts, Logbook, Severity};

use crate::text;

/// After a failure the first records usually hold the cause, and the rest its consequences.
const MOST_AFTER_A_RUN: usize = 20;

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
