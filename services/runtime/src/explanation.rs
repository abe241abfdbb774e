//! Why something was refused, dropped or failed.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::SystemTime;

use softib_wire::Qpn;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, num_enum::TryFromPrimitive, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[repr(u8)]
pub enum Severity {
    /// Nothing failed, but the user may want to know: a leak, a long wait, a restart.
    Warning,
    /// A refused request, a dropped packet or a failed completion.
    Error,
    /// Strict mode saw something that works only by luck. This makes `softib run` fail.
    Violation,
}

/// ```
/// # use softib_runtime::Explanation;
/// Explanation::new("retry-count", "`retry_cnt` is 9; the maximum is 7")
///     .host(0)
///     .process(4242)
///     .fix("pass a value from 0 to 7");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub severity: Severity,
    /// A short, stable name in kebab case, for scripts and tests to match.
    pub rule: Cow<'static, str>,
    pub host: Option<u32>,
    pub process: Option<u32>,
    pub queue_pair: Option<Qpn>,
    pub work_request: Option<u64>,
    /// What happened, with the values on both sides.
    pub text: String,
    /// What would most likely mend it; may be empty.
    pub fix: String,
}

impl Explanation {
    pub fn new(rule: &'static str, text: impl Display) -> Self {
        Self {
            severity: Severity::Error,
            rule: rule.into(),
            host: None,
            process: None,
            queue_pair: None,
            work_request: None,
            text: text.to_string(),
            fix: String::new(),
        }
    }

    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn host(self, host: u32) -> Self {
        Self { host: Some(host), ..self }
    }

    pub fn process(self, pid: u32) -> Self {
        Self { process: Some(pid), ..self }
    }

    pub fn queue_pair(self, number: Qpn) -> Self {
        Self { queue_pair: Some(number), ..self }
    }

    pub fn work_request(self, id: u64) -> Self {
        Self { work_request: Some(id), ..self }
    }

    pub fn fix(self, fix: impl Display) -> Self {
        Self { fix: fix.to_string(), ..self }
    }
}

/// An explanation as the logbook keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its place among all that the logbook has had, from 0.
    pub sequence: u64,
    /// When it first happened.
    pub time: SystemTime,
    /// How often it has happened. Repeats may differ in their work request; the first is kept.
    pub count: u64,
    pub explanation: Explanation,
}
