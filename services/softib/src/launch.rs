//! The environment in which a user's program finds the fabric.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, io};

use softib_runtime::{Host, Location, environment};

use crate::dat_registry;

pub const PRELOAD_LIBRARY: &str = "libsoftib_preload.so";

#[derive(Debug, thiserror::Error)]
#[error("cannot run `{}`", .program.display())]
pub struct LaunchError {
    program: OsString,
    source: io::Error,
}

impl LaunchError {
    pub fn new(command: &Command, source: io::Error) -> Self {
        Self { program: command.get_program().to_owned(), source }
    }

    /// What a shell would give.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.source.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
    }
}

/// A command that runs `words`, of which there is at least one, on `host`.
pub fn command(location: &Location, host: &Host, words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    // A fabric on a real adapter has no libraries: stock programs use the machine's own stack.
    let library = Some(location.directory().join(PRELOAD_LIBRARY)).filter(|it| it.exists());
    command
        .args(&words[1..])
        .env(environment::FABRIC, location.directory())
        .env(environment::HOST, &host.name)
        .env(
            "LD_PRELOAD",
            preload_list(&env::var_os("LD_PRELOAD").unwrap_or_default(), library.as_deref()),
        );
    // A full disk is no reason to keep from running the many programs that do not use DAT.
    if library.is_some()
        && let Ok(registry) = dat_registry::write(location.directory())
    {
        command.env(dat_registry::VARIABLE, registry);
    }
    if let Ok(program) = env::current_exe() {
        if let Some(path) = path_that_finds(&program) {
            command.env("PATH", path);
        }
        command.env(environment::PROGRAM, program);
    }
    command
}

/// The user's libraries stay first, as a sanitizer's must. An outer fabric's library goes.
fn preload_list(inherited: &OsStr, library: Option<&Path>) -> OsString {
    let theirs = inherited.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let theirs = theirs.filter(|it| !it.is_empty() && !Path::new(it).ends_with(PRELOAD_LIBRARY));
    theirs.chain(library.map(Path::as_os_str)).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// `$PATH` with `program`'s directory added if need be, so that a script can call `softib exec`.
fn path_that_finds(program: &Path) -> Option<OsString> {
    let mut directories: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    let ours = program.parent()?.to_owned();
    if directories.contains(&ours) {
        return None;
    }
    directories.push(ours);
    env::join_paths(directories).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_library_comes_last_and_once() {
        let ours = Path::new("/new/libsoftib_preload.so");
        let list =
            preload_list("libasan.so /old/libsoftib_preload.so:other.so".as_ref(), Some(ours));
        assert_eq!(list, "libasan.so:other.so:/new/libsoftib_preload.so");
        assert_eq!(preload_list("".as_ref(), Some(ours)), ours);
    }
}
