//! Faults as people ask for them: a kind, and terms such as `host=host1`.

use std::fmt::{self, Display};
use std::time::Duration;

use rkyv::{Archive, Deserialize, Serialize};
use softib_hca_protocol::queues::Status;
use softib_wire::Qpn;

use crate::control::{Reply, Request};
use crate::{FabricError, Location};

/// Something that is to go wrong. Each method is the word of the same name of `softib fault`.
///
/// ```
/// # use softib_runtime::fault::Fault;
/// let fault = Fault::drop().from("host1").operation("write").nth(3);
/// assert_eq!(fault.to_string(), "drop from=host1 operation=write nth=3");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Fault {
    pub kind: String,
    pub terms: Vec<(String, String)>,
}

/// The key and the value of each `KEY=VALUE`. Without `=`, the value is empty.
pub fn split_terms(terms: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<(String, String)> {
    let split = |term: &str| {
        let (key, value) = term.split_once('=').unwrap_or((term, ""));
        (key.into(), value.into())
    };
    terms.into_iter().map(|term| split(term.as_ref())).collect()
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $method:ident $kind:literal;)*) => {$(
        $(#[$doc])*
        pub fn $method() -> Self {
            Self::new($kind)
        }
    )*};
}

macro_rules! terms {
    ($($(#[$doc:meta])* $method:ident $key:literal $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $method(self, value: $type) -> Self {
            self.with($key, value)
        }
    )*};
}

impl Fault {
    pub fn new(kind: &str) -> Self {
        Self { kind: kind.into(), terms: Vec::new() }
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Self {
        self.terms.push((key.into(), value.to_string()));
        self
    }

    /// Reads `KIND KEY=VALUE...`.
    pub fn from_words(kind: &str, terms: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { kind: kind.into(), terms: split_terms(terms) }
    }

    kinds! {
        drop "drop";
        /// Flips a bit, so that the receiving port drops the packet and counts an error.
        corrupt "corrupt";
        duplicate "duplicate";
        /// Lets the next packet pass.
        reorder "reorder";
        /// Takes a link, a port, a switch or a host down.
        down "down";
        /// Ends the faults that keep a link, a port, a switch or a host down.
        up "up";
        /// Gives a host's adapter a fatal error. It can be opened again.
        fatal "fatal";
        /// Pulls a host's adapter out, for good.
        remove "remove";
        /// Forces queue pairs into the error state.
        fail_queue_pair "fail-qp";
    }

    pub fn delay(by: Duration) -> Self {
        Self::new("delay").with_time("by", by)
    }

    pub fn cap(bytes_per_second: u64) -> Self {
        Self::new("cap").with("rate", format_args!("{bytes_per_second}B/s"))
    }

    /// Cuts these hosts off from all others.
    pub fn partition(hosts: &[&str]) -> Self {
        Self::new("partition").host(&hosts.join(","))
    }

    /// Completes send work requests with this status.
    pub fn fail_request(status: Status) -> Self {
        Self::new("fail-request").with("status", status as u8)
    }

    /// Refuses a verb, such as `ibv_reg_mr`, with an errno, such as `ENOMEM`.
    pub fn fail_verb(verb: &str, errno: &str) -> Self {
        Self::new("fail-verb").with("verb", verb).with("errno", errno)
    }

    /// Like [`down`](Self::down), for the first half of each period.
    pub fn flap(period: Duration) -> Self {
        Self::new("flap").every(period)
    }

    pub fn kill(service: &str) -> Self {
        Self::new("kill").with("service", service)
    }

    pub fn stall(service: &str) -> Self {
        Self::new("stall").with("service", service)
    }

    terms! {
        /// One host, or several with commas between them.
        host "host" &str;
        from "from" &str;
        to "to" &str;
        device "device" &str;
        /// The cable at `HOST`, `HOST/DEVICE/PORT` or `SWITCH/PORT`.
        link "link" &str;
        port "port" &str;
        switch "switch" &str;
        queue_pair "qp" Qpn;
        /// `send`, `write`, `read`, `atomic`, `acknowledge` or `mad`; commas mean "or".
        operation "operation" &str;
        mad_class "mad-class" u8;
        /// Acts on this match, counted from 1, and on no other unless [`times`](Self::times) says.
        nth "nth" u64;
        times "times" u64;
        /// From 0 to 1.
        chance "chance" f64;
    }

    pub fn after(self, time: Duration) -> Self {
        self.with_time("after", time)
    }

    /// The term `for`.
    pub fn lasting(self, time: Duration) -> Self {
        self.with_time("for", time)
    }

    pub fn every(self, time: Duration) -> Self {
        self.with_time("every", time)
    }

    fn with_time(self, key: &str, time: Duration) -> Self {
        self.with(key, format_args!("{time:?}"))
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        self.terms.iter().try_for_each(|(key, value)| write!(f, " {key}={value}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FaultState {
    Waiting,
    Active,
    Over,
}

/// A fault that has been added and not cleared.
#[derive(Clone, Debug, Archive, Serialize, Deserialize, serde::Serialize)]
pub struct FaultStatus {
    pub id: u32,
    pub fault: String,
    pub state: FaultState,
    /// How many packets, requests or calls it was aimed at, if it is aimed at such.
    pub matches: Option<u64>,
    /// How often it has acted.
    pub hits: u64,
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub struct Faults {
    pub faults: Vec<FaultStatus>,
    /// The fabric's seed, once any fault has left something to chance.
    pub seed: Option<u64>,
}

#[derive(Debug, Archive, Serialize, Deserialize)]
pub enum FaultRequest {
    Add(Fault),
    /// One fault, or all.
    Clear(Option<u32>),
    List,
}

impl Location {
    /// Returns the fault's ID. Unless it is to wait, it is in force by then.
    pub fn add_fault(&self, fault: Fault) -> Result<u32, FabricError> {
        match self.ask_about_faults(FaultRequest::Add(fault))? {
            Reply::FaultAdded(id) => Ok(id),
            other => Err(other.unexpected()),
        }
    }

    /// Ends and forgets one fault, or all.
    pub fn clear_faults(&self, id: Option<u32>) -> Result<(), FabricError> {
        self.ask_about_faults(FaultRequest::Clear(id)).map(drop)
    }

    pub fn faults(&self) -> Result<Faults, FabricError> {
        match self.ask_about_faults(FaultRequest::List)? {
            Reply::Faults(faults) => Ok(faults),
            other => Err(other.unexpected()),
        }
    }

    fn ask_about_faults(&self, request: FaultRequest) -> Result<Reply, FabricError> {
        self.converse(&Request::Fault(request), &[]).map(|(_, reply, _)| reply)
    }
}
