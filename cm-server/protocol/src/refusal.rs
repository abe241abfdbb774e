//! Why the server refuses a request.

use rustix::io::Errno;
use softib_wire::cm::PortSpace;

use crate::{Address, Family};

messages! {
    #[derive(thiserror::Error)]
    #[non_exhaustive]
    pub enum Refusal {
        #[error("the request is not a valid message")]
        Malformed,
        #[error("this process holds no {kind} with the handle {handle:#x}")]
        NotHeld { kind: String, handle: u64 },
        #[error("only a service of the fabric may act for another process")]
        NotAService,
        #[error("there is no room for another {kind}; the limit is {limit}")]
        Exhausted { kind: String, limit: u32 },
        #[error("cannot {action}: the identifier is {state}")]
        WrongState { action: String, state: String },
        #[error("the connection is established already")]
        AlreadyEstablished,
        #[error("{what}")]
        Invalid { what: String },
        #[error("the private data has {length} bytes; {message} carries at most {limit}")]
        PrivateDataTooLong { message: String, length: u32, limit: u32 },
        #[error("the address family is {0}; it must be IPv4, IPv6 or InfiniBand")]
        UnknownFamily(Family),
        #[error("the service ID {service:#x} lies outside the {space} port space")]
        OutsidePortSpace { service: u64, space: PortSpace },
        #[error("{address} is not an address of {host}, which has {own}")]
        ForeignAddress { address: Address, host: String, own: String },
        #[error("{host} has no adapter")]
        NoAdapter { host: String },
        #[error("cannot take {wanted}: process {pid} has {taken} in the same port space")]
        AddressInUse { wanted: Address, taken: Address, pid: u32 },
        #[error("every ephemeral port of this host is taken")]
        NoFreePort,
        #[error("the lent queue pair: {0}")]
        QueuePair(softib_hca_protocol::Refusal),
        #[error("the system's connection manager refused `{call}`: {}", std::io::Error::from_raw_os_error(*errno))]
        System { call: String, errno: i32 },
        #[error("on a real adapter there is no {what}")]
        Unsupported { what: String },
    }
}

impl Refusal {
    pub fn invalid(what: impl std::fmt::Display) -> Self {
        Self::Invalid { what: what.to_string() }
    }

    /// The name of the rule that the request broke.
    pub fn rule(&self) -> &'static str {
        self.describe().0
    }

    /// What Linux answers in this case.
    pub fn errno(&self) -> Errno {
        self.describe().1
    }

    /// What most likely puts it right.
    pub fn fix(&self) -> &'static str {
        self.describe().2
    }

    fn describe(&self) -> (&'static str, Errno, &'static str) {
        match self {
            Self::Malformed => {
                ("malformed-request", Errno::PROTO, "use a client of the fabric's version")
            }
            Self::NotHeld { .. } => {
                ("cm-handle", Errno::NOENT, "use it only in the process that made it, until freed")
            }
            Self::NotAService => ("cm-on-behalf", Errno::PERM, "leave `on_behalf_of` out"),
            Self::Exhausted { .. } => {
                ("cm-quota", Errno::NOMEM, "destroy what is unused, or raise `connections`")
            }
            Self::WrongState { .. } => (
                "cm-state",
                Errno::INVAL,
                "keep the order: resolve address, resolve route, connect; or bind, listen, accept",
            ),
            Self::AlreadyEstablished => ("cm-established", Errno::ISCONN, "this is harmless"),
            Self::Invalid { .. } => ("cm-argument", Errno::INVAL, ""),
            Self::PrivateDataTooLong { .. } => {
                ("private-data-length", Errno::INVAL, "send the rest once connected")
            }
            Self::UnknownFamily(_) => ("address-family", Errno::AFNOSUPPORT, "set `sa_family`"),
            Self::OutsidePortSpace { .. } => {
                ("port-space", Errno::PROTONOSUPPORT, "take the service ID from `rdma_getaddrinfo`")
            }
            Self::ForeignAddress { .. } => {
                ("foreign-address", Errno::ADDRNOTAVAIL, "see `softib hosts`, or bind the wildcard")
            }
            Self::NoAdapter { .. } => ("no-adapter", Errno::NODEV, "run on a host that has one"),
            Self::AddressInUse { wanted, taken, .. } => {
                // Unlike TCP, Linux's rdma_cm calls a clash with a wildcard "not available".
                let any = |address: &Address| address.is_wildcard() || address.is_localhost();
                let errno =
                    if any(wanted) || any(taken) { Errno::ADDRNOTAVAIL } else { Errno::ADDRINUSE };
                ("address-in-use", errno, "choose another port, or end that process")
            }
            Self::NoFreePort => ("no-free-port", Errno::ADDRNOTAVAIL, "destroy unused identifiers"),
            Self::QueuePair(refusal) => (refusal.rule(), refusal.errno(), refusal.fix()),
            Self::System { errno, .. } => (
                "system-cm",
                Errno::from_raw_os_error((*errno).clamp(1, 4095)),
                "run the program on a simulated fabric, which says why",
            ),
            Self::Unsupported { .. } => ("unsupported", Errno::OPNOTSUPP, "use a simulated fabric"),
        }
    }
}
