//! What the requests in flight own.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use super::Parts;
use super::request::Companion;
use crate::Queue;
use crate::raw::lock;

/// The requests that one work queue has in flight. The adapter knows each by a *ticket*: the
/// ledger's number above the request's own.
#[derive(Debug)]
pub(crate) struct Ledger {
    number: u32,
    queue: Queue,
    book: Mutex<Book>,
}

#[derive(Debug, Default)]
pub(crate) struct Book {
    entries: FxHashMap<u32, Entry>,
    /// Of a send queue: no request before this one is in flight.
    oldest: u32,
    next: u32,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(super) id: u64,
    pub(super) parts: Parts,
    pub(super) companion: Companion,
}

impl Ledger {
    pub fn new(queue: Queue) -> Arc<Self> {
        static NEXT_NUMBER: AtomicU32 = AtomicU32::new(1);
        Arc::new(Self { number: NEXT_NUMBER.fetch_add(1, Relaxed), queue, book: Mutex::default() })
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn number_in(ticket: u64) -> u32 {
        (ticket >> u32::BITS) as u32
    }

    #[inline]
    pub fn open(&self) -> MutexGuard<'_, Book> {
        lock(&self.book)
    }

    /// The ticket of the request that is entered next.
    #[inline]
    pub(super) fn next_ticket(&self, book: &mut Book) -> u64 {
        // A shared receive can wait while the count comes round.
        while self.queue == Queue::Receive && book.entries.contains_key(&book.next) {
            book.next = book.next.wrapping_add(1);
        }
        u64::from(self.number) << u32::BITS | u64::from(book.next)
    }

    /// Takes out a request that has completed. Sends complete in order, so the unsignalled ones
    /// before it have succeeded.
    #[inline]
    pub fn settle(&self, ticket: u64, succeeded: bool) -> Option<Entry> {
        let (mut book, number) = (self.open(), ticket as u32);
        let entry = book.entries.remove(&number)?;
        if self.queue == Queue::Send {
            while book.oldest != number {
                let oldest = book.oldest;
                book.entries.remove(&oldest).inspect(|earlier| earlier.completed(true));
                book.oldest = oldest.wrapping_add(1);
            }
            book.oldest = number.wrapping_add(1);
            entry.completed(succeeded);
        }
        Some(entry)
    }
}

impl Book {
    #[inline]
    pub(super) fn enter(&mut self, entry: Entry) {
        self.entries.insert(self.next, entry);
        self.next = self.next.wrapping_add(1);
    }

    /// Drops every request, once the adapter has let go of them.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.oldest = self.next;
    }
}

impl Entry {
    #[inline]
    fn completed(&self, succeeded: bool) {
        if let Companion::Rekeying(change) = &self.companion {
            change.completed(succeeded);
        }
    }
}
