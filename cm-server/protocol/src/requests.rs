//! The requests. Each has the rules of the librdmacm call of the same name.

use softib_hca_protocol::{AttributeMask, QueuePairAttributes, QueuePairState, Ticket};
use softib_wire::cm::{PortSpace, RejectReason};

use crate::{Address, Parameters, Path, Transport};

plain! {
    /// Names an event channel to the server, for its holder alone. So do the other handles.
    #[derive(Hash)]
    pub struct ChannelHandle(pub u64);

    /// No two identifiers that exist at once have the same low 32 bits.
    #[derive(Hash)]
    pub struct IdHandle(pub u64);

    /// No two memberships that exist at once have the same low 32 bits.
    #[derive(Hash)]
    pub struct MembershipHandle(pub u64);

    /// A process on a host. Each has a quota of its own, and explanations name it.
    #[derive(Hash)]
    pub struct Process {
        pub host: u32,
        pub pid: u32,
    }
}

messages! {
    /// The reply carries a descriptor that is readable exactly while events wait.
    #[derive(Copy, Default)]
    pub struct CreateChannel {
        /// Only a service may act for another process.
        pub on_behalf_of: Option<Process>,
    }

    /// Destroys its identifiers too.
    #[derive(Copy)]
    pub struct DestroyChannel {
        pub channel: ChannelHandle,
    }

    /// Takes the oldest event, if there is one.
    #[derive(Copy)]
    pub struct TakeEvent {
        pub channel: ChannelHandle,
    }

    #[derive(Copy)]
    pub struct CreateId {
        pub channel: ChannelHandle,
        /// Comes back in its events.
        pub user_data: u64,
        pub space: PortSpace,
        /// Counts only in the IB port space; the others imply theirs.
        pub transport: Transport,
        /// For a service that keeps one channel for all its clients. Else the channel's process.
        pub on_behalf_of: Option<Process>,
    }

    /// Ends its connection and memberships, gives its queue pair back and discards its events.
    /// The answer is the number of its events that were taken.
    #[derive(Copy)]
    pub struct DestroyId {
        pub id: IdHandle,
    }

    /// Moves it to another channel, with its waiting events. Answers as [`DestroyId`] does.
    #[derive(Copy)]
    pub struct Migrate {
        pub id: IdHandle,
        pub channel: ChannelHandle,
    }

    #[derive(Copy)]
    pub struct Query {
        pub id: IdHandle,
    }

    #[derive(Copy)]
    pub struct Bind {
        pub id: IdHandle,
        pub address: Address,
    }

    #[derive(Copy)]
    pub struct Listen {
        pub id: IdHandle,
        /// How many requests may wait in the channel; zero is the most.
        pub backlog: u32,
    }

    /// Ends in `ADDRESS_RESOLVED` or `ADDRESS_ERROR`.
    #[derive(Copy)]
    pub struct ResolveAddress {
        pub id: IdHandle,
        pub source: Option<Address>,
        pub destination: Address,
    }

    /// Ends in `ROUTE_RESOLVED` or `ROUTE_ERROR`.
    #[derive(Copy)]
    pub struct ResolveRoute {
        pub id: IdHandle,
        pub timeout_milliseconds: u32,
    }

    /// Lends a queue pair to an identifier that is tied to a port, until that is destroyed.
    ///
    /// The server takes it to INIT at once (a datagram queue pair to RTS), makes it ready when the
    /// two ends agree, and flushes it when either disconnects or rejects. It answers the peer's
    /// disconnect itself.
    #[derive(Copy)]
    pub struct Lend {
        pub id: IdHandle,
        pub ticket: Ticket,
        /// Holds the notifications of a connection's completion queues until `ESTABLISHED`, or an
        /// event that ends the attempt, is taken. That silences all who share those queues.
        pub hold_notifications: bool,
    }

    pub struct Connect {
        pub id: IdHandle,
        pub parameters: Parameters,
        pub private_data: Vec<u8>,
    }

    /// Until it is accepted, the identifier of a request has no events. If this is refused, the
    /// request stays as it was.
    pub struct Accept {
        pub id: IdHandle,
        pub user_data: u64,
        pub parameters: Parameters,
        pub private_data: Vec<u8>,
    }

    /// Completes the connection after `CONNECT_RESPONSE`.
    #[derive(Copy)]
    pub struct Confirm {
        pub id: IdHandle,
    }

    pub struct Reject {
        pub id: IdHandle,
        /// `CONSUMER` or `VENDOR_OPTION`.
        pub reason: RejectReason,
        pub private_data: Vec<u8>,
    }

    #[derive(Copy)]
    pub struct Disconnect {
        pub id: IdHandle,
    }

    /// Asks how to take a queue pair that is not lent to `state`.
    #[derive(Copy)]
    pub struct PlanTransition {
        pub id: IdHandle,
        pub state: QueuePairState,
    }

    #[derive(Copy)]
    pub struct Transition {
        pub mask: AttributeMask,
        pub attributes: QueuePairAttributes,
    }

    /// Passes on an event of a queue pair that is not lent.
    #[derive(Copy)]
    pub struct Notify {
        pub id: IdHandle,
        pub notice: Notice,
    }

    #[derive(Copy)]
    pub enum Notice {
        DataArrived,
        PathMigrated,
    }

    #[derive(Copy)]
    pub struct SetOption {
        pub id: IdHandle,
        pub option: IdOption,
    }

    #[derive(Copy)]
    pub enum IdOption {
        TypeOfService(u8),
        ReuseAddress(bool),
        /// Whether an IPv6 listener leaves IPv4 to others.
        OwnFamilyOnly(bool),
        AckTimeout(u8),
        /// In place of [`ResolveRoute`]; it too ends in `ROUTE_RESOLVED`.
        Path(Path),
        /// Before [`Connect`] it goes with the request; later the peer is asked to load it.
        AlternatePath(Path),
    }

    /// Ends in `MULTICAST_JOINED` or `MULTICAST_ERROR`. The client attaches its queue pair.
    #[derive(Copy)]
    pub struct JoinMulticast {
        pub id: IdHandle,
        pub user_data: u64,
        pub group: Address,
        pub send_only: bool,
    }

    /// The answer is the number of the membership's events that were taken.
    #[derive(Copy)]
    pub struct LeaveMulticast {
        pub membership: MembershipHandle,
    }

    /// Who listens where, in the whole fabric: the first [`ListListeners::MOST`] that match.
    #[derive(Copy, Default)]
    pub struct ListListeners {
        pub host: Option<u32>,
        pub port: Option<u16>,
    }

    #[derive(Copy)]
    pub struct Listener {
        pub process: Process,
        pub space: PortSpace,
        pub address: Address,
    }

    /// Whether every connection of the fabric is over, as far as its peer needs to be told.
    #[derive(Copy)]
    pub struct IsQuiet;
}

impl ListListeners {
    pub const MOST: usize = 32;
}
