//! What a client asks to receive.

use rkyv::{Archive, Deserialize, Serialize};
use softib_ipc::capability::{Handle, Kind};
use softib_subnet::PortId;
use softib_wire::mad::{Class, Method};
use softib_wire::{PKey, QKey, Qpn, codes};

/// One registration of a client.
pub enum Agent {}

impl Kind for Agent {
    const ID: u32 = 1;
    const NAME: &'static str = "MAD agent";
}

pub type AgentHandle = Handle<Agent>;

codes! {
    /// A side of a management class. Whatever its role, a client gets the responses to its own
    /// requests.
    pub struct Role(u8) {
        /// Gets nothing unsolicited.
        REQUESTER = 0,
        /// Answers the class's requests.
        AGENT = 1,
        /// Gets the class's traps and reports, and in subnet management the requests for `SMInfo`.
        MANAGER = 2,
        BOTH = 3,
    }
}

impl Role {
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

/// A set of request methods, one bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Methods(pub u128);

impl Methods {
    pub const ALL: Self = Self(u128::MAX);

    pub fn of(methods: &[Method]) -> Self {
        Self(methods.iter().fold(0, |set, method| set | 1 << (method.0 & !Method::RESPONSE_BIT)))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Ports {
    /// A port of the client's host.
    One(PortId),
    /// Every port of the fabric, now and later. Only the fabric's own services may ask for this.
    All,
}

/// A queue pair of the agent's own, instead of QP1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct AlternateQueuePair {
    pub pkey: PKey,
    pub qkey: QKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Registration {
    pub ports: Ports,
    /// A requester may send MADs of any class that uses the same queue pair as this one.
    pub class: Class,
    pub class_version: u8,
    /// The vendor, in the classes that have one.
    pub oui: u32,
    pub role: Role,
    pub methods: Methods,
    /// Whether the server runs RMPP for the agent. Without that, segments pass as they are.
    pub rmpp: bool,
    /// The client starts the agent only when it is needed. A request that finds no agent then
    /// brings it an event of kind [`WANTED`](crate::EventKind::WANTED).
    pub on_demand: bool,
    pub alternate: Option<AlternateQueuePair>,
}

impl Registration {
    /// For the current version and all methods of `class`, with RMPP if the class has it.
    pub fn new(ports: Ports, class: Class, role: Role) -> Self {
        Self {
            ports,
            class,
            class_version: class.current_version(),
            oui: 0,
            role,
            methods: Methods::ALL,
            rmpp: class.has_rmpp(),
            on_demand: false,
            alternate: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Registered {
    pub agent: AgentHandle,
    pub qpn: Qpn,
    /// The server writes this into the upper half of the transaction ID of the agent's requests,
    /// so that no two agents' IDs meet. Datagrams of method `Send` keep their whole ID.
    pub tag: u32,
}
