//! What the requests in flight own.

use std::collections::VecDeque;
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
    /// The requests just before `next`, in order.
    entries: VecDeque<Entry>,
    /// Earlier receives: those of a shared queue can complete in any order.
    overtaken: FxHashMap<u32, Entry>,
    next: u32,
    /// The queue pair's count of resets at the last post.
    resets: u32,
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
        while !book.overtaken.is_empty() && book.overtaken.contains_key(&book.next) {
            book.overtake(book.entries.len());
            book.next = book.next.wrapping_add(1);
        }
        u64::from(self.number) << u32::BITS | u64::from(book.next)
    }

    /// Takes out a request that has completed. Sends complete in order, so the unsignalled ones
    /// before it have succeeded.
    #[inline]
    pub fn settle(&self, ticket: u64, succeeded: bool) -> Option<Entry> {
        let (mut book, number) = (self.open(), ticket as u32);
        let earlier = number.wrapping_sub(book.oldest()) as usize;
        if earlier >= book.entries.len() {
            return book.overtaken.remove(&number);
        }
        match self.queue {
            _ if earlier == 0 => {}
            Queue::Send => book.entries.drain(..earlier).for_each(|entry| entry.completed(true)),
            Queue::Receive => book.overtake(earlier),
        }
        book.entries.pop_front().inspect(|entry| entry.completed(succeeded))
    }
}

impl Book {
    #[inline]
    pub(super) fn enter(&mut self, entry: Entry) {
        self.entries.push_back(entry);
        self.next = self.next.wrapping_add(1);
    }

    /// Drops every request, once the adapter has let go of them.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.overtaken.clear();
    }

    /// After a reset through the raw layer, no later completion may vouch for a change of keys.
    #[inline]
    pub(super) fn note_resets(&mut self, resets: u32) {
        if std::mem::replace(&mut self.resets, resets) != resets {
            let companions = self.entries.iter_mut().map(|entry| &mut entry.companion);
            for companion in companions.filter(|it| matches!(it, Companion::Rekeying(_))) {
                *companion = Companion::None;
            }
        }
    }

    #[inline]
    fn oldest(&self) -> u32 {
        self.next.wrapping_sub(self.entries.len() as u32)
    }

    #[cold]
    fn overtake(&mut self, count: usize) {
        let oldest = self.oldest();
        let numbers = (0..).map(|index| oldest.wrapping_add(index));
        self.overtaken.extend(numbers.zip(self.entries.drain(..count)));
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
