//! All that the broker holds for one service.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::Heartbeat;
use super::protocol::{self, DepositKey, Identity, ToBroker, ToServer, borrow_all};
use crate::memory::MemoryError;
use crate::socket;
use crate::store::Store;

/// A message that waits for room in the link. It is built when it is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Letter {
    Client(u64),
    Deposit(DepositKey),
    Start,
    Ping,
}

/// A channel that this service has made to another, which the broker must now introduce.
pub(super) struct Outgoing {
    pub service: String,
    pub host: u32,
    pub descriptors: Vec<OwnedFd>,
}

pub(super) struct Service {
    pub name: String,
    pub pid: Option<u32>,
    pub is_retired: bool,
    pub heartbeat: Heartbeat,
    pub link: Option<OwnedFd>,
    heartbeat_file: OwnedFd,
    store_file: OwnedFd,
    /// By serial. The first descriptor is the socket.
    clients: BTreeMap<u64, (Identity, Vec<OwnedFd>)>,
    deposits: HashMap<DepositKey, Vec<OwnedFd>>,
    outbox: VecDeque<Letter>,
}

impl Service {
    pub fn new(name: &str) -> Result<Self, MemoryError> {
        let heartbeat_file = Heartbeat::create_file()?;
        Ok(Self {
            name: name.into(),
            pid: None,
            is_retired: false,
            heartbeat: Heartbeat::map(&heartbeat_file)?,
            link: None,
            heartbeat_file,
            store_file: Store::create_file(&format!("softib-{name}-store"))?,
            clients: BTreeMap::new(),
            deposits: HashMap::new(),
            outbox: VecDeque::new(),
        })
    }

    pub fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub fn deposit_count(&self) -> usize {
        self.deposits.len()
    }

    /// Starts handing everything to a new server process.
    pub fn attach(&mut self, link: OwnedFd) {
        let deposits = self.deposits.keys().copied().map(Letter::Deposit);
        let clients = self.clients.keys().copied().map(Letter::Client);
        self.outbox = deposits.chain(clients).chain([Letter::Start]).collect();
        self.link = Some(link);
        self.flush();
    }

    pub fn add_client(&mut self, identity: Identity, descriptors: Vec<OwnedFd>) {
        let serial = identity.serial;
        self.clients.insert(serial, (identity, descriptors));
        self.outbox.push_back(Letter::Client(serial));
        self.flush();
    }

    pub fn ping(&mut self) {
        if self.outbox.is_empty() {
            self.outbox.push_back(Letter::Ping);
        }
        self.flush();
    }

    /// Ends every connection to and from the service, and lets go of its descriptors.
    pub fn retire(&mut self) {
        self.is_retired = true;
        self.link.take().into_iter().for_each(socket::hang_up);
        for (_, descriptors) in std::mem::take(&mut self.clients).into_values() {
            socket::hang_up(&descriptors[0]);
        }
        self.deposits.clear();
    }

    /// Sends what the link has room for.
    pub fn flush(&mut self) {
        while let Some(&letter) = self.outbox.front()
            && self.send(letter).is_ok()
        {
            self.outbox.pop_front();
        }
    }

    fn send(&self, letter: Letter) -> Result<(), Errno> {
        let link = self.link.as_ref().ok_or(Errno::PIPE)?;
        let (message, descriptors) = match letter {
            Letter::Client(serial) => match self.clients.get(&serial) {
                Some((identity, descriptors)) => {
                    (ToServer::Client(identity.clone()), borrow_all(descriptors))
                }
                None => return Ok(()),
            },
            Letter::Deposit(key) => match self.deposits.get(&key) {
                Some(descriptors) => (ToServer::Deposit(key), borrow_all(descriptors)),
                None => return Ok(()),
            },
            Letter::Start => {
                (ToServer::Start, vec![self.store_file.as_fd(), self.heartbeat_file.as_fd()])
            }
            Letter::Ping => (ToServer::Ping, Vec::new()),
        };
        protocol::send(link, &message, &descriptors, SendFlags::DONTWAIT)
    }

    /// Acts on all that the server has said, and returns the channels that it has made.
    pub fn listen(&mut self) -> Vec<Outgoing> {
        let mut outgoing = Vec::new();
        while let Some(link) = &self.link {
            match protocol::receive(link, RecvFlags::DONTWAIT) {
                Ok((message, descriptors)) => outgoing.extend(self.obey(message, descriptors)),
                Err(Errno::AGAIN) => break,
                Err(_) => self.link = None,
            }
        }
        outgoing
    }

    fn obey(&mut self, message: ToBroker, descriptors: Vec<OwnedFd>) -> Option<Outgoing> {
        match message {
            ToBroker::Deposit(key) => drop(self.deposits.insert(key, descriptors)),
            ToBroker::Withdraw(key) => drop(self.deposits.remove(&key)),
            ToBroker::Release { serial } => socket::hang_up(&self.clients.remove(&serial)?.1[0]),
            ToBroker::Connect { key, service, host } => {
                let [ours, file, doorbell, theirs] = descriptors.try_into().ok()?;
                let descriptors = vec![theirs, file.try_clone().ok()?, doorbell.try_clone().ok()?];
                self.deposits.insert(key, vec![ours, file, doorbell]);
                return Some(Outgoing { service, host, descriptors });
            }
        }
        None
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.retire();
    }
}
