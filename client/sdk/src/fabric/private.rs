//! Fabrics that belong to one process.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use softib_runtime::{Location, environment};

use crate::{Error, Fabric, Result};

/// How to start a fabric of this process's own.
///
/// ```no_run
/// let fabric = softib_sdk::PrivateFabric::new().options(["--topology", "fat-tree:16"]).start()?;
/// # Ok::<(), softib_sdk::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PrivateFabric {
    program: OsString,
    options: Vec<OsString>,
}

/// The `softib hold` that keeps a fabric until its standard input has a line, or closes.
pub(super) struct Holder(Child);

impl PrivateFabric {
    /// It uses the `softib` that `$SOFTIB` names, else the one on the `PATH`.
    pub fn new() -> Self {
        let program = std::env::var_os(environment::PROGRAM).filter(|program| !program.is_empty());
        Self { program: program.unwrap_or_else(|| "softib".into()), options: Vec::new() }
    }

    /// The `softib` binary to run.
    pub fn program(self, program: impl Into<OsString>) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Adds fabric options, as `softib run` takes them.
    pub fn options(mut self, options: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.options.extend(options.into_iter().map(Into::into));
        self
    }

    /// Returns once the fabric's ports are up.
    pub fn start(&self) -> Result<Fabric> {
        let failed =
            |reason| Error::Start { program: self.program.to_string_lossy().into(), reason };
        let mut command = Command::new(&self.program);
        command.arg("hold").args(&self.options).stdin(Stdio::piped()).stdout(Stdio::piped());
        let not_run = |error| failed(format!("{error}; install it, or name it in $SOFTIB"));
        let mut holder = Holder(command.spawn().map_err(not_run)?);
        let first_line =
            holder.0.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        match first_line.transpose()? {
            Some(directory) => Fabric::held_by(Location::at(directory), Some(holder)),
            None => Err(failed(format!("{}; its standard error says why", holder.0.wait()?))),
        }
    }
}

impl Default for PrivateFabric {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // A forked child may keep the pipe open, so closing it is not enough. In such a child,
        // `try_wait` fails, and the fabric is left alone.
        if let Ok(None) = self.0.try_wait() {
            let _ = self.0.stdin.as_mut().map(|input| writeln!(input));
            let _ = self.0.wait();
        }
    }
}
