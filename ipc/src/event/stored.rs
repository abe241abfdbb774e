//! A server's end of another server's event queue.

use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use super::EventError;
use super::receiver::{Outlet, Queued};
use crate::broker::{DepositKey, Vault};
use crate::store::{Publish, Step, Value};
use crate::{Message, Received, Trace};

struct Shared {
    outlet: Outlet,
    head: Value<u64>,
}

impl Publish for Shared {
    fn publish(&self) {
        self.outlet.release(self.head.get());
    }
}

/// A receiver whose position commits with the step, so that each event is dealt with once.
///
/// Its descriptor is for [`Endpoint::watch`](crate::channel::Endpoint::watch).
pub struct StoredEventReceiver<E> {
    shared: Arc<Shared>,
    vault: Vault,
    key: DepositKey,
    event: PhantomData<fn() -> E>,
}

impl<E: Message> StoredEventReceiver<E> {
    /// Opens the queue whose two descriptors the sender made, and deposits them under `key`.
    /// `head` is the queue's word in the store.
    pub fn create(
        step: &Step<'_>,
        vault: &Vault,
        key: DepositKey,
        head: Value<u64>,
        descriptors: impl TryInto<[OwnedFd; 2]>,
    ) -> Result<Self, EventError> {
        let descriptors: [OwnedFd; 2] = descriptors.try_into().map_err(|_| EventError::Missing)?;
        vault.deposit(key, &descriptors.each_ref().map(AsFd::as_fd))?;
        head.set_lasting(step, &0);
        Self::open(vault, key, head, descriptors)
    }

    /// Takes up a queue that a predecessor opened.
    pub fn recover(vault: &Vault, key: DepositKey, head: Value<u64>) -> Result<Self, EventError> {
        let receiver =
            Self::open(vault, key, head, vault.claim_array(key).ok_or(EventError::Missing)?)?;
        receiver.shared.publish();
        Ok(receiver)
    }

    fn open(
        vault: &Vault,
        key: DepositKey,
        head: Value<u64>,
        [file, socket]: [OwnedFd; 2],
    ) -> Result<Self, EventError> {
        let shared = Arc::new(Shared { outlet: Outlet::open(&file, socket)?, head });
        Ok(Self { shared, vault: vault.clone(), key, event: PhantomData })
    }

    /// Takes the oldest event, if there is one. If the process dies before the step ends, its
    /// successor gets the same event. The thread goes on under the event's [`Trace`].
    pub fn pop(&self, step: &Step<'_>) -> Result<Option<Received<E>>, EventError> {
        let Shared { outlet, head } = &*self.shared;
        let Some(Queued { event, trace, end }) = outlet.read(head.get())? else {
            Trace::NONE.resume();
            return outlet.check_idle(head.get()).map(|()| None);
        };
        trace.resume();
        head.set_lasting(step, &end);
        step.publish_at_end(&self.shared);
        Ok(Some(event))
    }

    /// Whether no event waits. Unlike an empty [`pop`](Self::pop), it makes no system call.
    pub fn is_empty(&self) -> bool {
        self.shared.outlet.ring.tail() == self.shared.head.get()
    }

    /// Withdraws the deposit when the step commits.
    pub fn close(self, step: &Step<'_>) {
        self.vault.withdraw(step, self.key);
    }
}

impl<E> AsFd for StoredEventReceiver<E> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.outlet.socket.as_fd()
    }
}
