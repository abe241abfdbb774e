//! The types that may be borrowed from memory that another process writes.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// A type made only of atomic integers. Declare one with [`shared_struct!`](crate::shared_struct).
///
/// # Safety
/// Every bit pattern must be valid, and every byte that is not padding must be in an atomic.
pub unsafe trait Shared: Sync + Sized + 'static {}

macro_rules! atomics {
    ($($atomic:ty),*) => {$(
        // SAFETY: an atomic integer has no invalid value and expects concurrent writers.
        unsafe impl Shared for $atomic {}
    )*};
}
atomics!(AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicI32, AtomicI64);

// SAFETY: an array consists of its elements alone.
unsafe impl<T: Shared, const N: usize> Shared for [T; N] {}

/// Declares `repr(C)` structs whose fields are all [`Shared`], and makes them `Shared`.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
/// use softib_ipc::{memory::SharedMemory, shared_struct};
///
/// shared_struct! {
///     #[repr(align(64))]
///     pub struct Cursor {
///         pub position: AtomicU32,
///     }
/// }
///
/// let (memory, _file) = SharedMemory::create("example", 4096)?;
/// memory.view::<Cursor>(64)?.position.store(7, Relaxed);
/// assert_eq!(memory.read::<u32>(64)?, 7);
/// # Ok::<(), softib_ipc::memory::MemoryError>(())
/// ```
#[macro_export]
macro_rules! shared_struct {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),* $(,)?
        }
    )+) => {$(
        $(#[$attribute])*
        #[repr(C)]
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type),*
        }

        #[allow(unsafe_code)]
        // SAFETY: the bounds make every field `Shared`.
        unsafe impl $crate::memory::Shared for $name where $($type: $crate::memory::Shared),* {}
    )+};
}
