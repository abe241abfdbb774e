//! A capture's file, as the command line gives it.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// What the file holds stays until the capture has been accepted.
pub fn open(path: &Path) -> Result<OwnedFd> {
    if path == Path::new("-") {
        ensure!(
            !io::stdout().is_terminal(),
            "a capture is not for a terminal; pipe it, or name a file"
        );
        return Ok(io::stdout().as_fd().try_clone_to_owned()?);
    }
    let file = File::options().write(true).create(true).truncate(false).open(path);
    Ok(file.with_context(|| format!("cannot write {}", path.display()))?.into())
}
