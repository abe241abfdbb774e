//! The header that every MAD starts with, and those that classes add to it.

use super::Part;
use crate::{Gid, Lid, PKey, QKey, Qpn, attributes, codes, layout};

pub const BASE_VERSION: u8 = 1;

codes! {
    /// A management class.
    pub struct Class(u8) {
        SUBNET_LID_ROUTED = 0x01,
        SUBNET_ADMINISTRATION = 0x03,
        PERFORMANCE = 0x04,
        BASEBOARD = 0x05,
        DEVICE_MANAGEMENT = 0x06,
        COMMUNICATION = 0x07,
        SNMP = 0x08,
        DEVICE_ADMINISTRATION = 0x10,
        BOOT_INFORMATION = 0x12,
        CONGESTION_CONTROL = 0x21,
        SUBNET_DIRECTED_ROUTE = 0x81,
    }

    /// A method, with the response bit.
    pub struct Method(u8) {
        GET = 0x01,
        SET = 0x02,
        SEND = 0x03,
        TRAP = 0x05,
        REPORT = 0x06,
        TRAP_REPRESS = 0x07,
        GET_TABLE = 0x12,
        GET_TRACE_TABLE = 0x13,
        GET_MULTI = 0x14,
        DELETE = 0x15,
        GET_RESPONSE = 0x81,
        REPORT_RESPONSE = 0x86,
        GET_TABLE_RESPONSE = 0x92,
        GET_MULTI_RESPONSE = 0x94,
        DELETE_RESPONSE = 0x95,
    }

    /// The status of a response. The upper byte belongs to the class.
    pub struct Status(u16) {
        SUCCESS = 0,
        BUSY = 0x01,
        REDIRECT = 0x02,
        BAD_VERSION = 0x04,
        UNSUPPORTED_METHOD = 0x08,
        UNSUPPORTED_ATTRIBUTE = 0x0c,
        INVALID_VALUE = 0x1c,
    }
}

impl Class {
    pub(super) const LATEST_DATA_OFFSET: usize = 64;

    /// Whether its MADs are SMPs, which use QP0.
    pub fn is_subnet_management(self) -> bool {
        matches!(self, Self::SUBNET_LID_ROUTED | Self::SUBNET_DIRECTED_ROUTE)
    }

    /// Whether it is in the second vendor range, whose MADs have a [`VendorHeader`].
    pub fn has_oui(self) -> bool {
        (0x30..=0x4f).contains(&self.0)
    }

    /// Whether the standard assigns it to anything.
    pub fn is_valid(self) -> bool {
        matches!(self.0, 0x01 | 0x03..=0x4f | 0x81)
    }

    /// Whether its MADs have an RMPP header.
    pub fn has_rmpp(self) -> bool {
        self.has_oui()
            || matches!(
                self,
                Self::SUBNET_ADMINISTRATION
                    | Self::DEVICE_MANAGEMENT
                    | Self::DEVICE_ADMINISTRATION
                    | Self::BOOT_INFORMATION
            )
    }

    /// The size of all its headers, which every segment of a long message repeats.
    pub fn data_offset(self) -> usize {
        match self {
            Self::SUBNET_ADMINISTRATION => crate::sa::DATA_OFFSET,
            _ if self.has_oui() => 40,
            Self::PERFORMANCE | Self::BASEBOARD => Self::LATEST_DATA_OFFSET,
            _ if self.is_subnet_management() || self.has_rmpp() => Self::LATEST_DATA_OFFSET,
            _ => 24,
        }
    }

    /// The class version that the standard describes.
    pub fn current_version(self) -> u8 {
        match self {
            Self::SUBNET_ADMINISTRATION | Self::COMMUNICATION | Self::CONGESTION_CONTROL => 2,
            _ => 1,
        }
    }

    /// The well-known queue pair of the class.
    pub fn queue_pair(self) -> Qpn {
        if self.is_subnet_management() { Qpn::SUBNET_MANAGEMENT } else { Qpn::GENERAL_SERVICES }
    }
}

impl Method {
    pub const RESPONSE_BIT: u8 = 0x80;

    pub fn has_response_bit(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0
    }

    /// The method that answers this one.
    pub fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESPONSE,
            Self::TRAP => Self::TRAP_REPRESS,
            Self::GET_TRACE_TABLE => Self::GET_TABLE_RESPONSE,
            Self(method) => Self(method | Self::RESPONSE_BIT),
        }
    }
}

layout! {
    /// The common MAD header (13.4.2).
    pub struct Header[24] {
        base_version: u8 = (0, 8),
        class: Class = (8, 8),
        class_version: u8 = (16, 8),
        method: Method = (24, 8),
        /// As on the wire; [`Header::outcome`] leaves a directed route's direction bit out.
        status: Status = (32, 16),
        class_specific: u16 = (48, 16),
        transaction: u64 = (64, 64),
        attribute: u16 = (128, 16),
        modifier: u32 = (160, 32),
    }

    /// What subnet administration adds after the RMPP header (15.2.1).
    pub struct SaHeader[20] {
        sm_key: u64 = (0, 64),
        /// The distance between records, in units of eight bytes.
        attribute_offset: u16 = (64, 16),
        component_mask: u64 = (96, 64),
    }

    /// What the second vendor range adds after the RMPP header (16.5).
    pub struct VendorHeader[4] {
        oui: u32 = (8, 24),
    }

    /// A class's capabilities, and where its requests and traps go (13.4.8.1).
    pub struct ClassPortInfo[72] {
        base_version: u8 = (0, 8),
        class_version: u8 = (8, 8),
        capability_mask: u16 = (16, 16),
        capability_mask2: u32 = (32, 27),
        response_time: u8 = (59, 5),
        redirect_gid: Gid = (64, 128),
        redirect_traffic_class: u8 = (192, 8),
        redirect_service_level: u8 = (200, 4),
        redirect_flow_label: u32 = (204, 20),
        redirect_lid: Lid = (224, 16),
        redirect_pkey: PKey = (240, 16),
        redirect_qpn: Qpn = (264, 24),
        redirect_qkey: QKey = (288, 32),
        trap_gid: Gid = (320, 128),
        trap_traffic_class: u8 = (448, 8),
        trap_service_level: u8 = (456, 4),
        trap_flow_label: u32 = (460, 20),
        trap_lid: Lid = (480, 16),
        trap_pkey: PKey = (496, 16),
        trap_hop_limit: u8 = (512, 8),
        trap_qpn: Qpn = (520, 24),
        trap_qkey: QKey = (544, 32),
    }
}

attributes!(ClassPortInfo = 0x0001);

impl Part for Header {
    const OFFSET: usize = 0;
}

impl Part for SaHeader {
    const OFFSET: usize = 36;
}

impl Part for VendorHeader {
    const OFFSET: usize = 36;
}

impl Header {
    /// In a directed-route SMP's status: the packet is on its way back.
    pub(super) const RETURNING: u16 = 0x8000;

    /// A header of the current versions, with a modifier of zero.
    pub fn new(class: Class, method: Method, attribute: u16, transaction: u64) -> Self {
        Self {
            base_version: BASE_VERSION,
            class,
            class_version: class.current_version(),
            method,
            transaction,
            attribute,
            ..Self::default()
        }
    }

    /// The header that answers this one.
    #[must_use]
    pub fn response(self, status: Status) -> Self {
        let status = Status(status.0 | self.direction_bit());
        Self { method: self.method.response(), status, ..self }
    }

    /// Whether it belongs to a transaction that its receiver began.
    pub fn is_response(&self) -> bool {
        let baseboard_response =
            self.class == Class::BASEBOARD && self.method == Method::SEND && self.modifier & 1 != 0;
        self.method.has_response_bit() || self.method == Method::TRAP_REPRESS || baseboard_response
    }

    /// The status proper.
    pub fn outcome(&self) -> Status {
        Status(self.status.0 & !self.direction_bit())
    }

    fn direction_bit(&self) -> u16 {
        if self.class == Class::SUBNET_DIRECTED_ROUTE { Self::RETURNING } else { 0 }
    }
}
