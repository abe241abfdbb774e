//! A fabric's directory. Its supervisor holds a lock on it, so one without a lock is a leftover.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use softib_runtime::{FabricError, Location};

/// Only a directory with this file in it is ever emptied.
const MARKER: &str = "softib-fabric";
const PRIVATE_NAME: &str = "run-";
const OWNER_ONLY: u32 = 0o700;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DirectoryError {
    #[error("a fabric is already running at {}; `softib down` ends it", .0.display())]
    InUse(PathBuf),
    #[error("{} holds other files; a fabric needs a directory of its own", .0.display())]
    NotEmpty(PathBuf),
    #[error("cannot prepare {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    #[error(transparent)]
    Owner(#[from] FabricError),
}

/// Removes the directory when dropped.
pub(crate) struct Directory {
    path: PathBuf,
    _lock: File,
}

impl Directory {
    pub(crate) fn claim(location: &Location) -> Result<Self, DirectoryError> {
        let path = location.directory().to_owned();
        let failed = |error| DirectoryError::Io(path.clone(), error);
        remove_if_abandoned(location);
        match DirBuilder::new().mode(OWNER_ONLY).create(&path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(failed(error));
            }
            _ => location.check_owner()?,
        }
        let Some(lock) = lock(&path).map_err(failed)? else {
            return Err(DirectoryError::InUse(path));
        };
        if fs::read_dir(&path).map_err(failed)?.next().is_some() {
            return Err(DirectoryError::NotEmpty(path));
        }
        lock.set_permissions(fs::Permissions::from_mode(OWNER_ONLY)).map_err(failed)?;
        File::create(path.join(MARKER)).map_err(failed)?;
        Ok(Self { path, _lock: lock })
    }

    pub(crate) fn write(
        &self,
        name: impl AsRef<Path>,
        content: &[u8],
    ) -> Result<(), DirectoryError> {
        let path = self.path.join(name);
        fs::write(&path, content).map_err(|error| DirectoryError::Io(path, error))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn lock(path: &Path) -> io::Result<Option<File>> {
    let directory = File::open(path)?;
    match directory.try_lock() {
        Ok(()) => Ok(Some(directory)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// The marker goes last, so that a removal that is cut short can be taken up again.
fn remove(path: &Path) {
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_name() != MARKER {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
    let _ = fs::remove_dir_all(path);
}

/// A place for a private fabric that nobody else will choose.
pub(crate) fn private_location() -> io::Result<Location> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(Location::named(&format!("{PRIVATE_NAME}{:016x}", u64::from_ne_bytes(random))))
}

pub(crate) fn remove_if_abandoned(location: &Location) {
    let path = location.directory();
    if location.check_owner().is_ok()
        && path.join(MARKER).exists()
        && let Ok(Some(_lock)) = lock(path)
    {
        remove(path);
    }
}

/// Removes what is left of private fabrics whose processes were all killed at once.
pub(crate) fn sweep() {
    let prefix = Location::prefix() + PRIVATE_NAME;
    for entry in fs::read_dir(Location::parent()).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            remove_if_abandoned(&Location::at(entry.path()));
        }
    }
}
