//! Calls and replies between a client and a server.
//!
//! A channel is a memory file with a ring of requests and a ring of replies, an eventfd that
//! wakes the server, and a socket that carries descriptors and shows when either side is gone.
//! The [broker](crate::broker) makes it and keeps the server's end, so it outlives the server.
//!
//! A server's place in both rings is in its store. Taking a request, changing state and writing
//! the reply are thus one step: after a crash, a request is either answered or still in the ring.

mod caller;
mod calls;
mod connection;
mod endpoint;
mod error;
#[cfg(test)]
mod garbage_tests;
mod incoming;
mod peer;
mod poller;
mod roster;
mod stored;
pub(crate) mod wires;

pub use connection::{Answer, CALL_TIMEOUT, Connection};
pub use endpoint::Endpoint;
pub use error::{CallError, ConnectError};
pub use incoming::{Badge, Client, ClientId, DeferredReply, Departure, Incoming, ReplyTo, Request};
pub use roster::{MAX_CLIENTS, Roster};
pub use stored::{ConnectionPosition, StoredConnection};

use crate::Message;
pub use crate::ring::Garbage;
pub use crate::socket::MAX_DESCRIPTORS;

/// What one service is asked, and what it answers.
pub trait Protocol: 'static {
    /// The name under which the broker knows the service.
    const SERVICE: &'static str;
    /// The bytes in each of a channel's two rings. A message can take a quarter of that.
    const RING_SIZE: u32 = 256 << 10;
    type Request: Message + std::fmt::Debug;
    type Reply: Message;
}
