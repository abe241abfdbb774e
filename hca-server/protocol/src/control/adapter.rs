//! Adapters and their ports: finding, opening, changing, adding and removing them.

use softib_wire::{Gid, Guid, Lid, Mtu, PKey};

use super::ObjectKind;
use crate::queues::Placement;

numbered! {
    pub enum LinkLayer {
        InfiniBand = 1 => "InfiniBand",
        Ethernet = 2 => "Ethernet",
    }
}

numbered! {
    pub enum PortState {
        Down = 1 => "DOWN",
        Init = 2 => "INIT",
        Armed = 3 => "ARMED",
        Active = 4 => "ACTIVE",
    }
}

flags! {
    /// What an adapter can do. The low half is `ibv_device_cap_flags`.
    pub struct Features: u64 {
        const BAD_PKEY_COUNTER = 1 << 1;
        const BAD_QKEY_COUNTER = 1 << 2;
        const PATH_MIGRATION = 1 << 4;
        const CHANGE_PORT = 1 << 5;
        const DATAGRAM_PORT_ENFORCED = 1 << 6;
        const CURRENT_STATE_MODIFIER = 1 << 7;
        const SHUTDOWN_PORT = 1 << 8;
        const INIT_TYPE = 1 << 9;
        const PORT_ACTIVE_EVENT = 1 << 10;
        const SYSTEM_IMAGE_GUID = 1 << 11;
        const RNR_NAK = 1 << 12;
        const RESIZE_SHARED_RECEIVE_QUEUE = 1 << 13;
        const WINDOWS = 1 << 17;
        const XRC = 1 << 20;
        /// Reserved keys, fast registration and invalidation.
        const MEMORY_EXTENSIONS = 1 << 21;
        const WINDOWS_TYPE_2B = 1 << 24;

        const ATOMICS = 1 << 48;
        const ON_DEMAND_PAGING = 1 << 49;
        const IMPLICIT_ON_DEMAND_PAGING = 1 << 50;
        const TIMESTAMPS = 1 << 51;
        const MODERATION = 1 << 52;
        const RELIABLE_DATAGRAMS = 1 << 53;
        const REGION_POOLS = 1 << 54;
    }
}

impl Features {
    /// The value of `device_cap_flags`.
    pub fn verbs_flags(self) -> u32 {
        self.bits() as u32
    }
}

messages! {
    /// Lists the adapters of the caller's host; for a service, those of every host.
    /// An answer holds a page of them: ask again from its [`Page::next`].
    #[derive(Copy, Default)]
    pub struct ListAdapters {
        pub from: u32,
    }

    /// A part of a listing.
    pub struct Page<T> {
        pub items: Vec<T>,
        /// Where the listing goes on, unless this is its end.
        pub next: Option<u32>,
    }

    pub struct AdapterInfo {
        /// The node GUID, by which requests name the adapter.
        pub guid: Guid,
        /// The name that programs see, such as `softib0`.
        pub name: String,
        /// The index of its host in the fabric.
        pub host: u32,
        /// The index of its node in the subnet.
        pub node: u32,
        /// Its place among its host's adapters. The removal of another does not change it.
        pub index: u32,
        pub ports: u8,
        pub link_layer: LinkLayer,
    }

    #[derive(Copy)]
    pub struct QueryAdapter {
        pub adapter: Guid,
    }

    pub struct AdapterAttributes {
        pub info: AdapterInfo,
        pub description: String,
        pub system_image: Guid,
        pub identity: Identity,
        pub features: Features,
        pub limits: Limits,
        /// The adapter acknowledges within 4.096 µs × 2 to this power.
        pub ack_delay: u8,
        /// Whether the fabric runs in strict mode.
        pub strict: bool,
    }

    /// The make and model that an adapter reports.
    pub struct Identity {
        pub vendor: u32,
        pub part: u32,
        pub hardware_version: u32,
        /// Major, minor and patch.
        pub firmware_version: [u16; 3],
        pub board: String,
    }

    /// The most of everything that one adapter allows. Zero means that it has none.
    #[derive(Copy, Default)]
    pub struct Limits {
        pub protection_domains: u32,
        pub xrc_domains: u32,
        pub datagram_domains: u32,
        pub end_to_end_contexts: u32,
        pub addresses: u32,
        pub regions: u32,
        pub region_bytes: u64,
        /// Entries of a buffer list or of a fast registration.
        pub region_buffers: u32,
        pub pooled_regions: u32,
        /// Uses of a pooled region between two flushes.
        pub pooled_region_maps: u32,
        pub windows: u32,
        pub completion_queues: u32,
        pub completions: u32,
        pub completion_vectors: u32,
        pub queue_pairs: u32,
        pub work_requests: u32,
        pub pieces: u32,
        pub inline_bytes: u32,
        /// Reads and atomics that a queue pair may have outstanding as the responder.
        pub responder_depth: u8,
        /// Reads and atomics that a queue pair may have outstanding as the requester.
        pub initiator_depth: u8,
        pub shared_receive_queues: u32,
        pub shared_work_requests: u32,
        pub shared_pieces: u32,
        pub multicast_groups: u32,
        pub multicast_group_members: u32,
        pub multicast_attachments: u32,
        pub pkeys: u16,
        pub message_bytes: u32,
    }

    /// Ports count from 1.
    #[derive(Copy)]
    pub struct QueryPort {
        pub adapter: Guid,
        pub port: u8,
    }

    pub struct PortAttributes {
        pub state: PortState,
        /// `PortPhysicalState`: 2 is polling, 3 disabled, 5 up.
        pub physical_state: u8,
        pub link_layer: LinkLayer,
        pub guid: Guid,
        pub max_mtu: Mtu,
        pub active_mtu: Mtu,
        pub lid: Lid,
        pub lid_mask_count: u8,
        pub manager_lid: Lid,
        pub manager_service_level: u8,
        pub subnet_timeout: u8,
        /// `ibv_port_cap_flags`.
        pub capabilities: u32,
        pub max_message_bytes: u32,
        pub pkey_violations: u32,
        pub qkey_violations: u32,
        /// Encoded as `ibv_port_attr`'s `max_vl_num`.
        pub virtual_lanes: u8,
        /// Encoded as `ibv_port_attr`'s `active_width`.
        pub active_width: u8,
        /// Encoded as `ibv_port_attr`'s `active_speed`.
        pub active_speed: u8,
        pub init_type: u8,
        /// The whole table; an unused entry is zero. On Ethernet all are RoCEv2.
        pub gids: Vec<Gid>,
        /// The whole table; an unused entry is zero.
        pub pkeys: Vec<PKey>,
    }

    /// Changes a port of the open adapter.
    #[derive(Copy, Default)]
    pub struct ModifyPort {
        pub port: u8,
        /// Bits of `ibv_port_cap_flags` that announce a service, such as a subnet manager.
        pub set_capabilities: u32,
        pub clear_capabilities: u32,
        pub reset_qkey_violations: bool,
        pub shut_down: bool,
        pub init_type: Option<u8>,
    }

    /// Changes the open adapter.
    #[derive(Default)]
    pub struct ModifyAdapter {
        pub system_image: Option<Guid>,
        pub description: Option<String>,
    }

    /// Makes the connection a context of one of its host's adapters.
    ///
    /// The request may carry the caller's `/proc/self/mem`, for systems that forbid
    /// `process_vm_readv`.
    #[derive(Copy)]
    pub struct Open {
        pub adapter: Guid,
    }

    /// Makes the connection a context that spans all adapters, for the special queue pairs.
    /// Only the MAD server has this right.
    #[derive(Copy)]
    pub struct OpenFabric;

    pub struct Opened {
        /// The context's number, which its doorbell calls go by.
        pub context: u32,
        pub attributes: AdapterAttributes,
    }

    /// Says where the context's [`DoorbellPage`](crate::queues::DoorbellPage) lies. It comes once,
    /// before any queue pair is made. The reply carries the [`Board`](crate::queues::Board)'s file.
    #[derive(Copy)]
    pub struct SetDoorbell {
        pub page: Placement,
    }

    /// Frees all that the context holds. After the reply the server no longer touches the
    /// caller's memory, so this comes before `exec`.
    #[derive(Copy)]
    pub struct Close;

    /// Plugs an adapter into a host, with every port cabled to a switch.
    pub struct AddAdapter {
        pub host: u32,
        /// The next free name, unless given.
        pub name: Option<String>,
        pub ports: u8,
    }

    /// Gives an adapter a fatal error: its contexts fail, and new ones work. Only the supervisor can.
    pub struct FailAdapter {
        pub host: u32,
        pub name: String,
    }

    /// Unplugs an adapter. While it is open that takes `force`, and its users are told by
    /// [`EventKind::AdapterFatal`](super::EventKind::AdapterFatal).
    pub struct RemoveAdapter {
        pub host: u32,
        pub name: String,
        pub force: bool,
    }
}

impl Limits {
    /// How many objects of a kind an adapter can have, if it is the adapter that limits them.
    pub fn objects(&self, kind: ObjectKind) -> Option<u32> {
        Some(match kind {
            ObjectKind::ProtectionDomain => self.protection_domains,
            ObjectKind::XrcDomain => self.xrc_domains,
            ObjectKind::DatagramDomain => self.datagram_domains,
            ObjectKind::Address => self.addresses,
            ObjectKind::Region => self.regions,
            ObjectKind::Window => self.windows,
            ObjectKind::CompletionQueue => self.completion_queues,
            ObjectKind::SharedReceiveQueue => self.shared_receive_queues,
            ObjectKind::QueuePair | ObjectKind::ReservedNumber => self.queue_pairs,
            ObjectKind::EndToEndContext => self.end_to_end_contexts,
            ObjectKind::Segment
            | ObjectKind::RegionPool
            | ObjectKind::CompletionChannel
            | ObjectKind::SchedulingGroup => return None,
        })
    }
}
