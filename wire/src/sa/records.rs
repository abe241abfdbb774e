//! The records that describe the subnet and its services (15.2.5).
//!
//! All but a service's begin with the base LID of the end port that they are about.

use super::Record;
use crate::mad::smp::*;
use crate::{Gid, Layout, Lid, PKey, Span, attributes, layout};

layout! {
    pub struct NodeRecord[108] {
        lid: Lid = (0, 16),
        info: NodeInfo = (32, 320),
        description: NodeDescription = (352, 512),
    }

    pub struct PortRecord[68] {
        lid: Lid = (0, 16),
        port: u8 = (16, 8),
        options: u8 = (24, 8),
        info: PortInfo = (32, 512),
    }

    pub struct LaneMappingRecord[16] {
        lid: Lid = (0, 16),
        input_port: u8 = (16, 8),
        output_port: u8 = (24, 8),
        table: LaneMappingTable = (64, 64),
    }

    pub struct SwitchRecord[24] {
        lid: Lid = (0, 16),
        info: SwitchInfo = (32, 160),
    }

    pub struct LinearTableRecord[72] {
        lid: Lid = (0, 16),
        block: u16 = (16, 16),
        table: LinearForwardingTable = (64, 512),
    }

    pub struct MulticastTableRecord[72] {
        lid: Lid = (0, 16),
        position: u8 = (16, 4),
        block: u16 = (23, 9),
        table: MulticastForwardingTable = (64, 512),
    }

    pub struct ManagerRecord[25] {
        lid: Lid = (0, 16),
        info: ManagerInfo = (32, 168),
    }

    pub struct LinkRecord[6] {
        from_lid: Lid = (0, 16),
        from_port: u8 = (16, 8),
        to_port: u8 = (24, 8),
        to_lid: Lid = (32, 16),
    }

    pub struct GuidRecord[72] {
        lid: Lid = (0, 16),
        block: u8 = (16, 8),
        /// Two reserved components meet here, so the first has to be a field.
        reserved: u8 = (24, 8),
        table: GuidInfo = (64, 512),
    }

    pub struct PKeyRecord[72] {
        lid: Lid = (0, 16),
        block: u16 = (16, 16),
        port: u8 = (32, 8),
        table: PKeyTable = (64, 512),
    }

    pub struct ArbitrationRecord[72] {
        lid: Lid = (0, 16),
        port: u8 = (16, 8),
        block: u8 = (24, 8),
        table: ArbitrationTable = (64, 512),
    }

    /// A service is known by its identifier, GID and P_Key together.
    pub struct ServiceRecord[176] {
        id: u64 = (0, 64),
        gid: Gid = (64, 128),
        pkey: PKey = (192, 16),
        /// In seconds; all ones for ever.
        lease: u32 = (224, 32),
        key: [u8; 16] = (256, 128),
        name: [u8; 64] = (384, 512),
        data8: [u8; 16] = (896, 128),
        data16: [u16; 8] = (1024, 128),
        data32: [u32; 4] = (1152, 128),
        data64: [u64; 2] = (1280, 128),
    }
}

attributes! {
    at super::DATA_OFFSET;
    NodeRecord = 0x0011,
    PortRecord = 0x0012,
    LaneMappingRecord = 0x0013,
    SwitchRecord = 0x0014,
    LinearTableRecord = 0x0015,
    MulticastTableRecord = 0x0017,
    ManagerRecord = 0x0018,
    LinkRecord = 0x0020,
    GuidRecord = 0x0030,
    ServiceRecord = 0x0031,
    PKeyRecord = 0x0033,
    ArbitrationRecord = 0x0036,
}

type Nested = &'static [(&'static str, &'static [Span])];
type Split = &'static [(&'static str, usize)];

impl Record for NodeRecord {
    const NESTED: Nested = &[("info", NodeInfo::FIELDS)];
}

impl Record for PortRecord {
    const NESTED: Nested = &[("info", PortInfo::FIELDS)];
}

impl Record for SwitchRecord {
    const NESTED: Nested = &[("info", SwitchInfo::FIELDS)];
}

impl Record for ManagerRecord {
    const NESTED: Nested = &[("info", ManagerInfo::FIELDS)];
}

impl Record for GuidRecord {
    const SPLIT: Split = &[("table", 8)];
}

impl Record for ServiceRecord {
    const SPLIT: Split = &[("data8", 16), ("data16", 8), ("data32", 4), ("data64", 2)];
}

impl Record for ArbitrationRecord {}
impl Record for LaneMappingRecord {}
impl Record for LinearTableRecord {}
impl Record for LinkRecord {}
impl Record for MulticastTableRecord {}
impl Record for PKeyRecord {}
