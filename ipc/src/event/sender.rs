//! The server's end of an event queue.

use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex};

use rkyv::util::AlignedVec;
use rustix::net::{SendFlags, SocketType};

use super::{Control, EventError};
use crate::broker::{DepositKey, Vault};
use crate::memory::{self, View};
use crate::ring::{Label, Ring, SharedRing, frame_size};
use crate::store::{Publish, Step, Value, crash};
use crate::{Message, Trace, lock, message, socket};

struct Shared {
    control: View<Control>,
    ring: Ring,
    socket: OwnedFd,
    tail: Value<u64>,
    scratch: Mutex<AlignedVec>,
    vault: Vault,
    key: DepositKey,
}

impl Shared {
    fn signal(&self) {
        // If the socket is full it is readable, and if it is closed nobody waits.
        let _ = rustix::net::send(&self.socket, &[1], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }
}

impl Publish for Shared {
    fn publish(&self) {
        let tail = self.tail.get();
        if tail == self.ring.tail() {
            return;
        }
        self.control.signalling.store(1, Relaxed);
        if self.ring.raise(tail) {
            crash::point();
            self.signal();
        }
        self.control.signalling.store(0, Release);
    }
}

/// Pushes events of type `E`, and never waits. Clones are the same queue.
///
/// A step that pushes must be alone with the queue until its commit returns.
pub struct EventSender<E> {
    shared: Arc<Shared>,
    event: PhantomData<fn(E)>,
}

impl<E: Message> EventSender<E> {
    /// Makes a queue of at least `size` bytes, deposits it under `key`, and returns the two
    /// descriptors for the receiver. An event takes its archive's size plus 20 bytes, and at most
    /// a quarter of the queue. `tail` is the queue's word in the store.
    pub fn create(
        step: &Step<'_>,
        vault: &Vault,
        key: DepositKey,
        tail: Value<u64>,
        size: usize,
    ) -> Result<(Self, [OwnedFd; 2]), EventError> {
        let file = memory::create_file(
            "softib-events",
            size_of::<Control>() + SharedRing::footprint(size),
        )?;
        let (ours, theirs) = socket::pair(SocketType::STREAM)?;
        let sender = Self::open(vault, key, tail, &file, ours)?;
        vault.deposit(key, &[file.as_fd(), sender.shared.socket.as_fd()])?;
        sender.shared.tail.set(step, &0);
        Ok((sender, [file, theirs]))
    }

    /// Takes up a queue that a predecessor made, and delivers what it had committed.
    pub fn recover(vault: &Vault, key: DepositKey, tail: Value<u64>) -> Result<Self, EventError> {
        let [file, socket] = vault.claim_array(key).ok_or(EventError::Missing)?;
        let sender = Self::open(vault, key, tail, &file, socket)?;
        let shared = &sender.shared;
        if shared.control.signalling.load(Relaxed) != 0 && shared.ring.tail() == shared.tail.get() {
            shared.signal();
            shared.control.signalling.store(0, Release);
        }
        shared.publish();
        Ok(sender)
    }

    fn open(
        vault: &Vault,
        key: DepositKey,
        tail: Value<u64>,
        file: &OwnedFd,
        socket: OwnedFd,
    ) -> Result<Self, EventError> {
        let (control, ring) = super::map(file)?;
        let shared = Shared {
            control,
            ring,
            socket,
            tail,
            scratch: Mutex::default(),
            vault: vault.clone(),
            key,
        };
        Ok(Self { shared: Arc::new(shared), event: PhantomData })
    }

    /// Adds an event, which the receiver sees once the step commits.
    pub fn push(&self, step: &Step<'_>, event: &E) -> Result<(), EventError> {
        let Shared { ring, tail, scratch, .. } = &*self.shared;
        let mut payload = lock(scratch);
        message::encode_into(event, &mut payload);
        let (size, max) = (payload.len(), ring.max_payload());
        if size > max {
            return Err(EventError::TooLarge { size, max });
        }
        if ring.room(tail.get())? < frame_size(size) {
            return Err(EventError::Full { size: ring.size() });
        }
        let label = Label { trace: Trace::current(), ..Label::default() };
        tail.set(step, &ring.write(tail.get(), label, &payload));
        step.publish_at_end(&self.shared);
        Ok(())
    }

    /// The bytes that are free for events.
    pub fn room(&self) -> usize {
        self.shared.ring.room(self.shared.tail.get()).unwrap_or(0) as usize
    }

    /// Ends the queue when the step commits. The receiver can still pop what waits.
    pub fn close(&self, step: &Step<'_>) {
        let shared = self.shared.clone();
        shared.vault.withdraw(step, shared.key);
        step.after_commit(move || {
            shared.publish();
            socket::hang_up(&shared.socket);
        });
    }
}

impl<E> Clone for EventSender<E> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), event: PhantomData }
    }
}
