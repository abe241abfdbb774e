//! The rings through which packets reach whoever captures them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{SystemTime, UNIX_EPOCH};

use softib_ipc::memory::{MemoryError, clock};
use softib_ipc::shared_struct;
use softib_wire::Qpn;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Operations, Sighting, Tap};

const RING_BYTES: usize = 16 << 20;
/// After its ring, each feed has room for the end of a record that runs over.
const FEED_BYTES: usize = RING_BYTES + (64 << 10);
const CURSORS_BYTES: usize = 4096;
pub(crate) const BYTES: usize = CURSORS_BYTES + 2 * FEED_BYTES;
/// A reader that has not drained for this many nanoseconds is not waited for.
const READER_PATIENCE: u64 = 500_000_000;

/// Each has a ring, which one thread at a time writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    Data,
    Management,
}

shared_struct! {
    struct Cursors {
        written: AtomicU64,
        read: AtomicU64,
        lost: AtomicU64,
        last_drained: AtomicU64,
    }
}

/// What is known of a captured frame besides its bytes.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Captured {
    /// Nanoseconds since 1970.
    pub time: u64,
    hosts: [u32; 2],
    queue_pairs: [u32; 2],
    length: u32,
    mad_class: u16,
    pub operation: Operations,
    reserved: u8,
}

impl Captured {
    /// The source and the destination, as far as they are hosts.
    pub fn hosts(&self) -> impl Iterator<Item = u32> {
        self.hosts.into_iter().filter_map(|host| host.checked_sub(1))
    }

    pub fn queue_pairs(&self) -> impl Iterator<Item = Qpn> {
        self.queue_pairs.into_iter().filter_map(|number| number.checked_sub(1).map(Qpn))
    }

    pub fn mad_class(&self) -> Option<u8> {
        self.mad_class.checked_sub(1).map(|class| class as u8)
    }

    fn record_bytes(&self) -> u64 {
        (size_of::<Self>() as u64 + u64::from(self.length)).next_multiple_of(8)
    }
}

impl Tap {
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.shared.is_capturing.load(Relaxed) != 0
    }

    /// Starts with empty rings, or stops. There is one reader at a time.
    pub fn set_capturing(&self, on: bool) {
        for cursors in [Feed::Data, Feed::Management]
            .into_iter()
            .filter(|_| on)
            .filter_map(|feed| self.cursors(feed).ok())
        {
            cursors.read.store(cursors.written.load(Acquire), Release);
            cursors.lost.store(0, Relaxed);
            cursors.last_drained.store(clock::now(), Relaxed);
        }
        self.shared.is_capturing.store(on.into(), Release);
    }

    /// Records a frame, or counts it as lost if the ring is full.
    pub fn capture(&self, feed: Feed, seen: &Sighting<'_>, frame: &[u8]) {
        let Ok(cursors) = self.cursors(feed) else { return };
        let captured = Captured {
            time: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, |time| time.as_nanos() as u64),
            hosts: seen.hosts.map(|host| host.map_or(0, |host| host + 1)),
            queue_pairs: seen.queue_pairs.map(|number| number.map_or(0, |number| number.0 + 1)),
            length: frame.len() as u32,
            mad_class: seen.mad_class.map_or(0, |class| u16::from(class) + 1),
            operation: seen.operation,
            reserved: 0,
        };
        let (written, read) = (cursors.written.load(Relaxed), cursors.read.load(Acquire));
        let (end, offset) = (written + captured.record_bytes(), place(feed, written));
        let fits = end.wrapping_sub(read) <= RING_BYTES as u64;
        if fits
            && self
                .feeds
                .write(offset, &captured)
                .and(self.feeds.write_bytes(offset + size_of::<Captured>(), frame))
                .is_ok()
        {
            cursors.written.store(end, Release);
        } else {
            cursors.lost.fetch_add(1, Relaxed);
        }
    }

    /// Whether senders had better wait, since a live reader is falling behind.
    pub fn is_backed_up(&self, feed: Feed, now: u64) -> bool {
        self.is_capturing()
            && self.cursors(feed).is_ok_and(|cursors| {
                let waiting =
                    cursors.written.load(Relaxed).wrapping_sub(cursors.read.load(Relaxed));
                waiting > RING_BYTES as u64 / 2
                    && now < cursors.last_drained.load(Relaxed) + READER_PATIENCE
            })
    }

    /// Takes the frames that wait, in order of time.
    pub fn drain(&self) -> Vec<(Captured, Vec<u8>)> {
        let mut frames = Vec::new();
        for feed in [Feed::Data, Feed::Management] {
            // The file's size was checked, so this fails only if a server has written nonsense.
            let _ = self.drain_feed(feed, &mut frames);
        }
        frames.sort_by_key(|(captured, _)| captured.time);
        frames
    }

    /// How many frames found no room since the capture began.
    pub fn frames_lost(&self) -> u64 {
        [Feed::Data, Feed::Management]
            .into_iter()
            .filter_map(|feed| self.cursors(feed).ok())
            .map(|cursors| cursors.lost.load(Relaxed))
            .sum()
    }

    fn drain_feed(
        &self,
        feed: Feed,
        frames: &mut Vec<(Captured, Vec<u8>)>,
    ) -> Result<(), MemoryError> {
        let cursors = self.cursors(feed)?;
        let (mut read, written) = (cursors.read.load(Relaxed), cursors.written.load(Acquire));
        while read < written {
            let captured: Captured = self.feeds.read(place(feed, read))?;
            let mut frame = vec![0; captured.length as usize];
            self.feeds.read_bytes(place(feed, read) + size_of::<Captured>(), &mut frame)?;
            read += captured.record_bytes();
            frames.push((captured, frame));
        }
        cursors.read.store(read, Release);
        cursors.last_drained.store(clock::now(), Relaxed);
        Ok(())
    }

    fn cursors(&self, feed: Feed) -> Result<&Cursors, MemoryError> {
        self.feeds.view(feed as usize * CURSORS_BYTES / 2)
    }
}

fn place(feed: Feed, position: u64) -> usize {
    CURSORS_BYTES + feed as usize * FEED_BYTES + position as usize % RING_BYTES
}
