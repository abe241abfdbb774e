//! What can be wrong with a topology, and what can be assumed about one.

use std::fmt;
use std::mem::{Discriminant, discriminant};

use rustc_hash::FxHashMap;
use softib_subnet::{LinkRate, limits};
use softib_wire::Guid;

const WARNINGS_OF_A_KIND: usize = 5;
const EXCERPT_CHARACTERS: usize = 80;

/// Text from the file, quoted, shortened and safe for a terminal.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_CHARACTERS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("is larger than {most_mebibytes} MiB, the limit for a topology")]
    TooLarge { most_mebibytes: u64 },
    #[error("describes no node; expected the output of ibnetdiscover, an ibsim net file or TOML")]
    NoNodes,
    #[error("has no adapter, so there is no host to run a program on")]
    NoAdapters,
    #[error("the number of hosts is {given}; it must be from 1 to {most}")]
    FatTreeSize { given: String, most: usize },
    #[error("needs {0} LIDs; a subnet has {most}", most = limits::NODES)]
    TooManyLids(usize),
    #[error("expected {expected}, found {found}")]
    Syntax { expected: &'static str, found: String },
    #[error("{0}")]
    Toml(String),
    #[error("`version` is {0}; only version 1 is known")]
    Version(i64),
    #[error("ibsim's {0} is not supported; write the nodes and their links out in one file")]
    Unsupported(&'static str),
    #[error("{node} has {ports} ports; a node has 1 to {}", limits::PORTS_PER_NODE)]
    PortCount { node: String, ports: u64 },
    #[error("{node} has no port {port}; its ports are 1 to {ports}")]
    NoSuchPort { node: String, port: u64, ports: u8 },
    #[error("all {ports} ports of {node} are taken")]
    NoFreePort { node: String, ports: u8 },
    #[error("{node} is described twice, first on line {first_line}")]
    DescribedTwice { node: String, first_line: usize },
    #[error("a link leads to {0}, which is not described; is the file cut off?")]
    MissingNode(String),
    #[error("there is no {what} {name}{}", nearest.as_ref().map(|name| format!("; the nearest is {name}")).unwrap_or_default())]
    UnknownName { what: &'static str, name: String, nearest: Option<String> },
    #[error("{name} cannot name a {what}; use at most 63 letters, digits, `-`, `_` and `.`")]
    BadName { what: &'static str, name: String },
    #[error("the file is cut off in the middle of a node")]
    CutOff,
    #[error("{0} is linked to itself")]
    PortLinkedToItself(String),
    #[error("{port} is linked to {here} here, but to {there} on line {other_line}")]
    TwoLinks { port: String, here: String, there: String, other_line: usize },
    #[error("{port} has GUID {here} here, but {there} elsewhere")]
    TwoGuids { port: String, here: Guid, there: Guid },
    #[error("{node} uses GUID {guid}, and so does {other} on line {other_line}")]
    SharedGuid { node: String, guid: Guid, other: String, other_line: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", Place(source_name, *line))]
pub struct TopologyError {
    pub source_name: String,
    pub line: Option<usize>,
    pub cause: Cause,
}

/// An error, before the name of its file is attached. Line 0 stands for the whole file.
pub(crate) struct Fault(Box<(usize, Cause)>);

impl Cause {
    pub(crate) fn at(self, line: usize) -> Fault {
        Fault(Box::new((line, self)))
    }
}

impl Fault {
    pub fn in_source(self, source_name: &str) -> TopologyError {
        let (line, cause) = *self.0;
        TopologyError { source_name: source_name.into(), line: (line > 0).then_some(line), cause }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Assumption {
    #[error("ignored {0}, which is no part of a topology")]
    IgnoredLine(String),
    #[error("{port} is linked to {peer}, which does not say so; the link is kept")]
    OneSidedLink { port: String, peer: String },
    #[error("{0} is cabled to itself; the link is kept")]
    SelfCabled(String),
    #[error("the ends of the link at {port} say {here} and {there}; the slower is used")]
    TwoRates { port: String, here: LinkRate, there: LinkRate },
    #[error("the rate {0} is not known; the other end's or {default} is used", default = LinkRate::default())]
    UnknownRate(String),
    #[error("the description {description} names no host; the adapter is put in host {host}")]
    NoHostName { description: String, host: String },
    #[error("the description {description} is repeated; this adapter is {adapter}")]
    RepeatedDescription { description: String, adapter: String },
    #[error("the description {0} is cut to {bytes} bytes", bytes = limits::TEXT_BYTES)]
    LongDescription(String),
    #[error("the router {0} is taken for an adapter")]
    Router(String),
    #[error("a list of ports has no node GUIDs; each adapter takes that of its first port")]
    NoNodeGuids,
    #[error("{0} has no path to the first host")]
    Unreachable(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub source_name: String,
    pub line: usize,
    pub assumption: Assumption,
    /// How many later warnings of this kind were left out.
    pub more: usize,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", Place(&self.source_name, Some(self.line)), self.assumption)?;
        if self.more > 0 { write!(f, " (and {} more like it)", self.more) } else { Ok(()) }
    }
}

#[derive(Default)]
pub(crate) struct Warnings(FxHashMap<Discriminant<Assumption>, Vec<Warning>>);

impl Warnings {
    pub fn add(&mut self, line: usize, assumption: Assumption) {
        let kept = self.0.entry(discriminant(&assumption)).or_default();
        match kept.get_mut(WARNINGS_OF_A_KIND - 1) {
            Some(last) => last.more += 1,
            None => kept.push(Warning { source_name: String::new(), line, assumption, more: 0 }),
        }
    }

    pub fn in_source(self, source_name: &str) -> Vec<Warning> {
        let named = |warning| Warning { source_name: source_name.into(), ..warning };
        let mut warnings: Vec<_> = self.0.into_values().flatten().map(named).collect();
        warnings.sort_by_cached_key(|warning| (warning.line, warning.assumption.to_string()));
        warnings
    }
}

struct Place<'a>(&'a str, Option<usize>);

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)?;
        self.1.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
