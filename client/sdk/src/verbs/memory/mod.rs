//! Memory, in two kinds.
//!
//! A [`Buffer`] is a plain `[u8]` that no peer can reach. It moves into a work request and comes
//! back in the completion, so nothing can touch it in flight. An [`Area`] can be opened to peers
//! as a [`Region`], and be in many requests at once; it is therefore read and written only by
//! copying.

mod area;
mod backing;
mod buffer;
mod foreign;
mod pool;
mod region;
mod rekeying;
mod reserved_key;
mod slice;
mod window;

pub use area::Area;
pub use buffer::Buffer;
pub use pool::RegionPool;
pub use region::{NewMemory, Region};
pub(super) use rekeying::Rekeying;
pub use reserved_key::ReservedKey;
pub use slice::{RemoteSlice, Slice};
pub use window::Window;

use std::ops::{Bound, Range, RangeBounds};

/// # Panics
/// If `range` does not lie within `length` bytes.
#[inline]
#[track_caller]
pub(crate) fn within(range: impl RangeBounds<usize>, length: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => length,
    };
    assert!(start <= end && end <= length, "bytes {start}..{end} do not lie within {length} bytes");
    start..end
}
