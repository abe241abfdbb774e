//! The asynchronous events that engines have raised and the control thread has yet to deliver.

use softib_hca_protocol::EventKind;
use softib_ipc::store::{Array, Key, Layout, Step, Value};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{CompletionQueue, QueuePair, SharedQueue};

/// Each object raises only a few events before the control thread acts on it again.
const CAPACITY: u32 = 1 << 21;

/// What an event is about. It may be gone by the time of delivery.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    QueuePair(Key<QueuePair>),
    CompletionQueue(Key<CompletionQueue>),
    SharedQueue(Key<SharedQueue>),
}

#[derive(Clone, Copy, Debug)]
pub struct Notice {
    pub kind: EventKind,
    pub subject: Subject,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    key: u64,
    kind: u64,
}

/// A queue that is used only while the engines are paused.
#[derive(Clone)]
pub struct Notices {
    entries: Array<Stored>,
    /// The head and the tail. Both return to 0 when they meet.
    ends: Value<[u32; 2]>,
}

impl Notices {
    pub(super) fn new(layout: &mut Layout) -> Self {
        Self { entries: layout.array(CAPACITY), ends: layout.value() }
    }

    pub fn push(&self, step: &Step<'_>, kind: EventKind, subject: Subject) {
        let key = match subject {
            Subject::QueuePair(key) => key.to_bits(),
            Subject::CompletionQueue(key) => key.to_bits(),
            Subject::SharedQueue(key) => key.to_bits(),
        };
        let [head, tail] = self.ends.get();
        self.entries.set(step, tail % CAPACITY, &Stored { key, kind: kind as u64 });
        self.ends.set(step, &[head, tail.wrapping_add(1)]);
    }

    pub fn pop(&self, step: &Step<'_>) -> Option<Notice> {
        let [head, tail] = self.ends.get();
        let Stored { key, kind } = (head != tail).then(|| self.entries.get(head % CAPACITY))?;
        let head = head.wrapping_add(1);
        self.ends.set(step, &if head == tail { [0, 0] } else { [head, tail] });
        let kind = EventKind::try_from(kind as u8).ok()?;
        let subject = match kind {
            EventKind::CompletionQueueError => Subject::CompletionQueue(Key::from_bits(key)),
            EventKind::SharedReceiveQueueLimit | EventKind::SharedReceiveQueueError => {
                Subject::SharedQueue(Key::from_bits(key))
            }
            _ => Subject::QueuePair(Key::from_bits(key)),
        };
        Some(Notice { kind, subject })
    }
}
