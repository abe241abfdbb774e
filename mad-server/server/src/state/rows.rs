//! The rows of the store.

use softib_ipc::channel::ClientId;
use softib_ipc::store::{Key, Links, ListHead};
use softib_mad_protocol::{Address, AgentHandle, Methods, PortId, Role};
use softib_wire::Qpn;
use softib_wire::mad::{Class, Header, Mad, Method, TrapNumber};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Chain;
use crate::agents::m_key::Lease;
use crate::agents::traps::Observation;
use crate::link::{Arrival, QueuePair};
use crate::rmpp::{Receiver, Sender};

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ClientRow {
    pub event_tail: u64,
    /// Events for which the queue has no room.
    pub backlog: Chain,
    /// The segments so far of the message that it is handing over.
    pub staged: Chain,
    /// Its responses that are on their way out as transfers, the longest stalled first.
    pub responses: ListHead,
    /// The lines of queries for it, the one whose turn is next first.
    pub lines: ListHead,
    pub turns: Turns,
    pub usage: Usage,
    /// The last port that it has claimed for a subnet manager, plus one.
    pub manager_port: u32,
    pub is_open: u32,
    pub is_paused: u32,
}

/// Counts of the queries that come to a client in turns.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Turns {
    /// Put into its queue since it last asked for more.
    pub given: u32,
    /// In all its lines.
    pub waiting: u32,
}

/// One sender's queries that wait for their turn; never empty.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Line {
    pub receiver: ClientId,
    pub sender: ClientId,
    pub links: Links,
    pub queries: Chain,
    pub reserved: u32,
}

/// How much of its limits a client has used.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Usage {
    pub packets: u32,
    pub transactions: u32,
    pub receptions: u32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PortRow {
    pub manager: ClientId,
    /// The port that the same manager claimed before this one, plus one.
    pub earlier_claim: u64,
    pub lease: Lease,
    pub observation: Observation,
}

/// A registration.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AgentRow {
    pub client: ClientId,
    pub handle: AgentHandle,
    pub methods: [u8; 16],
    pub transactions: ListHead,
    pub receptions: ListHead,
    /// Or [`Self::ALL_PORTS`].
    pub port: PortId,
    pub oui: u32,
    pub queue_pair: QueuePair,
    pub class: Class,
    pub class_version: u8,
    pub role: Role,
    pub rmpp: u8,
    pub on_demand: u8,
    /// Nonzero for the built-in administrator.
    pub senders_take_turns: u8,
    pub reserved: [u8; 6],
}

impl AgentRow {
    pub const ALL_PORTS: PortId = PortId(u32::MAX);

    pub fn methods(&self) -> Methods {
        Methods(u128::from_ne_bytes(self.methods))
    }

    pub fn is_on(&self, port: PortId) -> bool {
        self.port == port || self.port == Self::ALL_PORTS
    }

    pub fn has_rmpp(&self) -> bool {
        self.rmpp != 0
    }
}

/// Tells one message from all others that a queue pair is sending, or from all that it is
/// receiving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Identity {
    transaction: u64,
    /// The other end's LID or GUID. A request that is being sent has none: its ID is enough.
    peer: u64,
    port: PortId,
    qpn: Qpn,
    class: u32,
    is_response: u32,
}

fn peer(address: &Address) -> u64 {
    if address.is_global() { address.gid.guid().0 } else { address.lid.0.into() }
}

impl Identity {
    /// Of a message that comes to `qpn` from `address`.
    pub fn inbound(qpn: Qpn, address: &Address, header: &Header) -> Self {
        Self {
            transaction: header.transaction,
            peer: peer(address),
            port: address.port,
            qpn,
            class: header.class.0.into(),
            is_response: header.is_response().into(),
        }
    }

    /// Of a message that goes from `qpn` to `address`.
    pub fn outbound(qpn: Qpn, address: &Address, header: &Header) -> Self {
        Self::inbound(qpn, address, header).as_outbound()
    }

    /// The same transaction's message in the other direction.
    pub fn opposite(self) -> Self {
        Self { is_response: self.is_response ^ 1, ..self }
    }

    pub fn as_outbound(self) -> Self {
        if self.is_response == 0 { Self { peer: 0, ..self } } else { self }
    }
}

softib_wire::codes! {
    pub struct Phase(u8) {
        /// Its segments have not all been acknowledged.
        SENDING = 1,
        AWAITING_RESPONSE = 2,
        /// The first segments of the response have come, and their reception keeps the time.
        RECEIVING_RESPONSE = 3,
    }

    /// What the client wants to be told.
    pub struct Expectation(u8) {
        NOTHING = 0,
        ACKNOWLEDGEMENT = 1,
        RESPONSE = 2,
    }
}

/// A request that awaits its response, a transfer on its way out, or first one and then the other.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Transaction {
    pub identity: Identity,
    pub agent: Key<AgentRow>,
    pub links: Links,
    pub among_responses: Links,
    pub standing: Standing,
    /// When a transfer has taken too long as a whole.
    pub give_up: u64,
    pub address: Address,
    pub timeout_ms: u32,
    pub reserved: u32,
    pub method: Method,
    pub expectation: Expectation,
    pub is_transfer: u16,
}

impl Transaction {
    pub fn is_response(&self) -> bool {
        self.identity.is_response != 0
    }

    /// One of the transaction's MADs as it goes out. Whatever the client wrote into each segment,
    /// all are of one class, method and transaction.
    pub fn stamp(&self, mut mad: Mad) -> Mad {
        mad.update(|header: &mut Header| {
            header.class = Class(self.identity.class as u8);
            header.method = self.method;
            header.transaction = self.identity.transaction;
        });
        mad
    }

    /// The identity that the response to this request would have.
    pub fn response_identity(&self) -> Identity {
        Identity { peer: peer(&self.address), ..self.identity.opposite() }
    }
}

/// What changes about a transaction.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Standing {
    /// Zero if no timer runs.
    pub deadline: u64,
    pub sender: Sender,
    /// The MADs that may have to be sent again; never empty.
    pub kept: Chain,
    /// The segment number of the first of them.
    pub first_kept: u32,
    pub retries_left: u32,
    pub phase: Phase,
    pub reserved: [u8; 3],
}

/// A transfer on its way in, or one that has finished and is terminating.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Reception {
    pub identity: Identity,
    pub agent: Key<AgentRow>,
    /// The request that this answers, if any.
    pub transaction: Key<Transaction>,
    pub links: Links,
    pub deadline: u64,
    /// When it has taken too long as a whole.
    pub give_up: u64,
    pub receiver: Receiver,
    pub segments: Chain,
    /// The window that the sender of a request has offered for the response.
    pub response_window: u32,
}

/// A MAD that a fault holds back on its link.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Parcel {
    pub deadline: u64,
    pub sender: ClientId,
    pub arrival: Arrival,
    pub reserved: u32,
    pub mad: Mad,
}

/// A trap that no manager has repressed yet.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Trap {
    pub deadline: u64,
    pub port: PortId,
    pub number: TrapNumber,
    pub attempts: u16,
    pub notice: [u8; 64],
}
