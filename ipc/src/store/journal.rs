//! The undo journal, which makes a change of several words atomic.
//!
//! Before a write, the old bytes are appended to the journal and its length is raised. A commit
//! sets the length to zero. A kill stops a thread between two instructions and loses none of its
//! stores, so only the compiler has to be kept from reordering them.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::effects::{Effects, Publish};
use super::{crash, in_bounds};
use crate::memory::{SharedMemory, View};

/// The bytes of one journal, and so the most that one step can overwrite.
pub(super) const SIZE: usize = 16 << 20;

/// Follows the old bytes, so that the records can be walked backwards.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Trailer {
    offset: usize,
    length: u32,
    /// Nonzero if only a crash undoes the write.
    lasting: u32,
}

/// One thread's means of changing a store.
pub struct Journal {
    store: SharedMemory,
    used: View<AtomicU64>,
    records: SharedMemory,
    effects: Effects,
}

impl Journal {
    pub(super) fn new(store: SharedMemory, memory: &SharedMemory) -> Self {
        let header = size_of::<AtomicU64>();
        let records = in_bounds(memory.range(header, SIZE - header));
        Self { store, used: in_bounds(memory.owned_view(0)), records, effects: Effects::default() }
    }

    /// Begins a step.
    #[inline]
    pub fn step(&mut self) -> Step<'_> {
        Step { journal: self, exclusive: PhantomData }
    }

    /// Undoes the step that a dead process left.
    pub(super) fn recover(&self) {
        self.restore(0, |_| true);
        self.set_used(0);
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

    /// Puts back the old bytes of the chosen records from `start` on, newest first, and tells
    /// whether all were chosen. Doing it twice is harmless, so it too may be cut short.
    #[cold]
    fn restore(&self, start: usize, chosen: impl Fn(&Trailer) -> bool) -> bool {
        let (mut cursor, mut all) = (self.used(), true);
        while cursor > start {
            cursor -= size_of::<Trailer>();
            let trailer: Trailer = in_bounds(self.records.read(cursor));
            let length = trailer.length as usize;
            cursor -= length.next_multiple_of(align_of::<Trailer>());
            if chosen(&trailer) {
                in_bounds(self.records.copy_to(cursor, &self.store, trailer.offset, length));
                crash::point();
            } else {
                all = false;
            }
        }
        all
    }
}

/// A moment within a step, to which it can return.
#[derive(Clone, Copy, Debug)]
struct Mark {
    used: usize,
    actions: usize,
}

/// A change that happens wholly or not at all. Dropping it without a commit undoes it.
///
/// Writes take effect at once, so a step reads what it wrote. That a request or an event was
/// taken, or a call made, is undone only by a crash: a refused request is not served again.
#[must_use = "a step that is not committed is undone"]
pub struct Step<'journal> {
    journal: &'journal Journal,
    exclusive: PhantomData<&'journal mut Journal>,
}

impl Step<'_> {
    /// Makes the step's writes final.
    #[inline]
    pub fn commit(self) {
        self.checkpoint();
        std::mem::forget(self);
    }

    /// Commits the writes so far, and goes on as a new step. Not for use within an
    /// [`attempt`](Self::attempt).
    #[inline]
    pub fn checkpoint(&self) {
        if !self.is_empty() {
            crash::point();
            self.journal.set_used(0);
            crash::point();
        }
        self.journal.effects.run();
    }

    /// Runs `action` once the step has committed, unless this part of it is undone or the
    /// process dies first.
    pub fn after_commit(&self, action: impl FnOnce() + Send + 'static) {
        self.journal.effects.add_action(Box::new(action));
    }

    /// Has `publisher` show the committed state to others when the step ends.
    pub(crate) fn publish_at_end<P: Publish + 'static>(&self, publisher: &Arc<P>) {
        self.journal.effects.add_publisher(publisher);
    }

    /// Whether there is nothing to commit.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.journal.used() == 0
    }

    /// Whether the step has used a sixteenth of its journal. Work of a size that clients choose
    /// commits or stops then, since a step that outgrows its journal ends the process.
    pub fn is_long(&self) -> bool {
        self.journal.used() > SIZE / 16
    }

    fn mark(&self) -> Mark {
        Mark { used: self.journal.used(), actions: self.journal.effects.action_count() }
    }

    /// Undoes the writes since `mark`.
    fn undo_to(&self, mark: Mark) {
        self.journal.effects.keep_actions(mark.actions);
        if self.journal.restore(mark.used, |record| record.lasting == 0) {
            self.journal.set_used(mark.used.min(self.journal.used()));
        }
    }

    /// Runs `change`, and undoes its writes if it fails. The step goes on either way.
    pub fn attempt<T, E>(&self, change: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mark = self.mark();
        change().inspect_err(|_| self.undo_to(mark))
    }

    /// Overwrites bytes at `offset` of `part`, which is a range of this step's store.
    #[inline(always)]
    pub(super) fn write(&self, part: &SharedMemory, offset: usize, bytes: &[u8], lasting: bool) {
        let Journal { store, records, .. } = self.journal;
        let length = bytes.len();
        let target = in_bounds(part.pointer(offset, length));
        let offset = target.addr().get().wrapping_sub(store.as_ptr().addr());
        let start = self.journal.used();
        let trailer = start + length.next_multiple_of(align_of::<Trailer>());
        let record = Trailer { offset, length: length as u32, lasting: lasting.into() };
        records.write(trailer, &record).expect("the step outgrew its journal");
        store.copy_to(offset, records, start, length).expect("the step is of another store");
        self.journal.set_used(trailer + size_of::<Trailer>());
        in_bounds(store.write_bytes(offset, bytes));
        crash::point();
    }
}

impl Drop for Step<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() || self.journal.effects.are_pending() {
            self.undo_to(Mark { used: 0, actions: 0 });
            self.checkpoint();
        }
    }
}
