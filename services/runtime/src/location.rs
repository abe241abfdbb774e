//! Where a fabric lives: a private directory with its sockets, its list of hosts and its client
//! libraries.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::{Hosts, environment};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FabricError {
    #[error("no fabric is running at {}; start one with `softib up`, or use `softib run`", .0.display())]
    NotRunning(PathBuf),
    #[error("the fabric at {} belongs to another user", .0.display())]
    Foreign(PathBuf),
    #[error("the fabric has no host `{}`", .name.escape_debug())]
    UnknownHost { name: String },
    #[error("the fabric has no hosts")]
    NoHosts,
    #[error("{0}")]
    Refused(String),
    #[error("cannot talk to the fabric: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location(PathBuf);

impl Location {
    pub fn at(directory: impl Into<PathBuf>) -> Self {
        Self(directory.into())
    }

    /// The fabric that `$SOFTIB_FABRIC` names, else the user's default one. A name without a slash
    /// stands for a directory beside the default fabric's.
    pub fn current() -> Self {
        match env::var(environment::FABRIC) {
            Ok(path) if path.contains('/') => {
                Self(std::path::absolute(&path).unwrap_or(path.into()))
            }
            Ok(name) if !name.is_empty() => Self::named(&name),
            _ => Self::named("default"),
        }
    }

    pub fn named(name: &str) -> Self {
        Self(Self::parent().join(format!("{}{name}", Self::prefix())))
    }

    /// How the names of this user's fabric directories begin.
    #[doc(hidden)]
    pub fn prefix() -> String {
        format!("softib-{}-", rustix::process::geteuid().as_raw())
    }

    /// The directory that holds this user's fabrics. Libraries are loaded from it, so one that
    /// forbids execution is passed over, as is one whose name `LD_PRELOAD` cannot hold.
    #[doc(hidden)]
    pub fn parent() -> PathBuf {
        let preferred = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let usable = |path: &PathBuf| {
            path.is_absolute()
                && !path.to_string_lossy().contains([' ', ':'])
                && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
                && statvfs(path).is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::NOEXEC))
        };
        let mut candidates =
            preferred.into_iter().chain(["/tmp", "/dev/shm", "/var/tmp"].map(Into::into));
        candidates.find(usable).unwrap_or_else(|| "/tmp".into())
    }

    pub fn directory(&self) -> &Path {
        &self.0
    }

    /// Where clients ask for a channel to a server.
    #[doc(hidden)]
    pub fn broker_socket(&self) -> PathBuf {
        self.0.join("broker")
    }

    /// Where the supervisor answers [`control`](crate::control) requests.
    #[doc(hidden)]
    pub fn control_socket(&self) -> PathBuf {
        self.0.join("control")
    }

    /// A number in this file makes the service's next process die at that crash point.
    #[doc(hidden)]
    pub fn crash_point_file(&self, service: &str) -> PathBuf {
        self.0.join(format!("crash-point-{service}"))
    }

    #[doc(hidden)]
    pub fn hosts_file(&self) -> PathBuf {
        self.0.join("hosts")
    }

    pub fn hosts(&self) -> Result<Hosts, FabricError> {
        self.check_owner()?;
        let text = fs::read_to_string(self.hosts_file()).map_err(|error| self.blame(error))?;
        Ok(Hosts::parse(&text))
    }

    /// Refuses a directory that another user made: its libraries and sockets cannot be trusted.
    #[doc(hidden)]
    pub fn check_owner(&self) -> Result<(), FabricError> {
        let directory = fs::symlink_metadata(&self.0).map_err(|error| self.blame(error))?;
        if directory.uid() == rustix::process::geteuid().as_raw() {
            Ok(())
        } else {
            Err(FabricError::Foreign(self.0.clone()))
        }
    }

    /// What it means when one of the fabric's files or sockets cannot be opened.
    pub(crate) fn blame(&self, error: io::Error) -> FabricError {
        use io::ErrorKind::*;
        match error.kind() {
            NotFound | NotADirectory | ConnectionRefused => FabricError::NotRunning(self.0.clone()),
            PermissionDenied => FabricError::Foreign(self.0.clone()),
            _ => error.into(),
        }
    }
}
