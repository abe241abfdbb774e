//! Why a DAT call is refused.

use std::fmt::Display;

use crate::{EndpointState, Failure, Kind, Role, Status, Subtype};

messages! {
    /// A refused call has changed nothing.
    ///
    /// An `argument` counts those of the C function from 1, and a `field` has its name there.
    #[derive(thiserror::Error)]
    #[non_exhaustive]
    pub enum Refusal {
        #[error("the handle names no {0} of this interface adapter")]
        BadHandle(Role),
        #[error("{problem}")]
        BadArgument { argument: u8, problem: String },
        #[error("`{field}` is {value}; it must be from {least} to {most}")]
        OutOfRange { argument: u8, field: String, value: u64, least: u64, most: u64 },
        #[error("cannot {action}: the endpoint is {state}")]
        WrongState { action: String, state: EndpointState },
        #[error("the endpoint has no {0}")]
        Incomplete(Role),
        #[error("the endpoint has {0} receive(s) posted, which the change would lose")]
        ReceivesPosted(u32),
        #[error("the {} is in use by {users} other object(s)", .kind.name())]
        InUse { kind: Kind, users: u32 },
        #[error("there is no room for another {}: {reason}", .kind.name())]
        Exhausted { kind: Kind, reason: String },
        #[error("the connection qualifier {qualifier} is taken: {reason}")]
        QualifierInUse { qualifier: u64, reason: String },
        #[error("every connection qualifier of this host is taken")]
        NoFreeQualifier,
        #[error("the address family is {0}; it must be IPv4")]
        AddressFamily(u16),
        #[error("the transfer has {length} bytes, and its target only {room}")]
        TooLong { length: u64, room: u64 },
        #[error("the {} belongs to another protection zone than the endpoint", .0.name())]
        OtherZone(Kind),
        #[error("peers cannot be given write access to a region that lacks local write access")]
        ReadOnlyRegion,
        #[error("the dispatcher holds {0} events, and is full")]
        DispatcherFull(u32),
        #[error("the dispatcher is unwaitable")]
        Unwaitable,
        #[error("another thread waits on the dispatcher")]
        OtherWaiter,
        #[error("the queue holds {held} entries, more than the {asked} asked for")]
        WouldLose { held: u32, asked: u32 },
        #[error("the object was freed, or its adapter closed, during the wait")]
        Aborted,
        #[error("{0} is not supported")]
        Unsupported(String),
        #[error("{0} is not implemented")]
        NotImplemented(String),
        #[error("{0}")]
        Internal(String),
    }
}

impl Refusal {
    pub fn argument(argument: u8, problem: impl Display) -> Self {
        Self::BadArgument { argument, problem: problem.to_string() }
    }

    pub fn wrong_state(action: &str, state: EndpointState) -> Self {
        Self::WrongState { action: action.into(), state }
    }

    pub fn check_range(
        argument: u8,
        field: &str,
        value: impl Into<u64>,
        range: std::ops::RangeInclusive<u32>,
    ) -> Result<(), Self> {
        let (value, least, most) = (value.into(), (*range.start()).into(), (*range.end()).into());
        if (least..=most).contains(&value) {
            return Ok(());
        }
        Err(Self::OutOfRange { argument, field: field.into(), value, least, most })
    }

    /// What the DAT function returns.
    pub fn status(&self) -> Status {
        let plain = |failure| Status(failure, Subtype::NONE);
        let state = |subtype| Status(Failure::INVALID_STATE, subtype);
        match self {
            Self::BadHandle(role) => Status(Failure::INVALID_HANDLE, role.subtype()),
            Self::BadArgument { argument, .. } | Self::OutOfRange { argument, .. } => {
                Status(Failure::INVALID_PARAMETER, Subtype::argument(*argument))
            }
            Self::WrongState { state: endpoint, .. } => state(endpoint.subtype()),
            Self::Incomplete(Role::Connections) => state(Subtype::EP_EVD_CONNECT),
            Self::Incomplete(Role::Receives) => state(Subtype::EP_EVD_RECV),
            Self::Incomplete(Role::Requests) => state(Subtype::EP_EVD_REQUEST),
            Self::Incomplete(_) => state(Subtype::EP_PZ),
            Self::ReceivesPosted(_) => state(Subtype::EP_NOT_READY),
            Self::InUse { kind, .. } => state(in_use(*kind)),
            Self::Exhausted { kind, .. } => {
                Status(Failure::INSUFFICIENT_RESOURCES, resource(*kind))
            }
            Self::QualifierInUse { .. } => plain(Failure::QUALIFIER_IN_USE),
            Self::NoFreeQualifier => plain(Failure::QUALIFIER_UNAVAILABLE),
            Self::AddressFamily(_) => {
                Status(Failure::INVALID_ADDRESS, Subtype::ADDRESS_UNSUPPORTED)
            }
            Self::TooLong { .. } => plain(Failure::LENGTH_ERROR),
            Self::OtherZone(_) => plain(Failure::PROTECTION_VIOLATION),
            Self::ReadOnlyRegion => plain(Failure::PRIVILEGES_VIOLATION),
            Self::DispatcherFull(_) => plain(Failure::QUEUE_FULL),
            Self::Unwaitable => state(Subtype::EVD_UNWAITABLE),
            Self::OtherWaiter => state(Subtype::EVD_WAITER),
            Self::WouldLose { .. } => plain(Failure::INVALID_STATE),
            Self::Aborted => plain(Failure::ABORT),
            Self::Unsupported(_) => plain(Failure::MODEL_NOT_SUPPORTED),
            Self::NotImplemented(_) => plain(Failure::NOT_IMPLEMENTED),
            Self::Internal(_) => plain(Failure::INTERNAL_ERROR),
        }
    }

    /// The name of the rule that the call broke.
    pub fn rule(&self) -> &'static str {
        self.advice().0
    }

    /// What most likely puts it right.
    pub fn fix(&self) -> &'static str {
        self.advice().1
    }

    fn advice(&self) -> (&'static str, &'static str) {
        match self {
            Self::BadHandle(_) => {
                ("dat-handle", "pass a live handle of the right kind, from the same `dat_ia_open`")
            }
            Self::BadArgument { .. } | Self::AddressFamily(_) => ("dat-argument", ""),
            Self::OutOfRange { .. } => ("dat-limit", "`dat_ia_query` gives the limits"),
            Self::WrongState { .. } => (
                "dat-endpoint-state",
                "wait for its connection event; `dat_ep_reset` makes a disconnected one usable",
            ),
            Self::Incomplete(_) => ("dat-endpoint-incomplete", "give it one by `dat_ep_modify`"),
            Self::ReceivesPosted(_) => ("dat-receives-posted", "modify it before posting"),
            Self::InUse { .. } => ("dat-in-use", "free the objects that use it first"),
            Self::Exhausted { .. } => ("dat-resources", "free what is no longer needed"),
            Self::QualifierInUse { .. } | Self::NoFreeQualifier => {
                ("dat-qualifier", "choose another, or free the service point that has it")
            }
            Self::TooLong { .. } => ("dat-length", "raise the remote `segment_length`"),
            Self::OtherZone(_) => ("dat-zone", "make them all in one protection zone"),
            Self::ReadOnlyRegion => ("dat-privileges", "add DAT_MEM_PRIV_LOCAL_WRITE_FLAG"),
            Self::DispatcherFull(_) | Self::WouldLose { .. } => {
                ("dat-queue-length", "take entries first, or ask for a longer queue")
            }
            Self::Unwaitable | Self::OtherWaiter | Self::Aborted => {
                ("dat-wait", "let one thread wait, on a live and waitable dispatcher")
            }
            Self::Unsupported(_) | Self::NotImplemented(_) => {
                ("dat-unsupported", "`dat_ia_query` tells what the provider supports")
            }
            Self::Internal(_) => ("dat-internal", "`softib status` shows the services"),
        }
    }
}

fn in_use(kind: Kind) -> Subtype {
    match kind {
        Kind::ADAPTER => Subtype::IA_IN_USE,
        Kind::ZONE => Subtype::PZ_IN_USE,
        Kind::DISPATCHER => Subtype::EVD_IN_USE,
        Kind::NOTIFIER => Subtype::CNO_IN_USE,
        Kind::LOCAL_REGION => Subtype::LMR_IN_USE,
        Kind::SHARED_QUEUE => Subtype::SRQ_IN_USE,
        _ => Subtype::NONE,
    }
}

fn resource(kind: Kind) -> Subtype {
    match kind {
        Kind::ADAPTER => Subtype::RESOURCE_DEVICE,
        Kind::ENDPOINT => Subtype::RESOURCE_EP,
        Kind::DISPATCHER => Subtype::RESOURCE_EVD,
        Kind::ZONE => Subtype::RESOURCE_PZ,
        Kind::LOCAL_REGION | Kind::REMOTE_REGION => Subtype::RESOURCE_REGION,
        Kind::SHARED_QUEUE => Subtype::RESOURCE_SRQ,
        _ => Subtype::RESOURCE_MEMORY,
    }
}
