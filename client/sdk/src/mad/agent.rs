//! A registration for one class, and the ways to send with it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use softib_ipc::lock;
use softib_mad_protocol::{Address, Expect, Message, Registered};
use softib_wire::mad::rmpp::RmppHeader;
use softib_wire::mad::{Header, Mad};
use softib_wire::{Layout, Qpn};

use super::dispatcher::{Awaited, Dispatcher};
use super::{Failure, Port};
use crate::{Error, Result};

/// How long a response is waited for, and how often the request is then sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries {
    pub timeout: Duration,
    pub count: u32,
}

impl Default for Retries {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(1), count: 3 }
    }
}

/// Sends in an agent's name. A message is its headers and then its data; it may be longer than one
/// MAD if its RMPP header is active and the agent has RMPP.
#[derive(Clone)]
pub struct Sender {
    dispatcher: Arc<Dispatcher>,
    registered: Registered,
    has_rmpp: bool,
}

impl Sender {
    pub(super) fn new(dispatcher: Arc<Dispatcher>, registered: Registered, has_rmpp: bool) -> Self {
        Self { dispatcher, registered, has_rmpp }
    }

    /// The number of the agent's queue pair.
    pub fn qpn(&self) -> Qpn {
        self.registered.qpn
    }

    /// Sends a response or a datagram, and waits for nothing.
    pub fn send(&self, address: Address, message: &[u8]) -> Result<()> {
        Ok(self.dispatcher.client.send(self.registered.agent, address, Expect::Nothing, message)?)
    }

    /// Sends a message by RMPP, and waits until all of it has been acknowledged.
    pub fn transfer(&self, address: Address, message: &[u8]) -> Result<()> {
        if !self.has_rmpp || RmppHeader::of(&Mad::from_prefix(message)).is_none() {
            return Err(Failure::NotATransfer.into());
        }
        self.send_and_wait(address, Expect::Acknowledgement, message).map(drop)
    }

    /// Sends a request under a fresh transaction ID, and waits for its response.
    pub fn request(&self, address: Address, message: &[u8], retries: Retries) -> Result<Message> {
        let transaction = self.dispatcher.next_transaction.fetch_add(1, Relaxed).into();
        let header = Header { transaction, ..Mad::from_prefix(message).header() };
        if header.is_response() {
            return Err(Failure::NotARequest.into());
        }
        let request =
            [&header.to_bytes(), message.get(Header::SIZE..).unwrap_or_default()].concat();
        self.send_and_wait(address, Expect::response(retries.timeout, retries.count), &request)
    }

    fn send_and_wait(&self, address: Address, expect: Expect, message: &[u8]) -> Result<Message> {
        let awaited =
            Awaited::of(self.registered.agent, &address, &Mad::from_prefix(message).header());
        let fate = self.dispatcher.expect(awaited)?;
        let sent = self.dispatcher.client.send(self.registered.agent, address, expect, message);
        sent.inspect_err(|_| self.dispatcher.forget(&awaited))?;
        let answer = fate.recv().map_err(|_| Error::FabricGone)?;
        Failure::of(answer.kind).map_or(Ok(answer), |failure| Err(failure.into()))
    }
}

/// A registration. Dropping it ends that, and its transactions.
pub struct Agent {
    sender: Sender,
    inbox: Option<Mutex<Receiver<Message>>>,
    _port: Port,
}

impl Agent {
    pub(super) fn new(port: Port, sender: Sender) -> Self {
        Self { sender, inbox: None, _port: port }
    }

    pub(super) fn with_inbox(mut self, inbox: Receiver<Message>) -> Self {
        self.inbox = Some(Mutex::new(inbox));
        self
    }

    /// The next unsolicited message, or `None` if none comes in time. An agent that has a callback
    /// gets none here.
    pub fn receive(&self, timeout: Duration) -> Result<Option<Message>> {
        match self.inbox.as_ref().map(|inbox| lock(inbox).recv_timeout(timeout)) {
            Some(Ok(message)) => Ok(Some(message)),
            Some(Err(RecvTimeoutError::Disconnected)) => Err(Error::FabricGone),
            Some(Err(RecvTimeoutError::Timeout)) | None => Ok(None),
        }
    }
}

impl std::ops::Deref for Agent {
    type Target = Sender;

    fn deref(&self) -> &Sender {
        &self.sender
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let Sender { dispatcher, registered, .. } = &self.sender;
        let _gone_with_the_fabric = dispatcher.client.unregister(registered.agent);
        dispatcher.remove_agent(registered.agent);
    }
}
