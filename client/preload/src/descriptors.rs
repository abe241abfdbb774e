//! Which of the program's descriptors stand for our devices.
//!
//! Hooks also run in signal handlers, before constructors and after `fork`, so asking about
//! somebody else's descriptor reads one bit: it takes no lock and allocates nothing.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Once};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::device::{Device, errno_of};
use crate::tree::Status;
use crate::user_memory::UserAddress;
use crate::{Errno, Result};

/// Linux's default ceiling on descriptor numbers (`fs.nr_open`).
const DESCRIPTOR_LIMIT: usize = 1 << 20;

type Table = BTreeMap<RawFd, OpenFile>;

static TABLE: Mutex<Table> = Mutex::new(Table::new());
/// One bit for each key of `TABLE`.
static OURS: [AtomicU64; DESCRIPTOR_LIMIT / 64] = [const { AtomicU64::new(0) }; _];
static IN_USE: AtomicBool = AtomicBool::new(false);
/// The process whose descriptors the table describes. A `vfork` child shares this memory but has
/// descriptors of its own.
static OWNER: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static HELD_ACROSS_FORK: RefCell<Option<MutexGuard<'static, Table>>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub struct OpenFile {
    pub device: Arc<dyn Device>,
    /// What `fstat` reports, for a file that was opened by path.
    pub status: Option<Status>,
}

fn lock() -> MutexGuard<'static, Table> {
    crate::lock(&TABLE)
}

fn bit(descriptor: RawFd) -> Option<(&'static AtomicU64, u64)> {
    let index = usize::try_from(descriptor).ok()?;
    Some((OURS.get(index / 64)?, 1 << (index % 64)))
}

pub fn is_ours(descriptor: RawFd) -> bool {
    bit(descriptor).is_some_and(|(word, mask)| word.load(Relaxed) & mask != 0)
}

/// Whether the table has entries, and they describe the calling process.
fn is_live() -> bool {
    IN_USE.load(Relaxed) && OWNER.load(Relaxed) == std::process::id()
}

pub fn get(descriptor: RawFd) -> Option<OpenFile> {
    if is_ours(descriptor) { lock().get(&descriptor).cloned() } else { None }
}

/// The device behind a descriptor that a command names, if it is a `T`.
pub fn device<T: Device>(descriptor: RawFd) -> Option<Arc<T>> {
    (get(descriptor)?.device as Arc<dyn Any + Send + Sync>).downcast().ok()
}

/// Gives the program a new descriptor for `file`. Of `flags`, `CLOEXEC` and `NONBLOCK` count.
pub fn install(file: OpenFile, flags: OFlags) -> Result<RawFd> {
    static WATCH_FORKS: Once = Once::new();
    WATCH_FORKS.call_once(|| {
        OWNER.store(std::process::id(), Relaxed);
        crate::hooks::at_fork(before_fork, after_fork_in_parent, after_fork_in_child);
    });
    let descriptor = file.device.descriptor().map_err(errno_of)?;
    let closes_on_exec = flags.contains(OFlags::CLOEXEC);
    fcntl_setfd(&descriptor, if closes_on_exec { FdFlags::CLOEXEC } else { FdFlags::empty() })?;
    fcntl_setfl(&descriptor, flags & OFlags::NONBLOCK)?;
    insert(descriptor.as_raw_fd(), file)?;
    Ok(descriptor.into_raw_fd())
}

fn insert(descriptor: RawFd, file: OpenFile) -> Result<()> {
    let (word, mask) = bit(descriptor).ok_or(Errno::MFILE)?;
    let _replaced_dropped_outside_the_lock = {
        let mut table = lock();
        IN_USE.store(true, Relaxed);
        word.fetch_or(mask, Relaxed);
        table.insert(descriptor, file)
    };
    Ok(())
}

/// Records that `copy` is now a duplicate of `original`, whatever it was before.
pub fn duplicated(original: RawFd, copy: RawFd) -> Result<()> {
    match get(original) {
        Some(file) if is_live() => insert(copy, file),
        _ => {
            forget(copy..=copy);
            Ok(())
        }
    }
}

/// Forgets descriptors that are about to be closed.
pub fn forget(range: RangeInclusive<RawFd>) {
    if range.is_empty() || !is_live() {
        return;
    }
    let mut table = lock();
    let closed: Vec<_> = table.extract_if(range, |_, _| true).collect();
    for (word, mask) in closed.iter().filter_map(|(descriptor, _)| bit(*descriptor)) {
        word.fetch_and(!mask, Relaxed);
    }
    IN_USE.store(!table.is_empty(), Relaxed);
    // A device closes descriptors of its own when it is dropped, which comes back here.
    drop(table);
    drop(closed);
}

/// Whether closing a range of descriptors can concern us.
pub fn any_open() -> bool {
    IN_USE.load(Relaxed)
}

extern "C" fn before_fork() {
    HELD_ACROSS_FORK.set(Some(lock()));
}

extern "C" fn after_fork_in_parent() {
    HELD_ACROSS_FORK.take();
}

extern "C" fn after_fork_in_child() {
    OWNER.store(std::process::id(), Relaxed);
    let Some(mut table) = HELD_ACROSS_FORK.take() else { return };
    for file in table.values_mut().filter(|file| !file.device.survives_fork()) {
        // Dropping the child's copy would destroy the parent's objects.
        std::mem::forget(std::mem::replace(&mut file.device, Arc::new(Inherited)));
    }
}

/// A device of the parent. Linux too refuses commands from a process that did not open the file.
struct Inherited;

impl Device for Inherited {
    fn descriptor(&self) -> std::io::Result<OwnedFd> {
        Err(Errno::ACCESS.into())
    }

    fn read(&self, _buffer: &mut [u8]) -> Result<usize> {
        Err(Errno::ACCESS)
    }

    fn write(&self, _bytes: &[u8]) -> Result<usize> {
        Err(Errno::ACCESS)
    }

    fn ioctl(&self, _request: u32, _argument: UserAddress) -> Result<()> {
        Err(Errno::ACCESS)
    }

    fn survives_fork(&self) -> bool {
        true
    }
}
