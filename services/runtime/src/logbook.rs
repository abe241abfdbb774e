//! The fabric's recent explanations: a ring in shared memory that any thread of any process writes
//! without a lock.
//!
//! A writer takes a ticket and fills the slot that the ticket names. It may be killed halfway, be
//! lapped, or be a client that scribbles, so nobody ever waits for a slot: each carries a checksum,
//! and readers pass over one that does not match.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use softib_ipc::memory::{SharedMemory, View, create_file};
use softib_ipc::shared_struct;
use softib_wire::Qpn;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{Explanation, Record, Severity};

const SLOTS: usize = 1024;
const ENTRY_WORDS: usize = size_of::<Entry>() / 8;
const ABSENT: u32 = u32::MAX;

shared_struct! {
    struct Pages {
        next_ticket: AtomicU64,
        violations: AtomicU64,
        /// By fingerprint, the ticket under which such an explanation was last written.
        tickets: [AtomicU64; SLOTS],
        slots: [Slot; SLOTS],
    }

    struct Slot {
        checksum: AtomicU64,
        fingerprint: AtomicU64,
        count: AtomicU64,
        entry: [AtomicU64; ENTRY_WORDS],
    }
}

/// Texts are padded with zeros, and cut where they do not fit.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    nanoseconds: u64,
    work_request: u64,
    host: u32,
    process: u32,
    queue_pair: u32,
    has_work_request: u8,
    severity: u8,
    rule: [u8; 58],
    text: [u8; 640],
    fix: [u8; 272],
}

#[derive(Clone)]
pub struct Logbook {
    pages: View<Pages>,
    file: Arc<OwnedFd>,
}

impl Logbook {
    pub fn create() -> io::Result<Self> {
        Self::open(create_file("softib-logbook", size_of::<Pages>()).map_err(io::Error::other)?)
    }

    pub fn open(file: OwnedFd) -> io::Result<Self> {
        let pages = SharedMemory::map(file.as_fd()).and_then(|memory| memory.owned_view(0));
        Ok(Self { pages: pages.map_err(io::Error::other)?, file: Arc::new(file) })
    }

    /// Writes `explanation` down, or counts it if the same one is still in the ring.
    pub fn record(&self, explanation: Explanation) {
        tracing::info!(rule = &*explanation.rule, text = explanation.text, "explanation");
        let pages = &self.pages;
        if explanation.severity == Severity::Violation {
            pages.violations.fetch_add(1, Relaxed);
        }
        let fingerprint = fingerprint(&explanation);
        let last_ticket = &pages.tickets[fingerprint as usize % SLOTS];
        let earlier = pages.slot(last_ticket.load(Relaxed));
        if earlier.fingerprint.load(Relaxed) == fingerprint {
            earlier.count.fetch_add(1, Relaxed);
            return;
        }
        let ticket = pages.next_ticket.fetch_add(1, Relaxed);
        pages.slot(ticket).write(ticket, fingerprint, &Entry::new(&explanation));
        last_ticket.store(ticket, Relaxed);
    }

    /// What the ring holds, oldest first.
    pub fn records(&self) -> Vec<Record> {
        self.reader().fresh()
    }

    pub fn reader(&self) -> LogbookReader {
        LogbookReader { logbook: self.clone(), next: 0, unfinished: Vec::new() }
    }

    /// The sequence number that the next new record will have.
    pub fn written(&self) -> u64 {
        self.pages.next_ticket.load(Relaxed)
    }

    /// How many violations there have been, including those that the ring no longer holds.
    pub fn violations(&self) -> u64 {
        self.pages.violations.load(Relaxed)
    }
}

/// Follows a logbook, and yields each record once.
pub struct LogbookReader {
    logbook: Logbook,
    next: u64,
    /// Tickets whose writers had not finished when we last looked.
    unfinished: Vec<u64>,
}

impl LogbookReader {
    /// The records that have appeared since the last call, oldest first.
    pub fn fresh(&mut self) -> Vec<Record> {
        let end = self.logbook.written();
        let oldest = end.saturating_sub(SLOTS as u64);
        let again = std::mem::take(&mut self.unfinished)
            .into_iter()
            .filter(|it| (oldest..end).contains(it));
        let mut records = Vec::new();
        for ticket in again.chain(self.next.max(oldest)..end) {
            match self.logbook.pages.slot(ticket).read(ticket) {
                Some(record) => records.push(record),
                None => self.unfinished.push(ticket),
            }
        }
        self.next = end;
        records
    }
}

impl AsFd for Logbook {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Pages {
    fn slot(&self, ticket: u64) -> &Slot {
        &self.slots[ticket as usize % SLOTS]
    }
}

impl Slot {
    fn write(&self, ticket: u64, fingerprint: u64, entry: &Entry) {
        let words: &[u64; ENTRY_WORDS] = zerocopy::transmute_ref!(entry);
        self.fingerprint.store(0, Relaxed);
        self.entry.iter().zip(words).for_each(|(shared, &word)| shared.store(word, Relaxed));
        self.count.store(1, Relaxed);
        // Pairs with the Acquire in `read`.
        self.checksum.store(checksum(ticket, words), Release);
        // Last, so that nothing is folded into an entry whose writer died.
        self.fingerprint.store(fingerprint, Release);
    }

    fn read(&self, ticket: u64) -> Option<Record> {
        // Pairs with the Release in `write`.
        let expected = self.checksum.load(Acquire);
        let words = self.entry.each_ref().map(|word| word.load(Relaxed));
        if checksum(ticket, &words) != expected {
            return None;
        }
        let entry: Entry = zerocopy::transmute!(words);
        Some(Record {
            sequence: ticket,
            time: UNIX_EPOCH + Duration::from_nanos(entry.nanoseconds),
            count: self.count.load(Relaxed),
            explanation: entry.explanation()?,
        })
    }
}

impl Entry {
    fn new(explanation: &Explanation) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            nanoseconds: now.as_nanos() as u64,
            work_request: explanation.work_request.unwrap_or(0),
            host: explanation.host.unwrap_or(ABSENT),
            process: explanation.process.unwrap_or(ABSENT),
            queue_pair: explanation.queue_pair.map_or(ABSENT, |number| number.0),
            has_work_request: explanation.work_request.is_some().into(),
            severity: explanation.severity as u8,
            rule: pad(&explanation.rule),
            text: pad(&explanation.text),
            fix: pad(&explanation.fix),
        }
    }

    fn explanation(&self) -> Option<Explanation> {
        let present = |value| Some(value).filter(|&value| value != ABSENT);
        Some(Explanation {
            severity: self.severity.try_into().ok()?,
            rule: unpad(&self.rule).into(),
            host: present(self.host),
            process: present(self.process),
            queue_pair: present(self.queue_pair).map(Qpn),
            work_request: (self.has_work_request != 0).then_some(self.work_request),
            text: unpad(&self.text),
            fix: unpad(&self.fix),
        })
    }
}

fn pad<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = <[u8; N]>::new_zeroed();
    let length = text.floor_char_boundary(N);
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    bytes
}

fn unpad(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

/// Equal for explanations that differ at most in their work request, and never zero.
fn fingerprint(it: &Explanation) -> u64 {
    let mut hasher = DefaultHasher::new();
    (it.severity, &it.rule, it.host, it.process, it.queue_pair, &it.text).hash(&mut hasher);
    hasher.finish() | 1 << 63
}

/// Not the standard library's hash, which may differ between the compilers of `softib` and of a
/// program that uses the SDK. An unwritten slot, all zeros, does not match.
fn checksum(ticket: u64, words: &[u64; ENTRY_WORDS]) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    words.iter().fold(!ticket, |sum, word| (sum.rotate_left(23) ^ word).wrapping_mul(ODD))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(number: usize) -> Explanation {
        Explanation::new("rule", number).fix(number)
    }

    #[test]
    fn another_mapping_reads_every_field() {
        let writer = Logbook::create().unwrap();
        let reader = Logbook::open(writer.as_fd().try_clone_to_owned().unwrap()).unwrap();
        let explanation = numbered(1)
            .host(0)
            .process(7)
            .queue_pair(Qpn(9))
            .work_request(0)
            .severity(Severity::Violation);
        writer.record(explanation.clone());
        assert_eq!(reader.records()[0].explanation, explanation);
        assert_eq!(reader.violations(), 1);
    }

    #[test]
    fn repeats_are_folded() {
        let logbook = Logbook::create().unwrap();
        for request in 0..5 {
            logbook.record(numbered(1).work_request(request));
            logbook.record(numbered(2));
        }
        let counts: Vec<_> = logbook.records().iter().map(|record| record.count).collect();
        assert_eq!(counts, [5, 5]);
    }

    #[test]
    fn only_the_newest_are_kept() {
        let logbook = Logbook::create().unwrap();
        (0..SLOTS + 10).for_each(|number| logbook.record(numbered(number)));
        let records = logbook.records();
        assert_eq!(records.len(), SLOTS);
        assert_eq!(records[0].explanation, numbered(10));
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        let logbook = Logbook::create().unwrap();
        logbook.record(Explanation::new("rule", "€".repeat(1000)));
        assert_eq!(logbook.records()[0].explanation.text, "€".repeat(213));
    }

    #[test]
    fn a_damaged_slot_is_passed_over() {
        let logbook = Logbook::create().unwrap();
        (0..3).for_each(|number| logbook.record(numbered(number)));
        logbook.pages.slots[1].entry[20].store(7, Relaxed);
        let sequences: Vec<_> = logbook.records().iter().map(|record| record.sequence).collect();
        assert_eq!(sequences, [0, 2]);
    }

    #[test]
    fn racing_writers_never_mix_their_texts() {
        let logbook = Logbook::create().unwrap();
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let logbook = &logbook;
                scope.spawn(move || {
                    (0..SLOTS).for_each(|n| logbook.record(numbered(n * 4 + writer)))
                });
            }
        });
        assert_eq!(logbook.written(), 4 * SLOTS as u64);
        let records = logbook.records();
        assert!(!records.is_empty());
        assert!(records.iter().all(|record| record.explanation.text == record.explanation.fix));
    }
}
