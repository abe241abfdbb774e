//! The host that the program runs on, and what it can learn about the host's adapters.

use std::fmt::Display;
use std::sync::OnceLock;

use softib_sdk::protocol::{
    AdapterAttributes, AdapterInfo, PortAttributes, QueryAdapter, QueryPort,
};
use softib_sdk::raw::Connection;
use softib_sdk::{Explanation, Guid, Host};

use crate::process::Process;
use crate::{Errno, Result};

/// Keeps of an error what the kernel would tell. Its cause is already in the logbook.
pub trait OrErrno<T> {
    fn or_errno(self) -> Result<T>;
}

impl<T> OrErrno<T> for softib_sdk::Result<T> {
    fn or_errno(self) -> Result<T> {
        self.map_err(|error| error.errno())
    }
}

/// `ENOENT` outside a fabric, as on a machine without RDMA.
pub fn host() -> Result<&'static Host> {
    static HOST: OnceLock<Host> = OnceLock::new();
    if let Some(host) = HOST.get() {
        return Ok(host);
    }
    let host = Host::current().map_err(|_| Errno::NOENT)?;
    Ok(HOST.get_or_init(|| host))
}

/// Borrows an open adapter's connection if there is one. A connection that outlasted the question
/// would hold descriptors that the program does not know of, and might close.
fn ask<T>(question: impl FnOnce(&Connection) -> softib_sdk::Result<T>) -> Result<T> {
    match Process::current().any_context() {
        Some(context) => question(context.connection()),
        None => question(&Connection::new(host()?).or_errno()?),
    }
    .or_errno()
}

pub fn adapters() -> Result<Vec<AdapterInfo>> {
    ask(Connection::adapters)
}

pub fn adapter(adapter: Guid) -> Result<AdapterAttributes> {
    ask(|connection| connection.call(QueryAdapter { adapter }))
}

pub fn port(adapter: Guid, port: u8) -> Result<PortAttributes> {
    ask(|connection| connection.call(QueryPort { adapter, port }))
}

/// Refuses a value that no request to a server could even express.
#[cold]
pub fn invalid(field: &str, value: impl Display) -> Errno {
    let text = format_args!("`{field}` is {value}, which is not one of its values");
    explain(
        Explanation::new("unknown-value", text).fix("set every field that the call's mask names"),
    );
    Errno::INVAL
}

pub fn invalid_setting(variable: &str, value: &str, choices: &str) {
    let text = format_args!("`{variable}` is `{}`", value.escape_debug());
    explain(Explanation::new("unknown-value", text).fix(format_args!("set it to {choices}")));
}

/// Refuses what libibverbs can ask for, but the adapter does not have.
#[cold]
pub fn unsupported(what: impl Display) -> Errno {
    let text = format_args!("the adapter does not support {what}");
    explain(Explanation::new("unsupported", text).fix("see what `ibv_query_device_ex` reports"));
    Errno::OPNOTSUPP
}

fn explain(explanation: Explanation) {
    if let Ok(host) = host() {
        host.explain(explanation);
    }
}
