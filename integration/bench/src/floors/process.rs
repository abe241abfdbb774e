//! Forked children, the words that they share with their parent, and copies to and from them.
#![allow(unsafe_code)]

use std::io;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicU32;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use rustix::process::{Pid, Signal, WaitOptions};

/// A word with cache lines to itself.
#[repr(align(128))]
pub struct Word(pub AtomicU32);

/// `N` words, zero at first, that children forked later share.
pub struct SharedWords<const N: usize>(NonNull<[Word; N]>);

impl<const N: usize> SharedWords<N> {
    pub fn new() -> io::Result<Self> {
        let (length, rights) = (size_of::<[Word; N]>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so the mapping replaces nothing.
        let start = unsafe { mmap_anonymous(null_mut(), length, rights, MapFlags::SHARED) }?;
        NonNull::new(start.cast()).map(Self).ok_or_else(|| io::ErrorKind::OutOfMemory.into())
    }
}

impl<const N: usize> Deref for SharedWords<N> {
    type Target = [Word; N];

    fn deref(&self) -> &[Word; N] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and any bits are atomics.
        unsafe { self.0.as_ref() }
    }
}

impl<const N: usize> Drop for SharedWords<N> {
    fn drop(&mut self) {
        // SAFETY: `new` mapped this range, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), size_of::<[Word; N]>()) };
    }
}

/// A copy of this process, killed when dropped.
pub struct Child(Pid);

impl Child {
    /// `work` must take no lock that another thread may have held at the fork. The C library
    /// sees to those of its allocator.
    pub fn fork(work: impl FnOnce()) -> io::Result<Self> {
        // SAFETY: the child runs only `work`, which keeps to the rule above, and never returns.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            work();
            loop {
                rustix::event::pause();
            }
        }
        Pid::from_raw(pid.max(0)).map(Self).ok_or_else(io::Error::last_os_error)
    }

    pub fn read(&self, address: usize, into: &mut [u8]) -> io::Result<()> {
        let (local, remote) =
            (span(into.as_mut_ptr().addr(), into.len()), span(address, into.len()));
        // SAFETY: the only memory of ours that the call writes is `into`.
        let done = unsafe { libc::process_vm_readv(self.0.as_raw_pid(), &local, 1, &remote, 1, 0) };
        whole(done, into.len())
    }

    pub fn write(&self, address: usize, bytes: &[u8]) -> io::Result<()> {
        let (local, remote) =
            (span(bytes.as_ptr().addr(), bytes.len()), span(address, bytes.len()));
        // SAFETY: the call only reads our memory.
        let done =
            unsafe { libc::process_vm_writev(self.0.as_raw_pid(), &local, 1, &remote, 1, 0) };
        whole(done, bytes.len())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.0, Signal::KILL);
        let _ = rustix::process::waitpid(Some(self.0), WaitOptions::empty());
    }
}

fn span(address: usize, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut _, iov_len: length }
}

fn whole(done: isize, asked: usize) -> io::Result<()> {
    if usize::try_from(done) == Ok(asked) { Ok(()) } else { Err(io::Error::last_os_error()) }
}
