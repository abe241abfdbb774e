//! An established connection.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use softib_hca_protocol::QueuePairKind;
use softib_hca_protocol::queues::Status;

use super::handshake::{Handshake, Identifier};
use super::raw::{Details, Disconnect};
use super::{Address, ConnectionError, Options, block_on};
use crate::raw::lock;
use crate::{
    Buffer, Completion, CompletionChannel, CompletionQueue, Host, ProtectionDomain, QueuePair,
    Request, Resource, Result,
};

/// One direction's completions.
#[derive(Debug)]
pub(super) struct Lane {
    queue: CompletionQueue,
    pub channel: CompletionChannel,
    /// One thread at a time waits, so that none takes the announcement that another waits for.
    turn: Mutex<()>,
}

impl Lane {
    fn new(domain: &ProtectionDomain, entries: u32) -> Result<Self> {
        let channel = domain.context().completion_channel()?;
        let queue = domain.context().completion_queue_builder(entries).channel(&channel).build()?;
        Ok(Self { queue, channel, turn: Mutex::default() })
    }

    /// After `None`, the channel is readable once there is a completion.
    fn try_next(&self) -> Result<Option<Completion>> {
        if let Some(completion) = self.queue.poll() {
            return Ok(Some(completion));
        }
        while self.channel.try_next()?.is_some() {}
        self.queue.arm(false);
        Ok(self.queue.poll())
    }
}

#[derive(Debug)]
pub(super) struct Queues {
    pub queue_pair: QueuePair,
    pub sends: Lane,
    pub receives: Lane,
    domain: ProtectionDomain,
    message_bytes: usize,
}

impl Queues {
    pub fn new(domain: ProtectionDomain, options: &Options) -> Result<Self> {
        let (sends, receives) = (Lane::new(&domain, 1)?, Lane::new(&domain, options.receives)?);
        let queue_pair = (domain.queue_pair(QueuePairKind::ReliableConnected, &sends.queue))
            .sends(1, 4)
            .receives(options.receives, 1)
            .receive_completions(&receives.queue)
            .build()?;
        Ok(Self { queue_pair, sends, receives, domain, message_bytes: options.message_bytes })
    }

    pub fn post_receives(&self, options: &Options) -> Result<()> {
        let bytes = self.message_bytes.max(1);
        let buffers = self.domain.buffer(bytes.saturating_mul(options.receives as usize))?;
        buffers
            .into_chunks(bytes)
            .try_for_each(|buffer| Ok(self.queue_pair.post_receive(buffer)?))
    }
}

/// A reliable connection that carries messages, remote reads and writes, and atomics. Threads may
/// share it. Dropping it disconnects.
#[derive(Debug)]
pub struct Connection {
    /// First, so that the peer is told before the queue pair goes.
    identifier: Identifier,
    pub(super) queues: Queues,
    details: Details,
    peer_data: Vec<u8>,
    spare: Mutex<Option<Buffer>>,
    is_sending: AtomicBool,
    has_ended: AtomicBool,
}

impl Connection {
    /// Connects the current host to `HOST:PORT`.
    pub fn connect(place: &str) -> Result<Self> {
        Self::connect_from(&Host::current()?, place)
    }

    pub fn connect_from(host: &Host, place: &str) -> Result<Self> {
        Self::connect_with(host, place, Options::default())
    }

    pub fn connect_with(host: &Host, place: &str, options: Options) -> Result<Self> {
        let mut handshake = Handshake::connect(host, place, options)?;
        block_on(handshake.identifier.clone(), || handshake.advance())
    }

    pub(super) fn new(
        identifier: Identifier,
        queues: Queues,
        details: Details,
        peer_data: Vec<u8>,
    ) -> Self {
        let (spare, is_sending, has_ended) = Default::default();
        Self { identifier, queues, details, peer_data, spare, is_sending, has_ended }
    }

    pub fn local_address(&self) -> Address {
        self.details.local
    }

    pub fn peer_address(&self) -> Address {
        self.details.remote
    }

    /// The private data of the peer's request or reply, padded with zeros.
    pub fn peer_data(&self) -> &[u8] {
        &self.peer_data
    }

    /// For the buffers and regions that [`run`](Self::run) and the peer use.
    pub fn domain(&self) -> &ProtectionDomain {
        &self.queues.domain
    }

    /// Returns once the message is in one of the peer's receive buffers.
    pub fn send(&self, message: &[u8]) -> Result<()> {
        self.recycle(self.run(self.prepare(message)?)?);
        Ok(())
    }

    /// Waits for the next message; `None` after the last, once either end has disconnected.
    pub fn receive(&self) -> Result<Option<Vec<u8>>> {
        let lane = &self.queues.receives;
        let _turn = lock(&lane.turn);
        block_on(&lane.channel, || self.try_receive())
    }

    /// Posts any request, and waits for it to succeed.
    pub fn run(&self, request: Request<'_>) -> Result<Completion> {
        let lane = &self.queues.sends;
        let _turn = lock(&lane.turn);
        self.post(request)?;
        Ok(block_on(&lane.channel, || self.try_complete())?.ok()?)
    }

    /// Ends the connection, and with it the calls that wait at either end.
    pub fn disconnect(&self) -> Result<()> {
        self.identifier.client().call(Disconnect { id: self.identifier.id })
    }

    pub(super) fn prepare(&self, message: &[u8]) -> Result<Request<'static>> {
        let (length, limit) = (message.len(), self.queues.message_bytes);
        if length > limit {
            return Err(ConnectionError::MessageTooLong { length, limit }.into());
        }
        let spare = lock(&self.spare).take();
        let mut buffer = spare.map_or_else(|| self.domain().buffer(limit), Ok)?;
        buffer.set_len(length);
        buffer.copy_from_slice(message);
        Ok(Request::send(buffer))
    }

    pub(super) fn recycle(&self, sent: Completion) {
        *lock(&self.spare) = sent.into_buffer();
    }

    /// Whether a request is under way; one whose future was dropped may be.
    #[cfg(feature = "tokio")]
    pub(super) fn is_sending(&self) -> bool {
        self.is_sending.load(Relaxed)
    }

    pub(super) fn post(&self, mut request: Request<'_>) -> Result<()> {
        request.track(0);
        self.queues.queue_pair.post(request)?;
        self.is_sending.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn try_complete(&self) -> Result<Option<Completion>> {
        Ok(self.queues.sends.try_next()?.inspect(|_| self.is_sending.store(false, Relaxed)))
    }

    pub(super) fn try_receive(&self) -> Result<Option<Option<Vec<u8>>>> {
        if self.has_ended.load(Relaxed) {
            return Ok(Some(None));
        }
        let Some(completion) = self.queues.receives.try_next()? else { return Ok(None) };
        self.has_ended.store(completion.failure.is_some(), Relaxed);
        if completion.status() == Status::Flushed {
            return Ok(Some(None));
        }
        let completion = completion.ok()?;
        let message = completion.bytes().to_vec();
        if let Some(mut buffer) = completion.into_buffer() {
            buffer.set_len(buffer.capacity());
            self.queues.queue_pair.post_receive(buffer)?;
        }
        Ok(Some(Some(message)))
    }
}
