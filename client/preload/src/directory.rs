//! An open directory of the virtual tree.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{Mode, OFlags};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::device::Device;
use crate::tree::{self, Entries, Node, Status};
use crate::{Errno, Result};

/// `struct dirent`, which on 64-bit systems is also `struct dirent64`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct DirectoryEntry {
    inode: u64,
    next_position: u64,
    record_length: u16,
    file_type: u8,
    name: [u8; 261],
}

const _: () = assert!(size_of::<DirectoryEntry>() == size_of::<libc::dirent>());

/// The entries that a directory had when it was opened, and the reader's place among them.
pub struct Directory {
    pub path: String,
    entries: Vec<DirectoryEntry>,
    position: AtomicUsize,
}

impl Directory {
    pub fn new(path: &str, children: &Entries) -> Self {
        let dots = [".", ".."].map(|name| (name, Node::live_directory(|| Ok(Vec::new()))));
        let dots = tree::named(dots);
        let all = dots.iter().chain(children);
        let entries = all.enumerate().map(|(index, (name, node))| {
            entry(index, name, node.status(&tree::normalise(&format!("{path}/{name}"))))
        });
        Self { path: path.to_owned(), entries: entries.collect(), position: AtomicUsize::new(0) }
    }

    pub fn entries(&self) -> &[DirectoryEntry] {
        &self.entries
    }

    pub fn next_entry(&self) -> Option<&DirectoryEntry> {
        self.entries.get(self.position.fetch_add(1, Relaxed))
    }

    pub fn rewind(&self) {
        self.position.store(0, Relaxed);
    }
}

fn entry(index: usize, name: &str, status: Status) -> DirectoryEntry {
    let mut entry = DirectoryEntry::new_zeroed();
    entry.inode = status.inode;
    entry.next_position = index as u64 + 1;
    entry.record_length = size_of::<DirectoryEntry>() as u16;
    entry.file_type = (status.file_type.as_raw_mode() >> 12) as u8;
    let length = name.len().min(255);
    entry.name[..length].copy_from_slice(&name.as_bytes()[..length]);
    entry
}

impl Device for Directory {
    /// The C library makes a `DIR` only of a real directory. It never gets to read this one.
    fn descriptor(&self) -> std::io::Result<OwnedFd> {
        Ok(rustix::fs::open("/", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
    }

    fn read(&self, _buffer: &mut [u8]) -> Result<usize> {
        Err(Errno::ISDIR)
    }

    fn survives_fork(&self) -> bool {
        true
    }
}
