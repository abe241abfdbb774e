//! Doubly linked lists that run through a table's rows.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Field, Key, Step, Table, Value};
use crate::memory::Plain;

/// A row's index plus one, so that zero means none.
type Link = u32;

/// The field by which a row is in a list: 8 bytes, aligned to 4.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Links {
    previous: Link,
    next: Link,
}

/// The field in which an owner keeps a list: 8 bytes, aligned to 4. All zero is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ListHead {
    first: Link,
    last: Link,
}

impl ListHead {
    pub fn is_empty(self) -> bool {
        self.first == 0
    }
}

/// One list: the place of its head, and the table and the field that it runs through.
///
/// It changes rows and the head in the store, so a copy of either that was read earlier must not
/// be written back whole. A row leaves its lists before it leaves its table.
pub struct List<'table, T> {
    head: Value<ListHead>,
    table: &'table Table<T>,
    links: Field<T, Links>,
}

impl<'table, T: Plain> List<'table, T> {
    pub fn new(head: Value<ListHead>, table: &'table Table<T>, links: Field<T, Links>) -> Self {
        Self { head, table, links }
    }

    pub fn first(&self) -> Option<Key<T>> {
        self.follow(self.head.get().first)
    }

    pub fn last(&self) -> Option<Key<T>> {
        self.follow(self.head.get().last)
    }

    /// The keys from first to last. The row just yielded may be removed during the walk.
    pub fn keys(&self) -> impl Iterator<Item = Key<T>> + '_ {
        std::iter::successors(self.first(), |key| {
            self.follow(self.table.get_field(*key, self.links)?.next)
        })
    }

    /// Appends a row that is in no list by this field.
    pub fn push_back(&self, step: &Step<'_>, key: Key<T>) {
        let previous = self.head.get().last;
        if self.table.set_field(step, key, self.links, &Links { previous, next: 0 }) {
            self.set_next(step, previous, key.index() + 1);
            self.set_previous(step, 0, key.index() + 1);
        }
    }

    /// Takes a row out of this list, but not out of the table. A row in no list stays as it is.
    pub fn remove(&self, step: &Step<'_>, key: Key<T>) {
        let Some(links) = self.table.get_field(key, self.links) else { return };
        if links.previous == 0 && self.first() != Some(key) {
            return;
        }
        self.set_next(step, links.previous, links.next);
        self.set_previous(step, links.next, links.previous);
        self.table.set_field(step, key, self.links, &Links::default());
    }

    pub fn pop_front(&self, step: &Step<'_>) -> Option<Key<T>> {
        self.first().inspect(|&key| self.remove(step, key))
    }

    fn follow(&self, link: Link) -> Option<Key<T>> {
        self.table.key_at(link.checked_sub(1)?)
    }

    fn set_next(&self, step: &Step<'_>, of: Link, next: Link) {
        match of.checked_sub(1) {
            Some(index) => {
                self.table.rows().update_field(step, index, self.links, |links| links.next = next)
            }
            None => self.head.update(step, |head| head.first = next),
        }
    }

    fn set_previous(&self, step: &Step<'_>, of: Link, previous: Link) {
        match of.checked_sub(1) {
            Some(index) => self
                .table
                .rows()
                .update_field(step, index, self.links, |links| links.previous = previous),
            None => self.head.update(step, |head| head.last = previous),
        }
    }
}
