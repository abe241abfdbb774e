//! Why a client does not get what it asks for.

use rkyv::{Archive, Deserialize, Serialize};
use softib_ipc::capability::CapabilityError;
use softib_ipc::channel::{CallError, ConnectError};
use softib_ipc::event::EventError;
use softib_subnet::PortId;
use softib_wire::PKey;
use softib_wire::mad::Class;

/// What the server refuses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Archive, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Refusal {
    #[error(transparent)]
    Capability(#[from] CapabilityError),
    #[error("a client opens its event queue once, before all else")]
    NotOpen,
    #[error("the server cannot make an event queue: {0}")]
    NoEventQueue(String),
    #[error("port {} is not one that this client or agent may use", .0.0)]
    ForeignPort(PortId),
    #[error("this host has no adapter {adapter:?} with a port {number}")]
    UnknownPort { adapter: String, number: u8 },
    #[error("only the fabric's own services register on all ports")]
    AllPorts,
    #[error("{0} is not a management class")]
    InvalidClass(Class),
    #[error("class {0} has no RMPP")]
    NoRmpp(Class),
    #[error("class {class} needs an OUI of 24 bits, and {oui:#x} is none")]
    InvalidOui { class: Class, oui: u32 },
    #[error("an Ethernet port has no subnet management")]
    NoSubnetManagement,
    #[error("class {0} cannot use this agent's queue pair")]
    WrongQueuePair(Class),
    #[error("P_Key {0} is not in the port's table")]
    UnknownPKey(PKey),
    #[error(
        "another agent on this port already receives these methods of class {class}, version {version}"
    )]
    MethodsInUse { class: Class, version: u8 },
    #[error("another subnet manager runs on this port")]
    ManagerPresent,
    #[error("transaction {0:#x} is already in progress")]
    DuplicateTransaction(u64),
    #[error("the message has {length} bytes; without an active RMPP transfer the maximum is 256")]
    NeedsRmpp { length: u32 },
    #[error("the message has {length} bytes; the maximum is {max}")]
    TooLong { length: u64, max: u64 },
    #[error("a message of {length} bytes came as {segments} segments")]
    Segments { length: u32, segments: u32 },
    #[error("there are {max} {what}, which is the maximum")]
    Limit { what: String, max: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MadError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Event(#[from] EventError),
    #[error("the MAD server's reply does not fit the request")]
    UnexpectedReply,
}
