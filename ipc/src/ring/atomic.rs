//! The atomic operations that rings and bells use, so that a model checker can supply its own.

use std::sync::atomic::Ordering;

pub(crate) trait Atomic<T> {
    fn load(&self, order: Ordering) -> T;
    fn store(&self, value: T, order: Ordering);
    fn swap(&self, value: T, order: Ordering) -> T;
    fn fetch_or(&self, bits: T, order: Ordering) -> T;
    /// Compares and exchanges, and tells whether it did.
    fn replace(&self, current: T, new: T, order: Ordering) -> bool;
    fn fence(order: Ordering);
}

macro_rules! implement_atomic {
    ($library:ident, $atomic:ident, $integer:ty) => {
        impl Atomic<$integer> for $library::sync::atomic::$atomic {
            #[inline]
            fn load(&self, order: Ordering) -> $integer {
                self.load(order)
            }
            #[inline]
            fn store(&self, value: $integer, order: Ordering) {
                self.store(value, order)
            }
            #[inline]
            fn swap(&self, value: $integer, order: Ordering) -> $integer {
                self.swap(value, order)
            }
            #[inline]
            fn fetch_or(&self, bits: $integer, order: Ordering) -> $integer {
                self.fetch_or(bits, order)
            }
            #[inline]
            fn replace(&self, current: $integer, new: $integer, order: Ordering) -> bool {
                self.compare_exchange(current, new, order, Ordering::Relaxed).is_ok()
            }
            #[inline]
            fn fence(order: Ordering) {
                $library::sync::atomic::fence(order)
            }
        }
    };
}

implement_atomic!(std, AtomicU32, u32);
implement_atomic!(std, AtomicU64, u64);
#[cfg(all(test, loom))]
implement_atomic!(loom, AtomicU32, u32);
#[cfg(all(test, loom))]
implement_atomic!(loom, AtomicU64, u64);
