//! Swapping the pages behind a range of addresses for others with the same contents.
//!
//! The pages may hold part of the heap, so nothing is allocated or freed in the middle of a swap.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::{mem, ptr, slice};

use rustix::mm::{
    Advice, MapFlags, MremapFlags, ProtFlags, madvise, mmap, mmap_anonymous, mprotect,
    mremap_fixed, munmap,
};
use rustix::param::page_size;
use softib_sdk::raw::Block;

use super::maps::{Alias, Maps};
use crate::Result;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const IN_PLACE: MapFlags = MapFlags::PRIVATE.union(MapFlags::FIXED);

/// Wherever the program has the block's pages now. It may have unmapped, moved or protected some.
pub fn aliases(block: &Block) -> Option<Vec<Alias>> {
    let start = block.address() as usize;
    Maps::read()?.aliases(&(start..start + block.len()))
}

/// Puts the block's pages in place of the program's ordinary ones at `start`.
pub fn share(block: &Block, start: usize) -> Result<()> {
    let (own, shared) = (start as *mut c_void, block.as_ptr().cast());
    // SAFETY: both ranges are mapped, and the program's contents stay as they are. With an old
    // length of zero, `mremap` maps the shared pages a second time.
    without_signals(|| unsafe {
        copy_into_zeroes(own, shared, block.len());
        mremap_fixed(shared, 0, block.len(), MremapFlags::MAYMOVE, own)?;
        // The pages are the program's, so they belong in its core dump.
        _ = madvise(own, block.len(), Advice::LinuxDoDump);
        Ok(())
    })
}

/// Makes an alias ordinary memory again, just like its neighbours. No other thread may use it.
pub fn make_anonymous(alias: Alias) -> Result<()> {
    let (target, length) = (alias.start as *mut c_void, alias.length);
    // SAFETY: the new pages get what the old ones held, before anything can look.
    without_signals(|| unsafe {
        mmap_anonymous(target, length, READ_WRITE, IN_PLACE)?;
        copy_into_zeroes(alias.source as *const c_void, target, length);
        mprotect(target, length, alias.protection)
    })
}

/// Makes an alias private without losing a write of another thread: the kernel copies each page at
/// its first write. The block's place in `file` lies under the pages from then on.
pub fn make_private(alias: Alias, file: &OwnedFd) -> Result<()> {
    let target = alias.start as *mut c_void;
    // SAFETY: the same contents are mapped again in one step, and each write changes no bit.
    unsafe {
        mmap(target, alias.length, READ_WRITE, IN_PLACE, file, alias.file_offset as u64)?;
        for offset in (0..alias.length).step_by(page_size()) {
            let byte = AtomicU8::from_ptr(target.byte_add(offset).cast());
            byte.fetch_or(std::hint::black_box(0), Relaxed);
        }
        mprotect(target, alias.length, alias.protection)
    }
}

/// Frees whole pages of a block, which then read as zeroes through every shared mapping.
pub fn discard(pages: Range<usize>) {
    // SAFETY: no Rust reference covers a block's bytes.
    _ = unsafe { madvise(pages.start as *mut c_void, pages.len(), Advice::LinuxRemove) };
}

/// Private copies of aliases, for a child of `fork`. They are listed in their own first pages,
/// because the heap may be among what is still shared.
#[derive(Clone, Copy)]
pub struct Snapshots(*mut Snapshot);

#[derive(Clone, Copy)]
struct Snapshot {
    alias: Alias,
    rest: Snapshots,
}

impl Snapshots {
    pub const NONE: Self = Self(ptr::null_mut());

    /// Makes room for one more. If there is none, all are freed.
    pub fn with(self, alias: Alias) -> Option<Self> {
        // SAFETY: the mapping is new.
        unsafe {
            let room = mmap_anonymous(
                ptr::null_mut(),
                page_size() + alias.length,
                READ_WRITE,
                MapFlags::PRIVATE,
            );
            let head = room.inspect_err(|_| self.free()).ok()?.cast::<Snapshot>();
            head.write(Snapshot { alias, rest: self });
            Some(Self(head))
        }
    }

    /// Each alias, with the room for its copy.
    fn each(mut self, mut visit: impl FnMut(Alias, *mut c_void)) {
        // SAFETY: each link was made by `with`, and is read before the visitor can unmap it.
        while let Some(&Snapshot { alias, rest }) = unsafe { self.0.as_ref() } {
            visit(alias, self.0.wrapping_byte_add(page_size()).cast());
            self = rest;
        }
    }

    pub fn take(self) {
        // SAFETY: the source lies in a block, and the room is as long.
        self.each(|alias, room| unsafe {
            copy_into_zeroes(alias.source as *const c_void, room, alias.length)
        });
    }

    pub fn put_in_place(self) {
        self.each(|alias, room| _ = make_anonymous(Alias { source: room as usize, ..alias }));
    }

    pub fn free(self) {
        self.each(|alias, room| {
            // SAFETY: nothing else knows of these pages.
            _ = unsafe { munmap(room.byte_sub(page_size()), page_size() + alias.length) };
        });
    }
}

/// A signal handler is as good as another thread.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are plain data, and the mask is put back.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

/// Skips pages of zeroes, which then cost the target no memory.
///
/// # Safety
/// Both are `length` bytes of whole pages; the source is readable, and the target is ours.
unsafe fn copy_into_zeroes(source: *const c_void, target: *mut c_void, length: usize) {
    for offset in (0..length).step_by(page_size()) {
        // SAFETY: the caller's promise.
        unsafe {
            let page = slice::from_raw_parts(source.byte_add(offset).cast::<u8>(), page_size());
            if page[0] != 0 || page[1..] != page[..page.len() - 1] {
                target
                    .byte_add(offset)
                    .cast::<u8>()
                    .copy_from_nonoverlapping(page.as_ptr(), page.len());
            }
        }
    }
}
