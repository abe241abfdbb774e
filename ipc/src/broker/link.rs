//! A server's tie to the broker.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::protocol::{self, Identity, ToServer};
use super::{Heartbeat, Vault};
use crate::channel::Badge;
use crate::memory::MemoryError;

/// Why a server cannot take up its work.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the link to the supervisor failed: {0}")]
    System(#[from] Errno),
    #[error(transparent)]
    Memory(#[from] MemoryError),
}

/// A client, as the broker presents it.
pub(crate) struct Introduction {
    pub serial: u64,
    pub badge: Badge,
    pub descriptors: [OwnedFd; 3],
}

impl Introduction {
    /// Nothing, if this process had no room for the descriptors.
    fn new(identity: Identity, mut descriptors: Vec<OwnedFd>) -> Option<Self> {
        let Identity { serial, host, pid, service } = identity;
        let pidfd = if descriptors.len() > 3 { descriptors.pop().map(Arc::new) } else { None };
        let badge = Badge { host, pid, pidfd, service };
        Some(Self { serial, badge, descriptors: descriptors.try_into().ok()? })
    }
}

/// What a server starts from: its store, its deposits and its clients.
pub struct Link {
    vault: Vault,
    store_file: OwnedFd,
    pub(crate) introductions: VecDeque<Introduction>,
    is_closed: bool,
}

impl Link {
    /// Reads all that the broker kept. `socket` comes from [`Broker::start`](super::Broker::start).
    pub fn open(socket: OwnedFd) -> Result<Self, LinkError> {
        let (mut deposits, mut introductions) = (HashMap::new(), VecDeque::new());
        let [store_file, heartbeat] = loop {
            match protocol::receive(&socket, RecvFlags::empty())? {
                (ToServer::Client(identity), descriptors) => {
                    introductions
                        .push_back(Introduction::new(identity, descriptors).ok_or(Errno::MFILE)?);
                }
                (ToServer::Deposit(key), descriptors) => drop(deposits.insert(key, descriptors)),
                (ToServer::Start, descriptors) => {
                    break descriptors.try_into().map_err(|_| Errno::MFILE)?;
                }
                (ToServer::Ping, _) => {}
            }
        };
        let vault = Vault::new(socket, Heartbeat::map(&heartbeat)?, deposits);
        Ok(Self { vault, store_file, introductions, is_closed: false })
    }

    /// The file for [`Store::open`](crate::store::Store::open).
    pub fn store_file(&self) -> BorrowedFd<'_> {
        self.store_file.as_fd()
    }

    pub fn vault(&self) -> &Vault {
        &self.vault
    }

    pub(crate) fn socket(&self) -> BorrowedFd<'_> {
        self.vault.socket()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Reads some of what the broker has sent since.
    pub(crate) fn receive_waiting(&mut self) {
        for _ in 0..32 {
            match protocol::receive(self.socket(), RecvFlags::DONTWAIT) {
                Ok((ToServer::Client(identity), descriptors)) => {
                    let serial = identity.serial;
                    match Introduction::new(identity, descriptors) {
                        Some(introduction) => self.introductions.push_back(introduction),
                        None => self.vault.release_client(serial),
                    }
                }
                Ok(_) => {}
                Err(error) => return self.is_closed = error != Errno::AGAIN,
            }
        }
    }
}
