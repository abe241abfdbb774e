//! Sealed memory files and bounds-checked access to their mappings.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{MemoryError, Shared};

/// With these, a file that can be mapped now can be mapped in the same way after a restart.
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

/// Makes a memory file of `size` zero bytes that can neither shrink nor grow.
pub fn create_file(name: &str, size: usize) -> Result<OwnedFd, MemoryError> {
    let file = create_empty_file(name)?;
    size_and_seal(file.as_fd(), size)?;
    Ok(file)
}

pub(crate) fn create_empty_file(name: &str) -> Result<OwnedFd, MemoryError> {
    Ok(fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?)
}

pub(crate) fn size_and_seal(file: BorrowedFd<'_>, size: usize) -> Result<(), MemoryError> {
    fs::ftruncate(file, size as u64)?;
    Ok(fs::fcntl_add_seals(file, SEALS)?)
}

/// Whether touching a mapping of `file` can never raise `SIGBUS`. With huge pages it can.
fn is_safe_to_map(file: BorrowedFd<'_>) -> bool {
    fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SEALS))
        && fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC as fs::FsWord)
}

#[derive(Debug)]
struct Mapping {
    address: usize,
    size: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `map_at_most` mapped this range, and the last `SharedMemory` in it is gone.
        let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.address), self.size) };
    }
}

/// A range of a mapped memory file. Clones and sub-ranges share the mapping and keep it alive.
///
/// Others may write the memory at any time, so it is only ever copied or seen as atomics. A copy
/// that overlaps a write may mix old and new bytes.
#[derive(Clone, Debug)]
pub struct SharedMemory {
    start: NonNull<u8>,
    size: usize,
    _mapping: Option<Arc<Mapping>>,
}

// SAFETY: the mapping belongs to the process, and no access assumes that it is the only one.
unsafe impl Send for SharedMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Makes and maps a sealed memory file. Pages cost nothing until they are touched.
    pub fn create(name: &str, size: usize) -> Result<(Self, OwnedFd), MemoryError> {
        let file = create_file(name, size)?;
        Ok((Self::map(&file)?, file))
    }

    /// Maps the whole of a sealed memory file, which may come from an untrusted process.
    pub fn map(file: impl AsFd) -> Result<Self, MemoryError> {
        Self::map_at_most(file, isize::MAX as usize)
    }

    /// Like [`map`](Self::map), but refuses a file of more than `max` bytes.
    pub fn map_at_most(file: impl AsFd, max: usize) -> Result<Self, MemoryError> {
        let file = file.as_fd();
        if !is_safe_to_map(file) {
            return Err(MemoryError::NotSealed);
        }
        let size = fs::fstat(file)?.st_size as u64;
        if size == 0 || size > max as u64 {
            return Err(MemoryError::Size { size, max });
        }
        let (size, access) = (size as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses a range that nothing else uses.
        let start = unsafe { mm::mmap(ptr::null_mut(), size, access, MapFlags::SHARED, file, 0)? };
        // A core dump would fill every hole of a sparse file.
        // SAFETY: this advice changes neither the range nor its contents.
        let _ = unsafe { mm::madvise(start, size, Advice::LinuxDontDump) };
        let mapping = Arc::new(Mapping { address: start.expose_provenance(), size });
        let start = NonNull::new(start.cast()).ok_or(rustix::io::Errno::NOMEM)?;
        Ok(Self { start, size, _mapping: Some(mapping) })
    }

    /// A range of no bytes.
    pub fn empty() -> Self {
        #[repr(align(4096))]
        struct Page;
        Self { start: NonNull::<Page>::dangling().cast(), size: 0, _mapping: None }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.size
    }

    pub fn is_empty(&self) -> bool {
        self.size == 0
    }

    /// The first byte. The pointer is valid while this range or a clone of it lives.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// A pointer to `length` bytes at `offset`, if they lie in this range.
    #[inline]
    pub fn pointer(&self, offset: usize, length: usize) -> Result<NonNull<u8>, MemoryError> {
        if length > self.size || offset > self.size - length {
            return Err(MemoryError::OutOfBounds { offset, length, size: self.size });
        }
        // SAFETY: the offset was just found to be within the range.
        Ok(unsafe { self.start.add(offset) })
    }

    /// The `length` bytes at `offset`, as a range of their own.
    pub fn range(&self, offset: usize, length: usize) -> Result<Self, MemoryError> {
        Ok(Self { start: self.pointer(offset, length)?, size: length, ..self.clone() })
    }

    /// Borrows the atomics at `offset`.
    #[inline]
    pub fn view<T: Shared>(&self, offset: usize) -> Result<&T, MemoryError> {
        Ok(&self.slice(offset, 1)?[0])
    }

    /// Borrows `count` consecutive `T` at `offset`.
    #[inline]
    pub fn slice<T: Shared>(&self, offset: usize, count: usize) -> Result<&[T], MemoryError> {
        let first = self.pointer(offset, count.saturating_mul(size_of::<T>()))?.cast::<T>();
        if !first.is_aligned() {
            return Err(MemoryError::Misaligned { offset, alignment: align_of::<T>() });
        }
        // SAFETY: the elements are mapped and aligned, and `Shared` allows any bits and writers.
        Ok(unsafe { std::slice::from_raw_parts(first.as_ptr(), count) })
    }

    /// Like [`view`](Self::view), but checked once and kept: it can be a field of a struct.
    pub fn owned_view<T: Shared>(&self, offset: usize) -> Result<View<T>, MemoryError> {
        self.view::<T>(offset)?;
        Ok(View { memory: self.range(offset, size_of::<T>())?, viewed: PhantomData })
    }

    /// Like [`slice`](Self::slice), but checked once and kept.
    pub fn owned_slice<T: Shared>(
        &self,
        offset: usize,
        count: usize,
    ) -> Result<View<[T]>, MemoryError> {
        let length = size_of_val(self.slice::<T>(offset, count)?);
        Ok(View { memory: self.range(offset, length)?, viewed: PhantomData })
    }

    /// Copies a value out. The offset needs no alignment.
    #[inline]
    pub fn read<T: FromBytes>(&self, offset: usize) -> Result<T, MemoryError> {
        let source = self.pointer(offset, size_of::<T>())?;
        // SAFETY: the source is mapped, and any bits are a valid `T`.
        let value = unsafe { source.cast::<MaybeUninit<T>>().read_unaligned().assume_init() };
        // Keeps the compiler from reading the source again in place of the copy.
        compiler_fence(Ordering::SeqCst);
        Ok(value)
    }

    /// Copies a value in. The offset needs no alignment.
    #[inline]
    pub fn write<T: IntoBytes + Immutable + ?Sized>(
        &self,
        offset: usize,
        value: &T,
    ) -> Result<(), MemoryError> {
        self.write_bytes(offset, value.as_bytes())
    }

    /// Fills `bytes` from `offset`.
    #[inline]
    pub fn read_bytes(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let source = self.pointer(offset, bytes.len())?;
        // SAFETY: both ranges are valid for this length.
        unsafe { ptr::copy(source.as_ptr(), bytes.as_mut_ptr(), bytes.len()) };
        // As in `read`.
        compiler_fence(Ordering::SeqCst);
        Ok(())
    }

    /// Copies `bytes` to `offset`.
    #[inline]
    pub fn write_bytes(&self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        let target = self.pointer(offset, bytes.len())?;
        // SAFETY: both ranges are valid for this length.
        unsafe { ptr::copy(bytes.as_ptr(), target.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Copies `length` bytes at `offset` to `target_offset` of `target`. The two may overlap.
    #[inline]
    pub fn copy_to(
        &self,
        offset: usize,
        target: &Self,
        target_offset: usize,
        length: usize,
    ) -> Result<(), MemoryError> {
        let (source, target) =
            (self.pointer(offset, length)?, target.pointer(target_offset, length)?);
        // SAFETY: both ranges are mapped.
        unsafe { ptr::copy(source.as_ptr(), target.as_ptr(), length) };
        Ok(())
    }

    /// Asks the processor to fetch the cache line at `offset`. It changes nothing.
    #[inline]
    pub fn prefetch(&self, offset: usize) {
        let _line = self.as_ptr().wrapping_add(offset);
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: a prefetch neither faults nor has an effect, whatever its address.
        unsafe {
            std::arch::x86_64::_mm_prefetch(_line.cast(), std::arch::x86_64::_MM_HINT_T0);
        }
    }

    /// Like [`prefetch`](Self::prefetch), for a line that is to be written.
    #[inline]
    pub fn prefetch_for_writing(&self, offset: usize) {
        let _line = self.as_ptr().wrapping_add(offset);
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: a prefetch neither faults nor has an effect, whatever its address.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }

    /// The part of this range that lies in the same page as `offset`.
    pub(crate) fn page_at(&self, offset: usize) -> Range<usize> {
        let (size, start) = (rustix::param::page_size(), self.start.addr().get());
        let page = (start + offset) / size * size;
        page.saturating_sub(start)..(page + size - start).min(self.size)
    }

    /// Gives a range back to the system, if it is of whole pages. They then read as zero.
    pub(crate) fn discard(&self, pages: Range<usize>) {
        let is_whole = pages.len().is_multiple_of(rustix::param::page_size());
        if is_whole && let Ok(start) = self.pointer(pages.start, pages.len()) {
            // SAFETY: the pages stay mapped, and their contents may change at any time anyway.
            let _ = unsafe { mm::madvise(start.as_ptr().cast(), pages.len(), Advice::LinuxRemove) };
        }
    }

    /// Sets every byte of the range.
    pub fn fill(&self, byte: u8) {
        // SAFETY: the range is mapped.
        unsafe { self.start.write_bytes(byte, self.size) };
    }
}

/// Atomics in shared memory, together with the mapping that keeps them there.
pub struct View<T: ?Sized> {
    memory: SharedMemory,
    viewed: PhantomData<T>,
}

impl<T: ?Sized> Clone for View<T> {
    fn clone(&self) -> Self {
        Self { memory: self.memory.clone(), viewed: PhantomData }
    }
}

impl<T: ?Sized> std::fmt::Debug for View<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("View").field(&self.memory).finish()
    }
}

impl<T: Shared> Deref for View<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `owned_view` checked the size and the alignment.
        unsafe { self.memory.start.cast().as_ref() }
    }
}

impl<T: Shared> Deref for View<[T]> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let count = self.memory.size / size_of::<T>();
        // SAFETY: `owned_slice` checked the alignment, and the count follows from the size.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), count) }
    }
}
