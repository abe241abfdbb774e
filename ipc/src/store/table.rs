//! Stored rows that come and go.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Array, Field, Key, Layout, Step, Value};
use crate::memory::Plain;

/// Every row of a table is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the table is full: it holds {capacity} rows")]
pub struct TableFull {
    pub capacity: u32,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: u32,
    /// No index from this one on has ever been used. Below it, `touched - len` are free.
    touched: u32,
    first_free: u32,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Slot {
    /// Odd while the row is in use.
    generation: u32,
    next_free: u32,
}

/// Up to a fixed number of rows, each named by a [`Key`]. Rows never used cost no memory.
///
/// A stale or invented key finds nothing and changes nothing. Clones name the same table.
#[derive(Clone, Debug)]
pub struct Table<T> {
    header: Value<Header>,
    slots: Array<Slot>,
    rows: Array<T>,
}

impl<T: Plain> Table<T> {
    pub(super) fn new(layout: &mut Layout, capacity: u32) -> Self {
        Self { header: layout.value(), slots: layout.array(capacity), rows: layout.array(capacity) }
    }

    pub fn capacity(&self) -> u32 {
        self.rows.len()
    }

    pub fn len(&self) -> u32 {
        self.header.get().len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn insert(&self, step: &Step<'_>, row: &T) -> Result<Key<T>, TableFull> {
        let mut header = self.header.get();
        if header.len == self.capacity() {
            return Err(TableFull { capacity: header.len });
        }
        let index = if header.len < header.touched { header.first_free } else { header.touched };
        let slot = self.slots.get(index);
        header.first_free = slot.next_free;
        header.touched = header.touched.max(index + 1);
        header.len += 1;
        let generation = slot.generation.wrapping_add(1);
        self.header.set(step, &header);
        self.rows.set(step, index, row);
        self.slots.set(step, index, &Slot { generation, next_free: 0 });
        Ok(Key::new(index, generation))
    }

    pub fn remove(&self, step: &Step<'_>, key: Key<T>) -> Option<T> {
        let row = self.get(key)?;
        let next_free = self.header.update(step, |header| {
            header.len -= 1;
            std::mem::replace(&mut header.first_free, key.index())
        });
        let generation = key.generation().wrapping_add(1);
        self.slots.set(step, key.index(), &Slot { generation, next_free });
        Some(row)
    }

    /// The key of the row that is now at `index`.
    #[inline]
    pub fn key_at(&self, index: u32) -> Option<Key<T>> {
        // Even reading a page of a memory file allocates it, so untouched slots are left alone.
        let slot = (index < self.header.get().touched).then(|| self.slots.get(index))?;
        (slot.generation % 2 == 1).then_some(Key::new(index, slot.generation))
    }

    #[inline]
    pub fn contains(&self, key: Key<T>) -> bool {
        self.key_at(key.index()) == Some(key)
    }

    #[inline]
    pub fn get(&self, key: Key<T>) -> Option<T> {
        self.get_field(key, Field::WHOLE)
    }

    /// Overwrites the row, and tells whether it exists.
    #[inline]
    pub fn set(&self, step: &Step<'_>, key: Key<T>, row: &T) -> bool {
        self.set_field(step, key, Field::WHOLE, row)
    }

    /// Changes a copy of the row and writes it back whole.
    #[inline]
    pub fn update<R>(
        &self,
        step: &Step<'_>,
        key: Key<T>,
        change: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        self.update_field(step, key, Field::WHOLE, change)
    }

    #[inline]
    pub fn get_field<F: Plain>(&self, key: Key<T>, field: Field<T, F>) -> Option<F> {
        self.contains(key).then(|| self.rows.get_field(key.index(), field))
    }

    /// Overwrites one field, and tells whether the row exists.
    #[inline]
    pub fn set_field<F: Plain>(
        &self,
        step: &Step<'_>,
        key: Key<T>,
        field: Field<T, F>,
        value: &F,
    ) -> bool {
        self.contains(key).then(|| self.rows.set_field(step, key.index(), field, value)).is_some()
    }

    #[inline]
    pub fn update_field<F: Plain, R>(
        &self,
        step: &Step<'_>,
        key: Key<T>,
        field: Field<T, F>,
        change: impl FnOnce(&mut F) -> R,
    ) -> Option<R> {
        self.contains(key).then(|| self.rows.update_field(step, key.index(), field, change))
    }

    /// The place of one field of a row. It must not be used once the row is removed.
    pub fn value<F: Plain>(&self, key: Key<T>, field: Field<T, F>) -> Option<Value<F>> {
        self.contains(key).then(|| self.rows.value(key.index(), field))
    }

    /// The rows by bare index, for callers that know a row to be in use.
    #[inline]
    pub fn rows(&self) -> &Array<T> {
        &self.rows
    }

    /// The keys in order of index. The table may change during the walk.
    pub fn keys(&self) -> impl Iterator<Item = Key<T>> + '_ {
        (0..self.header.get().touched).filter_map(|index| self.key_at(index))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key<T>, T)> + '_ {
        self.keys().map(|key| (key, self.rows.get(key.index())))
    }
}
