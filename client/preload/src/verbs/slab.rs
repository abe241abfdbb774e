//! From the handle in a structure of libibverbs to our side of that queue, without a lock.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, OnceLock};

use crate::{Errno, Result, lock};

const CHUNKS: usize = 1024;
const CHUNK_SLOTS: usize = 1024;

type Chunk<T> = Box<[AtomicPtr<Entry<T>>]>;

pub struct Slab<T> {
    chunks: Box<[OnceLock<Chunk<T>>]>,
    handles: Mutex<Handles>,
}

#[derive(Default)]
struct Handles {
    freed: Vec<u32>,
    ever_used: u32,
}

struct Entry<T> {
    /// The address of the library's structure. One inherited over `fork` may have the same handle.
    owner: u64,
    value: T,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { chunks: (0..CHUNKS).map(|_| OnceLock::new()).collect(), handles: Mutex::default() }
    }
}

impl<T: Send + Sync> Slab<T> {
    pub fn insert(&self, owner: u64, value: T) -> Result<u32> {
        let mut handles = lock(&self.handles);
        let handle = handles.freed.last().copied().unwrap_or(handles.ever_used);
        let chunk = self.chunks.get(handle as usize / CHUNK_SLOTS).ok_or(Errno::NOMEM)?;
        let chunk = chunk.get_or_init(|| (0..CHUNK_SLOTS).map(|_| AtomicPtr::default()).collect());
        chunk[handle as usize % CHUNK_SLOTS]
            .store(Box::into_raw(Box::new(Entry { owner, value })), Release);
        if handles.freed.pop().is_none() {
            handles.ever_used += 1;
        }
        Ok(handle)
    }

    #[inline]
    fn slot(&self, handle: u32) -> Option<&AtomicPtr<Entry<T>>> {
        self.chunks.get(handle as usize / CHUNK_SLOTS)?.get()?.get(handle as usize % CHUNK_SLOTS)
    }

    /// # Safety
    /// The handle is not removed while the result is in use.
    #[inline]
    pub unsafe fn get<Owner>(&self, handle: u32, owner: *const Owner) -> Option<&T> {
        // SAFETY: the pointer is null or a live box, by the caller's promise.
        let entry = unsafe { self.slot(handle)?.load(Acquire).as_ref() }?;
        (entry.owner == owner as u64).then_some(&entry.value)
    }

    pub fn remove(&self, handle: u32) {
        let entry =
            self.slot(handle).map_or(ptr::null_mut(), |slot| slot.swap(ptr::null_mut(), AcqRel));
        if !entry.is_null() {
            // SAFETY: the swap has made this thread the box's only owner.
            drop(unsafe { Box::from_raw(entry) });
            lock(&self.handles).freed.push(handle);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(slab: &Slab<u32>, handle: u32, owner: u64) -> Option<u32> {
        // SAFETY: nothing is removed meanwhile.
        unsafe { slab.get(handle, owner as *const u8) }.copied()
    }

    #[test]
    fn a_handle_is_good_only_with_its_owner_and_until_removed() {
        let slab = Slab::default();
        let handles: Vec<_> = (0..3000).map(|value| slab.insert(8, value).unwrap()).collect();
        assert_eq!(get(&slab, handles[2999], 8), Some(2999));
        assert_eq!(get(&slab, handles[2999], 16), None);
        assert_eq!(get(&slab, u32::MAX, 8), None);
        slab.remove(handles[5]);
        assert_eq!(get(&slab, handles[5], 8), None);
        assert_eq!(slab.insert(16, 1), Ok(handles[5]));
    }
}
