//! InfiniBand's connection protocol (IBA vol. 1, chapter 12) as a state machine without I/O.
//!
//! A [`Connection`] is one end of one exchange. It is plain data, so that it can be a row of a
//! stored table, and time is an argument. It starts from [`Connection::connect`] or
//! [`Connection::look_up`] on the active side, and from [`Connection::requested`] or
//! [`Connection::asked`] on the passive side. Every later input returns an [`Outcome`]: at most one
//! packet to send and one event for the consumer. Call [`Connection::handle_timeout`] once
//! [`Connection::deadline`] has passed. In [`State::Closed`] the connection can be forgotten.
//!
//! Finding the connection that a packet belongs to is the caller's job; [`answer_stray`] says what
//! to do when there is none.

mod consumer;
mod receive;
mod start;
mod stray;
mod timer;

use softib_cm_protocol::{Path, Transport};
use softib_wire::cm::{Message, Packet};
use softib_wire::mad::Mad;
use softib_wire::{Guid, Psn, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use start::{Identity, Offer};
pub use stray::{answer_stray, refuse};
pub use timer::{Instant, MAX_RETRIES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, num_enum::FromPrimitive)]
#[repr(u8)]
pub enum State {
    #[num_enum(default)]
    Closed,
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
    Established,
    DisconnectSent,
    DisconnectReceived,
    /// Packets of the queue pairs may still be under way.
    TimeWait,
    /// This end gave its last answer, and repeats it if the peer asks again.
    Answered,
    /// This end has rejected its own reply. A REJ has no answer, and a peer that is connected asks
    /// for nothing more, so it is sent as often as any message can be.
    ReplyWithdrawn,
    LookupSent,
    LookupReceived,
}

impl State {
    /// Whether the two queue pairs count as taken by this connection.
    pub fn holds_queue_pairs(self) -> bool {
        use State::*;
        matches!(self, RequestReceived | ReplySent | ReplyReceived | Established)
    }

    /// Whether the peer may count on this connection until it hears otherwise.
    pub fn concerns_peer(self) -> bool {
        use State::*;
        self.holds_queue_pairs()
            || matches!(self, RequestSent | ReplyWithdrawn | DisconnectSent | DisconnectReceived)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, num_enum::FromPrimitive)]
#[repr(u8)]
enum Alternate {
    #[num_enum(default)]
    None,
    /// It came with the request.
    Initial,
    /// This end has proposed it and waits for the peer's answer.
    Proposed,
    Loaded,
}

/// What the consumer has to learn. The packet that caused it has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Replied,
    Established,
    Rejected,
    /// The peer did not answer a request, a reply or a lookup.
    Unreachable,
    Disconnected,
    /// The peer did not answer the request to disconnect; the connection is over all the same.
    DisconnectUnanswered,
    TimeWaitOver,
    LookupAnswered,
    AlternatePathLoaded,
    AlternatePathRefused,
}

#[derive(Debug, Default)]
#[must_use]
pub struct Outcome {
    pub transmit: Option<Packet>,
    pub event: Option<Event>,
}

impl Outcome {
    fn transmit(packet: Packet) -> Self {
        Self { transmit: Some(packet), event: None }
    }

    fn event(event: Event) -> Self {
        Self { transmit: None, event: Some(event) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} in the connection state {state:?}")]
    WrongState { action: &'static str, state: State },
    #[error("the private data has {length} bytes; {message} carries at most {limit}")]
    PrivateDataTooLong { message: &'static str, length: usize, limit: usize },
}

/// What the two ends have agreed for this end's queue pair.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Terms {
    pub local_queue_pair: Qpn,
    pub remote_queue_pair: Qpn,
    pub send_psn: Psn,
    pub receive_psn: Psn,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Connection {
    timer: timer::Timer,
    /// Of the exchange in progress; answers repeat it.
    transaction: u64,
    pub service: u64,
    pub local_adapter: Guid,
    /// Zero until the peer has spoken, as is `remote_id`.
    pub remote_adapter: Guid,
    pub local_id: u32,
    pub remote_id: u32,
    pub terms: Terms,
    pub path: Path,
    alternate_path: Path,
    state: u8,
    alternate: u8,
    transport: u8,
    /// How often this end has asked the peer for patience.
    receipts_sent: u8,
    /// To send again when the peer is silent, or repeats itself.
    last_sent: Mad,
}

impl Connection {
    pub fn state(&self) -> State {
        self.state.into()
    }

    pub fn transport(&self) -> Transport {
        self.transport.into()
    }

    pub fn alternate_path(&self) -> Option<&Path> {
        matches!(self.alternate.into(), Alternate::Initial | Alternate::Loaded)
            .then_some(&self.alternate_path)
    }

    /// Whether the alternate path was agreed after the connection was established.
    pub fn alternate_path_is_new(&self) -> bool {
        Alternate::from(self.alternate) == Alternate::Loaded
    }

    fn enter(&mut self, state: State) {
        self.state = state as u8;
        self.timer.stop();
    }

    fn expect(&self, action: &'static str, state: State) -> Result<(), Error> {
        if self.state() == state { Ok(()) } else { Err(self.cannot(action)) }
    }

    fn cannot(&self, action: &'static str) -> Error {
        Error::WrongState { action, state: self.state() }
    }

    /// Requests carry a transaction ID of their own, unique through the local ID.
    fn begin_transaction(&mut self) {
        let count = (self.transaction as u32).wrapping_add(1);
        self.transaction = u64::from(self.local_id) << 32 | u64::from(count);
    }

    fn send(&mut self, message: Message) -> Outcome {
        let packet = Packet { transaction: self.transaction, message };
        self.last_sent = packet.emit();
        Outcome::transmit(packet)
    }

    fn send_until_answered(&mut self, now: Instant, message: Message) -> Outcome {
        self.timer.await_answer(now);
        self.send(message)
    }

    fn send_again(&self) -> Outcome {
        Outcome { transmit: Packet::parse(&self.last_sent).ok(), event: None }
    }

    fn enter_time_wait(&mut self, now: Instant) {
        self.enter(State::TimeWait);
        self.timer.wait(now, self.path.ack_timeout());
    }

    fn send_last_answer(&mut self, now: Instant, message: Message) -> Outcome {
        self.enter(State::Answered);
        self.timer.outwait_retries(now, self.service_timeout());
        self.send(message)
    }
}

/// Pads the consumer's bytes to the size of their field.
fn private_data<const SIZE: usize>(
    message: &'static str,
    bytes: &[u8],
) -> Result<[u8; SIZE], Error> {
    let mut field = [0; SIZE];
    let too_long = Error::PrivateDataTooLong { message, length: bytes.len(), limit: SIZE };
    field.get_mut(..bytes.len()).ok_or(too_long)?.copy_from_slice(bytes);
    Ok(field)
}
