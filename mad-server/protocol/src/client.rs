//! A program's connection to the MAD server.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use softib_ipc::channel::{CALL_TIMEOUT, Connection};
use softib_ipc::event::{EventError, EventReceiver};
use softib_ipc::lock;
use softib_ipc::memory::clock;
use softib_wire::mad::{MAD_SIZE, Mad};

use crate::*;

/// So many MADs fit in one request.
pub(crate) const BATCH: usize = 64;

/// A whole message that arrived, or the fate of one that was sent.
#[derive(Clone, Debug)]
pub struct Message {
    pub agent: AgentHandle,
    pub kind: EventKind,
    pub address: Address,
    /// The first 256 bytes.
    pub mad: Mad,
    length: usize,
    /// Empty unless the message is longer than one MAD.
    long: Vec<u8>,
}

impl Message {
    /// The headers, then the data of all segments.
    pub fn bytes(&self) -> &[u8] {
        if self.long.is_empty() { &self.mad.0[..self.length.min(MAD_SIZE)] } else { &self.long }
    }

    /// The message that `last` ends, after the bytes of the segments before it.
    fn ending_with(last: &Event, mut long: Vec<u8>) -> Self {
        let (mut mad, length) = (last.mad, last.length as usize);
        if !long.is_empty() {
            append(&mut long, &last.mad);
            long.truncate(length);
            mad = Mad::from_prefix(&long);
        }
        Self { agent: last.agent, kind: last.kind, address: last.address, mad, length, long }
    }
}

fn append(message: &mut Vec<u8>, segment: &Mad) {
    let start = if message.is_empty() { 0 } else { segment.class().data_offset() };
    message.extend_from_slice(&segment.0[start..]);
}

/// Any number of threads may share it. Its descriptor is readable while messages wait. A restart
/// of the server only delays it; dropping it ends its agents and their transactions.
#[derive(Debug)]
pub struct Client {
    connection: Connection<MadService>,
    events: EventReceiver<Event>,
    /// Held while sending, so that nothing comes between a message's segments.
    sending: Mutex<()>,
    /// The segments so far of the message that is being received.
    partial: Mutex<Vec<u8>>,
}

impl Client {
    pub fn connect(broker: &Path, host: u32) -> Result<Self, MadError> {
        Self::over(Connection::connect(broker, host)?)
    }

    pub fn over(connection: Connection<MadService>) -> Result<Self, MadError> {
        let answer = connection.call_with(&Request::Open, &[], Some(CALL_TIMEOUT))?;
        answer.reply.decode()?;
        let events = EventReceiver::open(answer.descriptors)?;
        Ok(Self { connection, events, sending: Mutex::default(), partial: Mutex::default() })
    }

    /// A port of this client's host. Without a name, its first adapter is meant.
    pub fn find_port(&self, adapter: Option<&str>, number: u8) -> Result<PortId, MadError> {
        match self.call(&Request::FindPort { adapter: adapter.map(str::to_owned), number })? {
            Reply::Port(port) => Ok(port),
            _ => Err(MadError::UnexpectedReply),
        }
    }

    pub fn register(&self, registration: &Registration) -> Result<Registered, MadError> {
        match self.call(&Request::Register(*registration))? {
            Reply::Registered(registered) => Ok(registered),
            _ => Err(MadError::UnexpectedReply),
        }
    }

    pub fn unregister(&self, agent: AgentHandle) -> Result<(), MadError> {
        self.call(&Request::Unregister(agent)).map(drop)
    }

    /// Announces a subnet manager on `port`, for as long as this client lives.
    pub fn claim_manager_port(&self, port: PortId) -> Result<(), MadError> {
        self.call(&Request::ClaimManagerPort(port)).map(drop)
    }

    /// Those of a port, or else this client's own.
    pub fn statistics(&self, port: Option<PortId>) -> Result<Statistics, MadError> {
        match self.call(&port.map_or(Request::ClientStatistics, Request::PortStatistics))? {
            Reply::Statistics(statistics) => Ok(statistics),
            _ => Err(MadError::UnexpectedReply),
        }
    }

    /// Sends MADs in order and in batches. It does not wait for the server.
    pub fn send_all(&self, mads: impl IntoIterator<Item = Outgoing>) -> Result<(), MadError> {
        let _alone = lock(&self.sending);
        let mut mads = mads.into_iter().fuse();
        let batches = std::iter::repeat_with(|| mads.by_ref().take(BATCH).collect::<Vec<_>>());
        Ok(self
            .connection
            .post_all(batches.take_while(|batch| !batch.is_empty()).map(Request::Send))?)
    }

    /// Sends a message of any length: its headers, then its data. If its RMPP header is active,
    /// and the agent has RMPP, it goes as a transfer.
    pub fn send(
        &self,
        agent: AgentHandle,
        address: Address,
        expect: Expect,
        message: &[u8],
    ) -> Result<(), MadError> {
        if message.len() > limits::MESSAGE {
            return Err(Refusal::TooLong {
                length: message.len() as u64,
                max: limits::MESSAGE as u64,
            }
            .into());
        }
        self.send_all(Outgoing::segments(agent, address, expect, message))
    }

    /// The next message, if one waits.
    pub fn receive(&self) -> Result<Option<Message>, MadError> {
        self.receive_up_to(usize::MAX)
    }

    /// Like [`receive`](Self::receive), but a message of several segments and more than `longest`
    /// bytes is only shown: it stays the next one.
    pub fn receive_up_to(&self, longest: usize) -> Result<Option<Message>, MadError> {
        let mut partial = lock(&self.partial);
        loop {
            if !partial.is_empty() {
                // A last segment that is only shown stays in the queue, which thus stays readable.
                let next = self.peek_next_segment()?;
                if next.length as usize > longest {
                    return Ok(Some(Message::ending_with(&next, partial.clone())));
                }
            }
            let Some(event) = self.events.pop()? else { return Ok(None) };
            let event = event.decode();
            if event.pauses != 0 {
                self.connection.post(&Request::Resume)?;
            }
            if event.length != 0 {
                return Ok(Some(Message::ending_with(&event, std::mem::take(&mut partial))));
            }
            append(&mut partial, &event.mad);
        }
    }

    /// The next message, or `None` if none comes in time.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Message>, MadError> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            match self.events.wait_until_readable(left) {
                Ok(()) | Err(EventError::Interrupted) => {}
                Err(EventError::TimedOut) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
            if let Some(message) = self.receive()? {
                return Ok(Some(message));
            }
        }
    }

    /// Whether no message waits. It makes no system call.
    pub fn is_idle(&self) -> bool {
        self.events.is_empty()
    }

    /// Ends the connection, and with it every wait.
    pub fn close(&self) {
        self.connection.close();
    }

    /// The server has the whole message, so the wait is short.
    fn peek_next_segment(&self) -> Result<Event, EventError> {
        let deadline = clock::after(CALL_TIMEOUT);
        loop {
            match self.events.wait_until_readable(clock::until(deadline).into()) {
                Ok(()) | Err(EventError::Interrupted) => {}
                Err(error) => return Err(error),
            }
            match self.events.peek()? {
                Some(event) => return Ok(event.decode()),
                None if self.connection.is_closed() => return Err(EventError::Closed),
                None if clock::now() > deadline => return Err(EventError::TimedOut),
                None => {}
            }
        }
    }

    fn call(&self, request: &Request) -> Result<Reply, MadError> {
        Ok(self.connection.call(request)?.decode()?)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
