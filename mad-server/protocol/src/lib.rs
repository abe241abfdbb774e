//! What the MAD server and its clients say to one another.
//!
//! A client [registers](Registration) for a management class on a port and gets an [`AgentHandle`].
//! It posts [`Outgoing`] MADs, which have no reply, and takes [`Event`]s from one queue. [`Client`]
//! does so for a program, and [`StoredClient`] for a server that must survive its own restart.

mod address;
mod client;
mod messages;
mod refusal;
mod registration;
mod stored;

pub use address::Address;
pub use client::{Client, Message};
pub use messages::*;
pub use refusal::{MadError, Refusal};
pub use registration::{
    Agent, AgentHandle, AlternateQueuePair, Methods, Ports, Registered, Registration, Role,
};
pub use softib_subnet::PortId;
pub use stored::{StoredClient, StoredPosition};

/// What one client may ask for, so that it cannot starve the others.
pub mod limits {
    /// The bytes of one message.
    pub const MESSAGE: usize = 64 << 20;
    pub const AGENTS: u32 = 1024;
    /// Requests that await a response, and transfers on their way out.
    pub const TRANSACTIONS: u32 = 1 << 14;
    /// Unfinished transfers on their way in.
    pub const RECEPTIONS: u32 = 1024;
    /// MADs that the server holds for it: segments, requests to repeat, and events not yet taken.
    pub const PACKETS: u32 = 1 << 19;
    /// Events not yet taken, beyond which unsolicited MADs are dropped.
    pub const BACKLOG: u32 = 1 << 16;
}
