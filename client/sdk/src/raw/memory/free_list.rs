//! Which parts of the segments are free: best fit, with neighbours joined.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Free ranges of addresses. Two segments may be mapped side by side, so ranges are joined only
/// inside the bounds that the caller gives.
#[derive(Debug, Default)]
pub(super) struct FreeList {
    /// From start to end.
    by_address: BTreeMap<usize, usize>,
    /// Length, then start.
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// Takes `length` bytes at a multiple of `alignment`, and returns their address.
    pub fn take(&mut self, length: usize, alignment: usize) -> Option<usize> {
        let fitting = |least: usize| {
            let &(free, start) = self.by_length.range((least, 0)..).next()?;
            (start.next_multiple_of(alignment) + length <= start + free)
                .then_some(start..start + free)
        };
        let free = fitting(length).or_else(|| fitting(length.checked_add(alignment)?))?;
        let address = free.start.next_multiple_of(alignment);
        self.remove(&free);
        self.insert(free.start..address);
        self.insert(address + length..free.end);
        Some(address)
    }

    /// Frees `range` of `segment`, and returns the whole free range that it is now part of.
    pub fn give(&mut self, mut range: Range<usize>, segment: &Range<usize>) -> Range<usize> {
        let before = self.by_address.range(segment.start..range.start).next_back();
        if let Some((&start, &end)) = before.filter(|&(_, &end)| end == range.start) {
            self.remove(&(start..end));
            range.start = start;
        }
        if let Some(&end) = self.by_address.get(&range.end).filter(|_| range.end < segment.end) {
            self.remove(&(range.end..end));
            range.end = end;
        }
        self.insert(range.clone());
        range
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.by_address.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: &Range<usize>) {
        self.by_address.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Range<usize> = 4096..12288;
    const SECOND: Range<usize> = 12288..20480;

    #[test]
    fn freed_neighbours_join_and_are_used_again() {
        let mut list = FreeList::default();
        list.give(FIRST, &FIRST);
        let taken = [(); 4].map(|()| list.take(2048, 64).unwrap());
        assert_eq!(taken, [4096, 6144, 8192, 10240]);
        assert_eq!(list.take(64, 64), None);
        list.give(4096..6144, &FIRST);
        list.give(8192..10240, &FIRST);
        assert_eq!(list.take(4096, 64), None);
        assert_eq!(list.give(6144..8192, &FIRST), 4096..10240);
        assert_eq!(list.take(6144, 4096), Some(4096));
    }

    #[test]
    fn no_range_spans_two_segments() {
        for order in [[FIRST, SECOND], [SECOND, FIRST]] {
            let mut list = FreeList::default();
            order
                .iter()
                .for_each(|segment| assert_eq!(list.give(segment.clone(), segment), *segment));
            assert_eq!(list.take(8256, 64), None);
        }
    }

    #[test]
    fn the_gap_before_an_aligned_range_stays_free() {
        let mut list = FreeList::default();
        list.give(FIRST, &FIRST);
        assert_eq!(list.take(64, 64), Some(4096));
        assert_eq!(list.take(4096, 4096), Some(8192));
        assert_eq!(list.take(4032, 64), Some(4160));
    }
}
