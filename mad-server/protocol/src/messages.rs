//! Requests, replies and events.

use std::time::Duration;

use rkyv::{Archive, Deserialize, Serialize};
use softib_ipc::channel::Protocol;
use softib_subnet::PortId;
use softib_wire::codes;
use softib_wire::mad::{MAD_SIZE, Mad, rmpp};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Address, AgentHandle, Refusal, Registered, Registration};

pub enum MadService {}

impl Protocol for MadService {
    const SERVICE: &'static str = "mad";
    type Request = Request;
    type Reply = Result<Reply, Refusal>;
}

#[derive(Clone, Debug, Archive, Serialize, Deserialize)]
pub enum Request {
    /// The first request. Its reply brings the event queue.
    Open,
    /// Ports count from 1. Without a name, the host's first adapter is meant.
    FindPort {
        adapter: Option<String>,
        number: u8,
    },
    Register(Registration),
    /// Also cancels the agent's transactions.
    Unregister(AgentHandle),
    /// Posted. What goes wrong comes back as an event, if the sender expects anything.
    Send(Vec<Outgoing>),
    /// Posted. Discards the segments of a message whose last one will not come.
    AbandonMessage,
    /// Posted after taking an event that [pauses](Event::pauses) the queue.
    Resume,
    /// Sets the port's `IsSM` capability until the client leaves. One client at a time can.
    ClaimManagerPort(PortId),
    PortStatistics(PortId),
    ClientStatistics,
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Port(PortId),
    Registered(Registered),
    Statistics(Statistics),
}

/// What the sender of a message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Expect {
    Nothing,
    /// An event that says whether an RMPP transfer was acknowledged to its end.
    Acknowledgement,
    /// A response. The request is repeated `retries` times, each after `timeout_ms` without one.
    Response {
        timeout_ms: u32,
        retries: u32,
    },
}

impl Expect {
    pub fn response(timeout: Duration, retries: u32) -> Self {
        Self::Response { timeout_ms: timeout.as_millis().try_into().unwrap_or(u32::MAX), retries }
    }
}

/// One MAD to send, or one segment of a long message.
#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub struct Outgoing {
    pub agent: AgentHandle,
    pub address: Address,
    pub expect: Expect,
    /// The bytes of the whole message; zero in each segment but the last.
    pub length: u32,
    pub mad: Mad,
}

impl Outgoing {
    /// A message of one MAD.
    pub fn new(agent: AgentHandle, address: Address, expect: Expect, mad: Mad) -> Self {
        Self { agent, address, expect, length: MAD_SIZE as u32, mad }
    }

    /// A message of any length: its headers, then its data.
    pub fn segments(
        agent: AgentHandle,
        address: Address,
        expect: Expect,
        message: &[u8],
    ) -> impl Iterator<Item = Self> {
        let segments = rmpp::segments(message);
        let count = segments.len();
        segments.zip(1..).map(move |(mad, number)| {
            let length = if number == count { message.len().max(1) as u32 } else { 0 };
            Self { agent, address, expect, length, mad }
        })
    }
}

codes! {
    pub struct EventKind(u16) {
        /// A request, a trap or a datagram.
        UNSOLICITED = 1,
        /// The response that ends one of the agent's transactions.
        RESPONSE = 2,
        /// The agent's transfer was acknowledged to its end.
        ACKNOWLEDGED = 3,
        /// A request found no agent where this client starts one on demand.
        WANTED = 4,
        /// The request had no response after all its retries.
        TIMED_OUT = 5,
        /// The transfer was stopped or aborted, by either end.
        ABORTED = 6,
        /// The message was not sent. The fabric's logbook says why.
        REFUSED = 7,
    }
}

/// One MAD that arrived, one segment of a long message, or the fate of a message that was sent,
/// whose headers it then holds.
#[derive(
    Clone,
    Copy,
    Debug,
    Archive,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout
)]
#[repr(C)]
pub struct Event {
    pub agent: AgentHandle,
    pub address: Address,
    pub kind: EventKind,
    /// Nonzero if more may wait in the server, which holds them until the client asks to resume.
    pub pauses: u16,
    /// The bytes of the whole message; zero in each segment but the last.
    pub length: u32,
    pub mad: Mad,
}

/// Counts for one port, or one client.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Archive,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable
)]
#[repr(C)]
pub struct Statistics {
    /// MADs, each segment and acknowledgement among them.
    pub sent: u64,
    pub received: u64,
    /// Requests and windows that were sent again.
    pub retries: u64,
    /// Transactions that timed out or were aborted.
    pub failures: u64,
    /// Dropped for a bad version or class.
    pub malformed: u64,
    /// MADs that nobody was registered for or waiting for, or had room for.
    pub unclaimed: u64,
    /// Segments of finished transfers, which the terminating list absorbed.
    pub late_duplicates: u64,
}
