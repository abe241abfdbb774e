//! The undo journal, which makes a change of several words atomic.
//!
//! Before a write, the old bytes are appended to the journal and its length is raised. A commit
//! sets the length to zero. A kill stops a thread between two instructions and loses none of its
//! stores, so only the compiler has to be kept from reordering them.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{crash, in_bounds};
use crate::memory::{SharedMemory, View};

/// The bytes of one journal, and so the most that one step can overwrite.
pub(super) const SIZE: usize = 16 << 20;

/// Follows the old bytes, so that the records can be walked backwards.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Trailer {
    offset: usize,
    length: usize,
}

/// One thread's means of changing a store.
pub struct Journal {
    store: SharedMemory,
    used: View<AtomicU64>,
    records: SharedMemory,
}

impl Journal {
    pub(super) fn new(store: SharedMemory, memory: &SharedMemory) -> Self {
        let header = size_of::<AtomicU64>();
        let records = in_bounds(memory.range(header, SIZE - header));
        Self { store, used: in_bounds(memory.owned_view(0)), records }
    }

    /// Begins a step.
    #[inline]
    pub fn step(&mut self) -> Step<'_> {
        Step { journal: self, one_thread: PhantomData }
    }

    pub(super) fn recover(&self) {
        self.undo_to(0);
    }

    #[inline]
    fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed) as usize
    }

    #[inline]
    fn set_used(&self, used: usize) {
        compiler_fence(Ordering::SeqCst);
        self.used.store(used as u64, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
    }

    /// Undoing a record twice is harmless, so this too may be cut short at any point.
    #[cold]
    fn undo_to(&self, mark: usize) {
        while self.used() > mark {
            let trailer = self.used() - size_of::<Trailer>();
            let Trailer { offset, length } = in_bounds(self.records.read(trailer));
            let start = trailer - length.next_multiple_of(align_of::<Trailer>());
            in_bounds(self.records.copy_to(start, &self.store, offset, length));
            crash::point();
            self.set_used(start);
        }
    }
}

/// A moment within a step, to which it can return.
#[derive(Clone, Copy, Debug)]
pub struct Mark(usize);

/// A change that happens wholly or not at all. Dropping it without a commit undoes it.
///
/// Writes take effect at once, so a step reads what it wrote.
#[must_use = "a step that is not committed is undone"]
pub struct Step<'journal> {
    journal: &'journal Journal,
    one_thread: PhantomData<Cell<()>>,
}

impl Step<'_> {
    /// Makes the step's writes final.
    #[inline]
    pub fn commit(self) {
        self.checkpoint();
    }

    /// Makes the writes so far final, and goes on as a new step. Earlier marks become void.
    #[inline]
    pub fn checkpoint(&self) {
        if !self.is_empty() {
            crash::point();
            self.journal.set_used(0);
            crash::point();
        }
    }

    /// Whether there is nothing to commit.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.journal.used() == 0
    }

    pub fn mark(&self) -> Mark {
        Mark(self.journal.used())
    }

    /// Undoes the writes since `mark`.
    pub fn undo_to(&self, mark: Mark) {
        self.journal.undo_to(mark.0);
    }

    /// Runs `change`, and undoes its writes if it fails. The step goes on either way.
    pub fn attempt<T, E>(&self, change: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mark = self.mark();
        change().inspect_err(|_| self.undo_to(mark))
    }

    /// Overwrites bytes at `offset` of `part`, which is a range of this step's store.
    #[inline(always)]
    pub(super) fn write(&self, part: &SharedMemory, offset: usize, bytes: &[u8]) {
        let Journal { store, records, .. } = self.journal;
        let length = bytes.len();
        let target = in_bounds(part.pointer(offset, length));
        let offset = target.addr().get().wrapping_sub(store.as_ptr().addr());
        let start = self.journal.used();
        let trailer = start + length.next_multiple_of(align_of::<Trailer>());
        records.write(trailer, &Trailer { offset, length }).expect("the step outgrew its journal");
        store.copy_to(offset, records, start, length).expect("the step is of another store");
        self.journal.set_used(trailer + size_of::<Trailer>());
        in_bounds(store.write_bytes(offset, bytes));
        crash::point();
    }
}

impl Drop for Step<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.journal.undo_to(0);
        }
    }
}
