//! Why the server refuses a request.

use rustix::io::Errno;
use softib_wire::{Gid, Guid, Lid, Qpn};

use super::{AttributeMask, Features, ObjectKind, QueuePairKind, QueuePairState};

/// Each row is a rule: its name, its errno, what happened, and the likely fix.
macro_rules! refusals {
    ($($variant:ident $({ $($field:ident: $type:ty),* })? => $rule:literal, $errno:ident,
        $message:literal, $fix:literal;)*) => {
        messages! {
            /// A refused request has changed nothing.
            ///
            /// A `field` has the name that libibverbs gives it, where libibverbs has it.
            #[derive(thiserror::Error)]
            #[non_exhaustive]
            pub enum Refusal {
                $(#[error($message)] $variant $({ $($field: $type),* })?,)*
            }
        }

        impl Refusal {
            /// The name of the rule that the request broke.
            pub fn rule(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $rule,)* }
            }

            /// What Linux answers in this case.
            pub fn errno(&self) -> Errno {
                if let Self::Injected { errno: chosen @ 1..4096 }
                | Self::Adapter { errno: chosen @ 1..4096, .. } = *self
                {
                    return Errno::from_raw_os_error(chosen);
                }
                match self { $(Self::$variant { .. } => Errno::$errno,)* }
            }

            /// What most likely puts it right.
            pub fn fix(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $fix,)* }
            }
        }
    };
}

refusals! {
    Malformed => "malformed-request", PROTO,
        "the request is not a valid message",
        "use a client of the same version as the fabric";
    Injected { errno: i32 } => "injected-fault", IO,
        "an injected fault fails this call with errno {errno}",
        "clear the fault";
    Adapter { call: String, errno: i32, meaning: String } => "adapter-refusal", IO,
        "the real adapter refused `{call}`: {meaning}",
        "for lack of memory, raise `ulimit -l`; else run the program on a simulated fabric, which says why";
    NotOpen => "adapter-not-open", BADF,
        "the connection has no open adapter",
        "open an adapter first";
    AlreadyOpen => "adapter-already-open", INVAL,
        "the connection has opened an adapter before",
        "make one connection for each context";
    NotPermitted { action: String } => "not-permitted", PERM,
        "this client has no right to {action}",
        "leave that to the service or the holder that has the right";
    NoSuchHost { host: u32 } => "no-such-host", NODEV,
        "the fabric has no host number {host}",
        "`softib hosts` lists the hosts";
    NoSuchAdapter { adapter: String } => "no-such-adapter", NODEV,
        "the host has no adapter {adapter}",
        "`ibv_devices` lists the host's adapters";
    AdapterGone { adapter: Guid } => "adapter-gone", IO,
        "adapter {adapter} has failed or has been removed",
        "destroy the context's objects, close it, and open an adapter again";
    AdapterInUse { name: String, contexts: u32 } => "adapter-in-use", BUSY,
        "{name} is open in {contexts} context(s)",
        "end the programs that use it, or force the removal";
    CannotAddAdapter { reason: String } => "cannot-add-adapter", INVAL,
        "the adapter cannot be added: {reason}",
        "choose another name, or fewer ports";
    NoSuchPort { field: String, port: u8, ports: u8 } => "no-such-port", INVAL,
        "`{field}` is {port}; the adapter has ports 1 to {ports}",
        "ports count from 1";
    BadHandle { kind: ObjectKind, handle: u64 } => "bad-handle", INVAL,
        "{handle:#x} is not a {kind} that this context holds",
        "it was destroyed, or belongs to another context";
    BadTicket => "bad-ticket", INVAL,
        "the ticket is for no queue pair",
        "its queue pair was destroyed, or the loan revoked";
    InUse { kind: ObjectKind, users: u32 } => "in-use", BUSY,
        "the {kind} is in use by {users} other object(s)",
        "destroy, unbind or detach those first";
    Lent { number: Qpn } => "queue-pair-lent", BUSY,
        "queue pair {number} is lent to a connection manager, which sets its state",
        "disconnect and release the connection first";
    OutOfRange { field: String, value: u64, min: u64, max: u64 } => "out-of-range", INVAL,
        "`{field}` is {value}; it must be from {min} to {max}",
        "stay within the limit; `ibv_devinfo -v` shows the adapter's";
    Invalid { field: String, value: u64, requirement: String } => "invalid-value", INVAL,
        "`{field}` is {value:#x}; it must {requirement}",
        "correct that field";
    WrongParts { kind: QueuePairKind, requirement: String } => "queue-pair-parts", INVAL,
        "a queue pair of kind {kind} must {requirement}",
        "give it the queues and domains that its kind takes";
    Unsupported { what: String } => "unsupported", OPNOTSUPP,
        "the adapter does not support {what}",
        "query the adapter before relying on it";
    MissingFeature { feature: Features } => "missing-feature", OPNOTSUPP,
        "the adapter's profile lacks {feature}",
        "query the adapter before relying on it, or choose another `--profile`";
    AdapterFull { kind: ObjectKind, limit: u32 } => "adapter-limit", NOMEM,
        "the adapter allows {limit} of kind \"{kind}\", and has as many",
        "destroy those no longer needed; `ibv_devinfo -v` shows the limits";
    QuotaExceeded { what: String, quota: u64 } => "client-quota", NOMEM,
        "a context may have {quota} {what}, and this request would pass that",
        "destroy those no longer needed, or raise the quota with `--config`";
    ServerFull { what: String } => "server-limit", NOMEM,
        "the HCA server has no room for more {what}",
        "look for a leak with `softib ls`";
    LockedMemory { budget: u64, used: u64, asked: u64 } => "locked-memory", NOMEM,
        "the host's locked-memory budget is {budget} bytes, {used} are used, and {asked} more are asked for",
        "register less, use on-demand paging, or raise the budget (`ulimit -l` on a real host)";
    Unmapped { address: u64, length: u64, unmapped: u64 } => "memory-not-mapped", FAULT,
        "of the {length} bytes at {address:#x}, the byte at {unmapped:#x} is not mapped",
        "register memory that exists, or ask for on-demand paging";
    ReadOnly { address: u64, length: u64, read_only: u64 } => "memory-read-only", FAULT,
        "of the {length} bytes at {address:#x}, the byte at {read_only:#x} cannot be written",
        "register it without write access, or map it writable";
    MemoryUnreachable { reason: String } => "memory-unreachable", PERM,
        "the HCA server cannot reach the process's memory: {reason}",
        "run the program as the fabric's user, and not set-user-ID";
    BadKey { key: u32, problem: String } => "bad-key", FAULT,
        "key {key:#x} {problem}",
        "use the key of a region that covers the range";
    BadDescriptor { problem: String } => "bad-descriptor", BADF,
        "the descriptor that came with the request {problem}",
        "pass an open file; a segment must be a memfd sealed against shrinking";
    BadPlacement { segment: u32, offset: u64, bytes: u64 } => "bad-placement", INVAL,
        "segment {segment} of this context has no {bytes} bytes, suitably aligned, at offset {offset:#x}",
        "place rings and buffers inside a segment that the context has added";
    TooSmall { field: String, value: u32, waiting: u32 } => "resize-too-small", INVAL,
        "`{field}` is {value}, but {waiting} entries wait in the queue",
        "empty the queue first, or ask for more";
    PoolEmpty { regions: u32 } => "region-pool-empty", AGAIN,
        "all {regions} regions of the pool are mapped",
        "give one back first, or make a larger pool";
    NoSuchXrcDomain => "no-such-xrc-domain", AGAIN,
        "the file has no XRC domain on this adapter",
        "let one process open it with O_CREAT";
    XrcDomainExists => "xrc-domain-exists", INVAL,
        "the file has an XRC domain on this adapter already",
        "open it without O_EXCL";
    NoSuchQueuePair { number: Qpn } => "no-such-queue-pair", INVAL,
        "the XRC domain has no receive queue pair {number}",
        "open the domain of the same file as the queue pair's creator";
    BadTransition { kind: QueuePairKind, from: QueuePairState, to: QueuePairState }
        => "bad-transition", INVAL,
        "{kind}: there is no transition {from} -> {to}",
        "go through RESET, INIT, RTR and RTS in that order; only RESET leads out of ERR";
    MissingAttributes {
        kind: QueuePairKind, from: QueuePairState, to: QueuePairState, missing: AttributeMask
    } => "missing-attribute", INVAL,
        "{kind}: {from} -> {to} requires {missing}",
        "set those attributes, and their IBV_QP_* bits in the mask";
    ForbiddenAttributes {
        kind: QueuePairKind, from: QueuePairState, to: QueuePairState, forbidden: AttributeMask
    } => "forbidden-attribute", INVAL,
        "{kind}: {from} -> {to} does not take {forbidden}",
        "clear those IBV_QP_* bits in the mask";
    WrongCurrentState { assumed: QueuePairState, actual: QueuePairState }
        => "wrong-current-state", INVAL,
        "`cur_qp_state` is {assumed}, but the queue pair is in {actual}",
        "query the state, or leave out IBV_QP_CUR_STATE";
    StillDraining { number: Qpn } => "still-draining", BUSY,
        "queue pair {number} is in SQD, but sends are still under way",
        "wait for the send-queue-drained event";
    GlobalRouteRequired => "global-route-required", INVAL,
        "`is_global` is 0, but the port is Ethernet, where only GIDs are addresses",
        "set `is_global`, `grh.dgid` and `grh.sgid_index` (`-g 0` or `-x 0` in many tools)";
    EmptyGid { index: u8 } => "empty-gid-entry", NODATA,
        "`sgid_index` is {index}, and that entry of the port's GID table is empty",
        "`ibv_devinfo -v` lists the GIDs";
    NotMulticast { group: Gid, lid: Lid } => "not-multicast", INVAL,
        "GID {group} with LID {lid} is not a multicast group",
        "a group's GID starts with ff, and on InfiniBand its LID is from 0xc000 to 0xfffe";
    NotAttached { number: Qpn, group: Gid, lid: Lid } => "not-attached", INVAL,
        "queue pair {number} is not attached to {group} with LID {lid}",
        "detach with the GID and LID that were attached";
    MulticastFull { field: String, limit: u32 } => "multicast-limit", NOMEM,
        "the adapter's `{field}` is {limit}, and is reached",
        "detach from groups no longer needed";
}

impl Refusal {
    /// Checks that `value` lies in `range`.
    pub fn check_range<T: Copy + Into<u64>>(
        field: &str,
        value: T,
        range: std::ops::RangeInclusive<T>,
    ) -> Result<(), Self> {
        let (value, min, max) = (value.into(), (*range.start()).into(), (*range.end()).into());
        if (min..=max).contains(&value) {
            return Ok(());
        }
        Err(Self::OutOfRange { field: field.into(), value, min, max })
    }

    /// `requirement` completes the sentence "it must ...".
    pub fn invalid(field: &str, value: impl Into<u64>, requirement: &str) -> Self {
        Self::Invalid { field: field.into(), value: value.into(), requirement: requirement.into() }
    }

    pub fn unsupported(what: impl Into<String>) -> Self {
        Self::Unsupported { what: what.into() }
    }
}
