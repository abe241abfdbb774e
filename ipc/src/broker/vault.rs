//! Descriptors that the broker keeps for a server.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::net::{SendFlags, SocketType};

use super::protocol::{self, DepositKey, ToBroker};
use crate::channel::{ConnectError, wires};
use crate::memory::{self, MemoryError, SharedMemory, View};
use crate::store::Step;
use crate::{lock, socket};

/// A count that a server raises for as long as it is not stalled.
pub(crate) struct Heartbeat(View<AtomicU64>);

impl Heartbeat {
    pub(super) fn create_file() -> Result<OwnedFd, MemoryError> {
        memory::create_file("softib-heartbeat", size_of::<AtomicU64>())
    }

    pub(super) fn map(file: &OwnedFd) -> Result<Self, MemoryError> {
        SharedMemory::map(file)?.owned_view(0).map(Self)
    }

    pub(super) fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// A server without an endpoint does not beat when idle, so it must never begin.
    pub fn keep_beating(&self) {
        if self.count() != 0 {
            self.beat();
        }
    }

    pub fn beat(&self) {
        // A beat lost to another thread's is still a change.
        self.0.store(self.count().wrapping_add(1), Relaxed);
    }
}

struct Shared {
    socket: OwnedFd,
    heartbeat: Arc<Heartbeat>,
    unclaimed: Mutex<HashMap<DepositKey, Vec<OwnedFd>>>,
}

/// Where a server leaves the descriptors that its successor will need. Clones are the same vault.
///
/// A deposit is made at once and withdrawn after a commit, so whatever the committed state refers
/// to is there. A new server claims those while it rebuilds its caches; its endpoint withdraws
/// the rest.
#[derive(Clone)]
pub struct Vault(Arc<Shared>);

impl Vault {
    pub(super) fn new(
        socket: OwnedFd,
        heartbeat: Heartbeat,
        deposits: HashMap<DepositKey, Vec<OwnedFd>>,
    ) -> Self {
        Self(Arc::new(Shared {
            socket,
            heartbeat: Arc::new(heartbeat),
            unclaimed: Mutex::new(deposits),
        }))
    }

    /// Leaves copies of `descriptors` with the broker, in place of any under the same key.
    pub fn deposit(&self, key: DepositKey, descriptors: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        lock(&self.0.unclaimed).remove(&key);
        self.send(&ToBroker::Deposit(key), descriptors)
    }

    /// Has the broker close its copies when the step commits. The step must not reuse the key.
    pub fn withdraw(&self, step: &Step<'_>, key: DepositKey) {
        let vault = self.clone();
        step.after_commit(move || vault.tell(&ToBroker::Withdraw(key)));
    }

    /// Takes what a predecessor deposited. The broker keeps its copies.
    pub fn claim(&self, key: DepositKey) -> Option<Vec<OwnedFd>> {
        lock(&self.0.unclaimed).remove(&key)
    }

    /// Like [`claim`](Self::claim), for a known number of descriptors.
    pub fn claim_array<const N: usize>(&self, key: DepositKey) -> Option<[OwnedFd; N]> {
        self.claim(key)?.try_into().ok()
    }

    /// Shows the supervisor that this server is not stalled. An endpoint does so at every turn.
    pub fn beat(&self) {
        self.0.heartbeat.beat();
    }

    pub(crate) fn heartbeat(&self) -> Arc<Heartbeat> {
        self.0.heartbeat.clone()
    }

    pub(crate) fn withdraw_unclaimed(&self) {
        let unclaimed = std::mem::take(&mut *lock(&self.0.unclaimed));
        unclaimed.into_keys().for_each(|key| self.tell(&ToBroker::Withdraw(key)));
    }

    pub(crate) fn release_client(&self, serial: u64) {
        self.tell(&ToBroker::Release { serial });
    }

    /// Makes a channel to another service, and deposits our end, in one message.
    pub(crate) fn connect(
        &self,
        key: DepositKey,
        service: &str,
        host: u32,
        ring_size: u32,
    ) -> Result<[OwnedFd; 3], ConnectError> {
        let (ours, theirs) = socket::pair(SocketType::SEQPACKET)?;
        let [file, doorbell] = wires::create(ring_size)?;
        let descriptors = [&ours, &file, &doorbell, &theirs].map(AsFd::as_fd);
        self.send(&ToBroker::Connect { key, service: service.into(), host }, &descriptors)?;
        Ok([ours, file, doorbell])
    }

    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        self.0.socket.as_fd()
    }

    /// Once sent, a message reaches the broker even if this process dies.
    fn send(&self, message: &ToBroker, descriptors: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        protocol::send(&self.0.socket, message, descriptors, SendFlags::empty())
    }

    /// Sends a message that matters only while there is a broker.
    fn tell(&self, message: &ToBroker) {
        let _ = self.send(message, &[]);
    }
}
