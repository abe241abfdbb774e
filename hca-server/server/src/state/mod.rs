//! The stored objects that engines work with.
//!
//! The control thread writes the tables, and only while the engines are paused. Engines write the
//! progress arrays beside them. To change a table (a queue pair fails, a window is bound), an
//! engine pauses the others too.

mod key_check;
mod keys;
mod notices;
mod queue_pair;
mod queues;

pub use key_check::{Grant, Purpose, find_key};
pub use keys::{Backing, KeyKind, MemoryKey};
pub use notices::{Notice, Notices, Subject};
pub use queue_pair::{Address, Attachment, HeldReceive, Path, QueuePair, Receiver, Sender};
pub use queues::{CompletionProgress, CompletionQueue, SharedQueue, StoredRing};
use softib_hca_protocol::queues::{Placement, SLOTS};
use softib_ipc::store::{Array, Key, Layout, Step, Table, Value};
use softib_transport::{Replays, Target};
use softib_wire::Qpn;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Queue-pair numbers lie below this.
pub const NUMBERS: u32 = 1 << 19;
const CONTEXTS: u32 = 1 << 16;
const KEYS: u32 = 1 << 22;
const ADDRESSES: u32 = 1 << 21;
const ATTACHMENTS: u32 = 1 << 18;

/// One open adapter. Its index is the number by which its client rings.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Context {
    /// Its [`DoorbellPage`](softib_hca_protocol::queues::DoorbellPage), once it has one.
    pub doorbell: Placement,
    /// The adapter's node in the subnet.
    pub node: u32,
    pub host: u32,
    pub process: u32,
    pub reserved: u32,
}

/// An atomic whose result is committed, and whose new value may not be in memory yet.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PendingAtomic {
    /// The protection domain of its key, or 0 when no atomic is pending.
    pub domain: u64,
    pub queue_pair: Key<QueuePair>,
    pub target: Target,
    pub value: u64,
}

/// Clones name the same tables.
#[derive(Clone)]
pub struct State {
    pub contexts: Table<Context>,
    /// Regions and windows.
    pub keys: Table<MemoryKey>,
    /// An address handle's number is its index plus one.
    pub addresses: Table<Address>,
    pub completion_queues: Table<CompletionQueue>,
    /// A shared queue's number is its index plus one.
    pub shared_queues: Table<SharedQueue>,
    /// Queue pairs and end-to-end contexts. An index is a slot.
    pub queue_pairs: Table<QueuePair>,
    /// The queue pair that has each number. QP1 is entry 1.
    pub numbers: Array<Key<QueuePair>>,
    pub attachments: Table<Attachment>,
    pub notices: Notices,

    pub completion_progress: Array<CompletionProgress>,
    /// The position of each shared queue's next receive.
    pub shared_heads: Array<u32>,
    pub senders: Array<Sender>,
    pub receivers: Array<Receiver>,
    pub held_receives: Array<HeldReceive>,
    pub replays: Array<Replays>,
    pub pending_atomic: Value<PendingAtomic>,
}

impl State {
    pub fn new(layout: &mut Layout) -> Self {
        let slots = SLOTS as u32;
        Self {
            contexts: layout.table(CONTEXTS),
            keys: layout.table(KEYS),
            addresses: layout.table(ADDRESSES),
            completion_queues: layout.table(slots),
            shared_queues: layout.table(slots),
            queue_pairs: layout.table(slots),
            numbers: layout.array(NUMBERS),
            attachments: layout.table(ATTACHMENTS),
            notices: Notices::new(layout),
            completion_progress: layout.array(slots),
            shared_heads: layout.array(slots),
            senders: layout.array(slots),
            receivers: layout.array(slots),
            held_receives: layout.array(slots),
            replays: layout.array(slots),
            pending_atomic: layout.value(),
        }
    }

    #[inline]
    pub fn queue_pair_numbered(&self, number: Qpn) -> Option<Key<QueuePair>> {
        (number.0 < NUMBERS)
            .then(|| self.numbers.get(number.0))
            .filter(|&key| self.queue_pairs.contains(key))
    }

    /// Clears the progress of a queue pair that has just been inserted.
    pub fn begin_queue_pair(&self, step: &Step<'_>, key: Key<QueuePair>) {
        self.senders.set(step, key.index(), &Sender::default());
        self.receivers.set(step, key.index(), &Receiver::default());
    }

    /// Clears the progress of a completion queue that has just been inserted.
    pub fn begin_completion_queue(&self, step: &Step<'_>, key: Key<CompletionQueue>) {
        self.completion_progress.set(step, key.index(), &CompletionProgress::default());
    }

    /// Clears the progress of a shared queue that has just been inserted.
    pub fn begin_shared_queue(&self, step: &Step<'_>, key: Key<SharedQueue>) {
        self.shared_heads.set(step, key.index(), &0);
    }
}
