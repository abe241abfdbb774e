//! What is remembered of each posted request until its completion.
//!
//! A receive needs nothing: its cookie is its work request's ID. A request's completion lacks the
//! length and the exact operation, so its ID is a place in this ring.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use softib_dapl_protocol::ObjectId;
use softib_hca_protocol::queues::{
    self, CompletionFlags, CompletionOpcode, SendHeader, SendOpcode,
};

use super::{Completion, Operation};

/// The work-request and completion rings order the accesses to a slot.
#[derive(Default)]
struct Slot {
    cookie: AtomicU64,
    opcode_and_length: AtomicU64,
    remote_region: AtomicU64,
}

pub(super) struct Cookies {
    endpoint: ObjectId,
    slots: Box<[Slot]>,
    /// Changed only under the send queue's lock.
    posted: AtomicU64,
    /// Whether each completed receive shows that a high watermark was passed.
    pub reports_receives: AtomicBool,
}

impl Cookies {
    pub fn new(endpoint: ObjectId, depth: u32) -> Self {
        // Beyond a full queue: the request whose completion is being read, and one that is refused.
        let slots = (0..(depth + 2).next_power_of_two()).map(|_| Slot::default()).collect();
        Self { endpoint, slots, posted: AtomicU64::new(0), reports_receives: false.into() }
    }

    #[inline]
    fn slot(&self, id: u64) -> &Slot {
        &self.slots[id as usize & (self.slots.len() - 1)]
    }

    /// Takes the cookie out of the header's ID, and puts the next place there.
    #[inline]
    pub fn prepare(&self, header: &mut SendHeader, length: u32, remote_region: ObjectId) {
        let id = self.posted.load(Relaxed);
        let slot = self.slot(id);
        slot.cookie.store(std::mem::replace(&mut header.id, id), Relaxed);
        slot.opcode_and_length.store(u64::from(header.opcode) << 32 | u64::from(length), Relaxed);
        slot.remote_region.store(remote_region.0, Relaxed);
    }

    /// The prepared request is in the queue.
    #[inline]
    pub fn advance(&self) {
        self.posted.store(self.posted.load(Relaxed) + 1, Relaxed);
    }

    #[inline]
    pub fn translate(&self, completion: &queues::Completion) -> Completion {
        let (cookie, operation, length) =
            if completion.is_receive() { received(completion) } else { self.recall(completion.id) };
        Completion {
            endpoint: self.endpoint,
            cookie,
            status: completion.status(),
            operation,
            length,
        }
    }

    #[inline]
    fn recall(&self, id: u64) -> (u64, Operation, u32) {
        let slot = self.slot(id);
        let word = slot.opcode_and_length.load(Relaxed);
        let operation = match SendOpcode::try_from((word >> 32) as u8) {
            Ok(SendOpcode::Write) => Operation::Write,
            Ok(SendOpcode::WriteWithImmediate) => Operation::WriteWithImmediate,
            Ok(SendOpcode::Read) => Operation::Read,
            Ok(SendOpcode::FetchAndAdd) => Operation::FetchAndAdd,
            Ok(SendOpcode::CompareAndSwap) => Operation::CompareAndSwap,
            Ok(SendOpcode::BindWindow) => {
                Operation::Bind(ObjectId(slot.remote_region.load(Relaxed)))
            }
            _ => Operation::Send,
        };
        (slot.cookie.load(Relaxed), operation, word as u32)
    }
}

#[inline]
fn received(completion: &queues::Completion) -> (u64, Operation, u32) {
    let operation = if completion.opcode() == CompletionOpcode::ReceiveWriteWithImmediate {
        Operation::WrittenWithImmediate(completion.immediate)
    } else if completion.flags.contains(CompletionFlags::IMMEDIATE) {
        Operation::ReceiveWithImmediate(completion.immediate)
    } else {
        Operation::Receive
    };
    (completion.id, operation, completion.length)
}
