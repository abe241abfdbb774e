//! The structures of `<rdma/rdma_user_cm.h>`, version 4.

use softib_wire::Gid;
use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::user_memory::UserAddress;

pub const VERSION: u32 = 4;
pub const MOST_PRIVATE_DATA: usize = 256;

/// `struct sockaddr_in6`, which the older commands use for both IP families.
pub type ShortAddress = [u8; 28];
/// `struct sockaddr_storage`.
pub type LongAddress = [u8; 128];

#[derive(Clone, Copy, Debug, num_enum::TryFromPrimitive)]
#[repr(u32)]
pub enum Command {
    CreateId,
    DestroyId,
    BindIp,
    ResolveIp,
    ResolveRoute,
    QueryRoute,
    Connect,
    Listen,
    Accept,
    Reject,
    Disconnect,
    InitQueuePairAttributes,
    GetEvent,
    GetOption,
    SetOption,
    Notify,
    JoinIpMulticast,
    LeaveMulticast,
    MigrateId,
    Query,
    Bind,
    ResolveAddress,
    JoinMulticast,
}

pub const QUERY_ADDRESS: u32 = 0;
pub const QUERY_PATH: u32 = 1;
pub const QUERY_GID: u32 = 2;

/// Options, as their level and their name.
pub const TYPE_OF_SERVICE: (u32, u32) = (0, 0);
pub const REUSE_ADDRESS: (u32, u32) = (0, 1);
pub const OWN_FAMILY_ONLY: (u32, u32) = (0, 2);
pub const ACK_TIMEOUT: (u32, u32) = (0, 3);
pub const PATH: (u32, u32) = (1, 1);

/// `IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL`.
pub const PRIMARY_PATH: u32 = 0x2b;
pub const JOIN_FULL_MEMBER: u16 = 0;
pub const JOIN_SEND_ONLY: u16 = 1;
/// Tells the library to find the device by its GUID.
pub const NO_DEVICE_INDEX: u32 = u32::MAX;

macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident[$size:literal] { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

structures! {
    Header[8] { command: u32, input: u16, output: u16 }
    CreateId[24] {
        user_data: u64, response: UserAddress, space: u16, transport: u8, reserved: [u8; 5],
    }
    /// The shape of every command that asks about one object.
    Question[16] { response: UserAddress, id: u32, argument: u32 }
    /// The shape of every command that gives one number to an identifier.
    Order[8] { id: u32, argument: u32 }
    BindIp[40] { response: UserAddress, address: ShortAddress, id: u32 }
    Bind[136] { id: u32, size: u16, reserved: u16, address: LongAddress }
    ResolveIp[64] { source: ShortAddress, destination: ShortAddress, id: u32, timeout: u32 }
    ResolveAddress[272] {
        id: u32, timeout: u32, source_size: u16, destination_size: u16, reserved: u32,
        source: LongAddress, destination: LongAddress,
    }
    ConnectionParameters[272] {
        queue_pair: u32, qkey: u32, private_data: [u8; MOST_PRIVATE_DATA], length: u8,
        shared_receive_queue: u8, responder_resources: u8, initiator_depth: u8, flow_control: u8,
        retry_count: u8, rnr_retry_count: u8, valid: u8,
    }
    DatagramParameters[304] {
        queue_pair: u32, qkey: u32, route: AddressVector, private_data: [u8; MOST_PRIVATE_DATA],
        length: u8, reserved: [u8; 7],
    }
    /// Newer libraries append options for enhanced establishment, which no adapter here has.
    Connect[280] { parameters: ConnectionParameters, id: u32, reserved: u32 }
    Accept[288] { user_data: u64, connect: Connect }
    Reject[264] {
        id: u32, length: u8, reason: u8, reserved: [u8; 2], private_data: [u8; MOST_PRIVATE_DATA],
    }
    SetOption[24] { value: UserAddress, id: u32, level: u32, name: u32, length: u32 }
    JoinIp[48] { response: UserAddress, user_data: u64, address: ShortAddress, id: u32 }
    Join[152] {
        response: UserAddress, user_data: u64, id: u32, size: u16, flags: u16, address: LongAddress,
    }

    Event[336] {
        user_data: u64, id: u32, kind: u32, status: i32, parameters: [u8; 304], reserved: [u32; 3],
    }
    Addresses[280] {
        adapter: U64, port: u8, reserved: u8, pkey: U16, source_size: u16, destination_size: u16,
        source: LongAddress, destination: LongAddress, device_index: u32, padding: u32,
    }
    Route[208] {
        adapter: U64, paths: [UserPath; 2], source: ShortAddress, destination: ShortAddress,
        path_count: u32, port: u8, reserved: [u8; 3], device_index: u32, padding: u32,
    }
    UserPath[64] {
        remote_gid: Gid, local_gid: Gid, remote_lid: U16, local_lid: U16, raw_traffic: u32,
        flow_label: U32, reversible: u32, mtu: u32, pkey: U16, hop_limit: u8, traffic_class: u8,
        path_count: u8, service_level: u8, mtu_selector: u8, rate_selector: u8, rate: u8,
        packet_lifetime_selector: u8, packet_lifetime: u8, preference: u8,
    }
    PathData[72] { flags: u32, reserved: u32, record: [u8; 64] }
    AddressVector[32] {
        gid: Gid, flow_label: u32, gid_index: u8, hop_limit: u8, traffic_class: u8, reserved: u8,
        lid: u16, service_level: u8, path_bits: u8, rate: u8, global: u8, port: u8, padding: u8,
    }
    QueuePairAttributes[144] {
        mask: u32, state: u32, current_state: u32, mtu: u32, migration: u32, qkey: u32,
        receive_psn: u32, send_psn: u32, destination: u32, access: u32, route: AddressVector,
        alternate_route: AddressVector, capacity: [u32; 5], pkey_index: u16,
        alternate_pkey_index: u16, draining: [u8; 2], initiator_depth: u8, responder_depth: u8,
        min_rnr_timer: u8, port: u8, timeout: u8, retry_count: u8, rnr_retry: u8,
        alternate_port: u8, alternate_timeout: u8, reserved: [u8; 5],
    }

    Ipv4Address[16] { family: u16, port: U16, address: [u8; 4], padding: [u8; 8] }
    Ipv6Address[28] { family: u16, port: U16, flow: u32, address: Gid, scope: u32 }
    InfinibandAddress[48] {
        family: u16, pkey: U16, flow: u32, gid: Gid, service: U64, service_mask: U64, scope: u64,
    }
}
