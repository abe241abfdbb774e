//! The memory of a client's process, where the server has not mapped it.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::iovec;
use rustix::io::Errno;

/// The most ranges that one system call takes.
pub(super) const MAX_RANGES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    Write,
}

pub struct Process {
    id: libc::pid_t,
    /// Its `/proc/self/mem`: slower, but it works where `process_vm_readv` is forbidden.
    file: Option<OwnedFd>,
    uses_file: AtomicBool,
}

impl Process {
    pub fn new(id: u32, file: Option<OwnedFd>) -> Self {
        Self { id: id as libc::pid_t, file, uses_file: AtomicBool::new(false) }
    }

    /// Fills `bytes` from `address`, and tells how many of them could be read.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<usize, Errno> {
        let (local, remote) = (
            range(bytes.as_mut_ptr().expose_provenance() as u64, bytes.len()),
            range(address, bytes.len()),
        );
        // SAFETY: the local range is `bytes`, which may be written.
        unsafe { self.transfer(Direction::Read, &[local], &[remote]) }
    }

    /// Copies `bytes` to `address`, and tells how many of them could be written.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<usize, Errno> {
        let (local, remote) = (
            range(bytes.as_ptr().expose_provenance() as u64, bytes.len()),
            range(address, bytes.len()),
        );
        // SAFETY: the local range is `bytes`, which is only read.
        unsafe { self.transfer(Direction::Write, &[local], &[remote]) }
    }

    /// Copies in order until an address fails, and tells how many bytes it copied.
    ///
    /// # Safety
    /// The `local` ranges must be valid, and for a read, writable and not borrowed.
    pub(super) unsafe fn transfer(
        &self,
        direction: Direction,
        local: &[iovec],
        remote: &[iovec],
    ) -> Result<usize, Errno> {
        if !self.uses_file.load(Relaxed) {
            let call = if direction == Direction::Read {
                libc::process_vm_readv
            } else {
                libc::process_vm_writev
            };
            // SAFETY: the caller vouches for the local ranges; the kernel checks the remote ones.
            let copied = unsafe {
                call(
                    self.id,
                    local.as_ptr(),
                    local.len() as _,
                    remote.as_ptr(),
                    remote.len() as _,
                    0,
                )
            };
            match outcome(copied) {
                // A process whose main thread has ended can no longer be found by its ID.
                Err(Errno::PERM | Errno::NOSYS | Errno::ACCESS | Errno::SRCH)
                    if self.file.is_some() =>
                {
                    self.uses_file.store(true, Relaxed)
                }
                Err(Errno::FAULT | Errno::INVAL) => return Ok(0),
                other => return other,
            }
        }
        // SAFETY: passed on from the caller.
        unsafe { self.transfer_by_file(direction, local, remote) }
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[cold]
    unsafe fn transfer_by_file(
        &self,
        direction: Direction,
        local: &[iovec],
        remote: &[iovec],
    ) -> Result<usize, Errno> {
        let file = self.file.as_ref().ok_or(Errno::PERM)?.as_raw_fd();
        let (mut remote, mut there, mut total) = (remote.iter(), range(0, 0), 0);
        for mut here in local.iter().copied() {
            while here.iov_len > 0 {
                if there.iov_len == 0 {
                    let Some(&next) = remote.next() else { return Ok(total) };
                    there = next;
                }
                let (length, offset) =
                    (here.iov_len.min(there.iov_len), there.iov_base.addr() as libc::off_t);
                // SAFETY: the bytes lie in a local range, for which the caller vouches.
                let copied = outcome(unsafe {
                    match direction {
                        Direction::Read => libc::pread(file, here.iov_base, length, offset),
                        Direction::Write => libc::pwrite(file, here.iov_base, length, offset),
                    }
                });
                let copied = match copied {
                    // The address space is gone.
                    Ok(0) => return Err(Errno::SRCH),
                    Ok(copied) => copied,
                    Err(_) => return Ok(total),
                };
                for side in [&mut here, &mut there] {
                    (side.iov_base, side.iov_len) =
                        (side.iov_base.wrapping_byte_add(copied), side.iov_len - copied);
                }
                total += copied;
            }
        }
        Ok(total)
    }
}

#[inline]
pub(super) fn range(address: u64, length: usize) -> iovec {
    iovec { iov_base: std::ptr::with_exposed_provenance_mut(address as usize), iov_len: length }
}

#[inline]
fn outcome(returned: isize) -> Result<usize, Errno> {
    usize::try_from(returned)
        .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}
