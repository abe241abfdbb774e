//! Swapping the pages behind a range of addresses for others with the same contents.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::{ptr, slice};

use rustix::mm::{
    MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mprotect, mremap_fixed, munmap,
};
use rustix::param::page_size;
use softib_sdk::raw::{Block, Context};

use super::maps::{Mapping, Maps};
use crate::Result;

/// Moves the program's pages at `range` into memory that the server maps, if they are ordinary.
pub fn share(context: &Context, range: &Range<usize>) -> Option<Block> {
    let on_this_stack = ptr::from_ref(&range).addr();
    Maps::read().filter(|maps| maps.is_ordinary(range, on_this_stack))?;
    let block = context.allocate(range.len()).ok()?;
    let (own, shared) = (range.start as *mut c_void, block.as_ptr().cast());
    // SAFETY: both ranges are mapped, and the program's contents stay as they are. With an old
    // length of zero, `mremap` maps the shared pages a second time.
    unsafe {
        copy_into_zeroes(own, shared, range.len());
        mremap_fixed(shared, 0, range.len(), MremapFlags::MAYMOVE, own).ok()?;
    }
    Some(block)
}

/// Private copies of the block's pages, for wherever the program has them now. It may have
/// unmapped, moved or protected some.
pub fn private_copies(block: &Block) -> Option<Vec<PrivateCopy>> {
    aliases(block)?
        .into_iter()
        .map(|(target, source)| PrivateCopy::new(target, source).ok())
        .collect()
}

/// Whether `range` shows the block's bytes from `offset` on.
pub fn is_mapped_at(block: &Block, offset: usize, range: &Range<usize>) -> bool {
    aliases(block).into_iter().flatten().any(|(Mapping { addresses, .. }, source)| {
        let covers = addresses.start <= range.start && range.end <= addresses.end;
        covers && source + (range.start - addresses.start) == block.address() as usize + offset
    })
}

fn aliases(block: &Block) -> Option<Vec<(Mapping, usize)>> {
    let start = block.address() as usize;
    Some(Maps::read()?.aliases(&(start..start + block.len())))
}

/// Pages that are ready to take the place of `target`.
pub struct PrivateCopy {
    pages: *mut c_void,
    target: Mapping,
}

impl PrivateCopy {
    fn new(target: Mapping, source: usize) -> Result<Self> {
        let length = target.addresses.len();
        // SAFETY: the mapping is new, and the source lies in a block.
        unsafe {
            let pages = mmap_anonymous(
                ptr::null_mut(),
                length,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )?;
            let copy = Self { pages, target };
            copy_into_zeroes(source as *const c_void, pages, length);
            mprotect(pages, length, copy.target.protection)?;
            Ok(copy)
        }
    }

    pub fn put_in_place(self) -> Result<()> {
        let Range { start, end } = self.target.addresses;
        // SAFETY: the pages hold what the target does.
        unsafe {
            mremap_fixed(
                self.pages,
                end - start,
                end - start,
                MremapFlags::MAYMOVE,
                start as *mut c_void,
            )
        }?;
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        // SAFETY: nothing else knows of these pages.
        _ = unsafe { munmap(self.pages, self.target.addresses.len()) };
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
