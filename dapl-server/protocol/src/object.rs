//! The kinds of DAT object, and the parts that they play in requests.

use std::fmt;

use softib_wire::codes;

use crate::Subtype;

plain! {
    /// Names an object to the server, for its own adapter alone. No later object has the same.
    #[derive(Hash)]
    pub struct ObjectId(pub u64);
}

impl ObjectId {
    /// Stands for an object that is known not to be the adapter's.
    pub const FOREIGN: Self = Self(u64::MAX);
}

codes! {
    /// `DAT_HANDLE_TYPE`.
    pub struct Kind(u8) {
        REQUEST = 0,
        ENDPOINT = 1,
        DISPATCHER = 2,
        ADAPTER = 3,
        LOCAL_REGION = 4,
        PUBLIC_POINT = 5,
        ZONE = 6,
        REMOTE_REGION = 7,
        RESERVED_POINT = 8,
        NOTIFIER = 9,
        SHARED_QUEUE = 10,
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::REQUEST => "connection request",
            Self::ENDPOINT => "endpoint",
            Self::DISPATCHER => "event dispatcher",
            Self::ADAPTER => "interface adapter",
            Self::LOCAL_REGION => "local memory region",
            Self::PUBLIC_POINT => "public service point",
            Self::ZONE => "protection zone",
            Self::REMOTE_REGION => "remote memory region",
            Self::RESERVED_POINT => "reserved service point",
            Self::NOTIFIER => "notification object",
            Self::SHARED_QUEUE => "shared receive queue",
            _ => "object",
        }
    }
}

flags! {
    /// The kinds of event that a dispatcher takes: `DAT_EVD_FLAGS`.
    pub struct Streams {
        const SOFTWARE = 0x1;
        const REQUESTS = 0x10;
        const TRANSFERS = 0x20;
        const CONNECTIONS = 0x40;
        const BINDS = 0x80;
        const ASYNCHRONOUS = 0x100;
        const EXTENSIONS = 0x200;
    }
}

messages! {
    /// What an object is wanted as.
    #[derive(Copy)]
    pub enum Role {
        Any(Kind),
        /// The dispatcher of a service point.
        Arrivals,
        /// An endpoint's three dispatchers.
        Receives,
        Requests,
        Connections,
        /// The dispatcher that an adapter is opened with.
        Asynchronous,
    }
}

impl Role {
    pub fn kind(self) -> Kind {
        if let Self::Any(kind) = self { kind } else { Kind::DISPATCHER }
    }

    /// What a dispatcher must take to play this role.
    pub fn streams(self) -> Streams {
        match self {
            Self::Any(_) => Streams::empty(),
            Self::Arrivals => Streams::REQUESTS,
            Self::Receives | Self::Requests => Streams::TRANSFERS,
            Self::Connections => Streams::CONNECTIONS,
            Self::Asynchronous => Streams::ASYNCHRONOUS,
        }
    }

    pub fn subtype(self) -> Subtype {
        match self {
            Self::Any(Kind::ADAPTER) => Subtype::HANDLE_IA,
            Self::Any(Kind::ENDPOINT) => Subtype::HANDLE_EP,
            Self::Any(Kind::LOCAL_REGION) => Subtype::HANDLE_LMR,
            Self::Any(Kind::REMOTE_REGION) => Subtype::HANDLE_RMR,
            Self::Any(Kind::ZONE) => Subtype::HANDLE_PZ,
            Self::Any(Kind::PUBLIC_POINT) => Subtype::HANDLE_PSP,
            Self::Any(Kind::RESERVED_POINT) => Subtype::HANDLE_RSP,
            Self::Any(Kind::REQUEST) => Subtype::HANDLE_CR,
            Self::Any(Kind::NOTIFIER) => Subtype::HANDLE_CNO,
            Self::Any(Kind::SHARED_QUEUE) => Subtype::HANDLE_SRQ,
            Self::Any(_) => Subtype::HANDLE_FIRST,
            Self::Arrivals => Subtype::HANDLE_EVD_CR,
            Self::Receives => Subtype::HANDLE_EVD_RECV,
            Self::Requests => Subtype::HANDLE_EVD_REQUEST,
            Self::Connections => Subtype::HANDLE_EVD_CONN,
            Self::Asynchronous => Subtype::HANDLE_EVD_ASYNC,
        }
    }
}

impl From<Kind> for Role {
    fn from(kind: Kind) -> Self {
        Self::Any(kind)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any(kind) => kind.name(),
            Self::Arrivals => "dispatcher for connection requests (DAT_EVD_CR_FLAG)",
            Self::Receives => "dispatcher for receives (DAT_EVD_DTO_FLAG)",
            Self::Requests => "dispatcher for requests (DAT_EVD_DTO_FLAG)",
            Self::Connections => "dispatcher for connection events (DAT_EVD_CONNECTION_FLAG)",
            Self::Asynchronous => "dispatcher for asynchronous events",
        })
    }
}
