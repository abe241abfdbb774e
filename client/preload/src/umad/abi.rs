//! The structures and requests of Linux's `ib_user_mad.h`.

use rustix::ioctl::opcode;
use softib_sdk::mad::{Address, PortId};
use softib_sdk::{Gid, Lid, QKey, Qpn};
use zerocopy::byteorder::big_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const MAGIC: u8 = 0x1b;
pub const REGISTER_AGENT: u32 = opcode::read_write::<RegisterAgent>(MAGIC, 1);
pub const UNREGISTER_AGENT: u32 = opcode::write::<u32>(MAGIC, 2);
pub const ENABLE_PKEY: u32 = opcode::none(MAGIC, 3);
pub const REGISTER_AGENT2: u32 = opcode::read_write::<RegisterAgent2>(MAGIC, 4);

pub const MAX_AGENTS: usize = 32;
/// In `flags`: the program runs RMPP by itself.
pub const USER_RMPP: u32 = 1;

/// `ib_user_mad_hdr`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PacketHeader {
    pub agent: u32,
    pub status: u32,
    pub timeout_ms: u32,
    pub retries: u32,
    pub length: u32,
    qpn: U32,
    qkey: U32,
    lid: U16,
    service_level: u8,
    path_bits: u8,
    global: u8,
    gid_index: u8,
    hop_limit: u8,
    traffic_class: u8,
    gid: Gid,
    flow_label: U32,
    pkey_index: u16,
    reserved: [u8; 6],
}

impl PacketHeader {
    /// Its size for a program that has not asked for the P_Key index.
    pub const OLD_SIZE: usize = std::mem::offset_of!(Self, pkey_index);

    pub fn of(address: &Address) -> Self {
        Self {
            qpn: address.qpn.0.into(),
            lid: address.lid.0.into(),
            service_level: address.service_level,
            path_bits: address.path_bits,
            global: address.global,
            gid_index: address.gid_index,
            hop_limit: address.hop_limit,
            traffic_class: address.traffic_class,
            gid: address.gid,
            flow_label: address.flow_label.into(),
            pkey_index: address.pkey_index,
            ..Self::new_zeroed()
        }
    }

    /// Linux ignores the header's Q_Key, and sends with QP1's.
    pub fn address(&self, port: PortId) -> Address {
        Address {
            port,
            qpn: Qpn(self.qpn.get() & Qpn::MULTICAST.0),
            qkey: QKey::GENERAL_SERVICES,
            lid: Lid(self.lid.get()),
            pkey_index: self.pkey_index,
            service_level: self.service_level,
            path_bits: self.path_bits,
            global: self.global,
            gid_index: self.gid_index,
            hop_limit: self.hop_limit,
            traffic_class: self.traffic_class,
            reserved: 0,
            flow_label: self.flow_label.get(),
            gid: self.gid,
        }
    }
}

/// `ib_user_mad_reg_req`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct RegisterAgent {
    id: u32,
    methods: [u8; 16],
    qpn: u8,
    class: u8,
    class_version: u8,
    oui: [u8; 3],
    rmpp_version: u8,
}

/// `ib_user_mad_reg_req2`. Like the first version, it starts with the ID that the call returns.
#[derive(Clone, Copy, FromBytes)]
#[repr(C, align(8))]
pub struct RegisterAgent2 {
    id: u32,
    pub qpn: u32,
    /// Zero for an agent that only sends requests.
    pub class: u8,
    pub class_version: u8,
    reserved: u16,
    pub flags: u32,
    pub methods: [u8; 16],
    pub oui: u32,
    pub rmpp_version: u8,
}

const _: () = assert!(
    size_of::<PacketHeader>() == 64
        && size_of::<RegisterAgent>() == 28
        && size_of::<RegisterAgent2>() == 40
);

impl From<RegisterAgent> for RegisterAgent2 {
    fn from(
        RegisterAgent {
            id,
            methods,
            qpn,
            class,
            class_version,
            oui: [high, middle, low],
            rmpp_version,
        }: RegisterAgent,
    ) -> Self {
        let oui = u32::from_be_bytes([0, high, middle, low]);
        Self {
            id,
            qpn: qpn.into(),
            class,
            class_version,
            reserved: 0,
            flags: 0,
            methods,
            oui,
            rmpp_version,
        }
    }
}
