//! `DAT_RETURN` and its parts.

use softib_wire::codes;

codes! {
    /// `DAT_RETURN_TYPE`, without its 16 low bits.
    pub struct Failure(u16) {
        ABORT = 0x01,
        QUALIFIER_IN_USE = 0x02,
        INSUFFICIENT_RESOURCES = 0x03,
        INTERNAL_ERROR = 0x04,
        INVALID_HANDLE = 0x05,
        INVALID_PARAMETER = 0x06,
        INVALID_STATE = 0x07,
        LENGTH_ERROR = 0x08,
        MODEL_NOT_SUPPORTED = 0x09,
        PROVIDER_NOT_FOUND = 0x0a,
        PRIVILEGES_VIOLATION = 0x0b,
        PROTECTION_VIOLATION = 0x0c,
        QUEUE_EMPTY = 0x0d,
        QUEUE_FULL = 0x0e,
        TIMEOUT_EXPIRED = 0x0f,
        INVALID_ADDRESS = 0x12,
        QUALIFIER_UNAVAILABLE = 0x14,
        NOT_IMPLEMENTED = 0x3fff,
    }

    /// `DAT_RETURN_SUBTYPE`, in the headers' own abbreviations.
    pub struct Subtype(u16) {
        NONE = 0,
        RESOURCE_MEMORY = 2,
        RESOURCE_DEVICE = 3,
        RESOURCE_EP = 4,
        RESOURCE_EVD = 5,
        RESOURCE_PZ = 6,
        RESOURCE_REGION = 7,
        RESOURCE_SRQ = 10,
        HANDLE_IA = 11,
        HANDLE_EP = 12,
        HANDLE_LMR = 13,
        HANDLE_RMR = 14,
        HANDLE_PZ = 15,
        HANDLE_PSP = 16,
        HANDLE_RSP = 17,
        HANDLE_CR = 18,
        HANDLE_CNO = 19,
        HANDLE_EVD_CR = 20,
        HANDLE_EVD_REQUEST = 21,
        HANDLE_EVD_RECV = 22,
        HANDLE_EVD_CONN = 23,
        HANDLE_EVD_ASYNC = 24,
        HANDLE_SRQ = 25,
        HANDLE_FIRST = 27,
        EP_ACTIVE_PENDING = 48,
        EP_PASSIVE_PENDING = 49,
        EP_TENTATIVE_PENDING = 50,
        EP_CONNECTED = 51,
        EP_DISCONNECTED = 52,
        EP_RESERVED = 53,
        EP_COMPLETION_PENDING = 54,
        EP_DISCONNECT_PENDING = 55,
        EP_NOT_READY = 57,
        EP_PZ = 59,
        EP_EVD_REQUEST = 60,
        EP_EVD_RECV = 61,
        EP_EVD_CONNECT = 62,
        CNO_IN_USE = 67,
        EVD_UNWAITABLE = 73,
        EVD_IN_USE = 74,
        EVD_WAITER = 78,
        IA_IN_USE = 80,
        LMR_IN_USE = 81,
        PZ_IN_USE = 83,
        SRQ_IN_USE = 87,
        ADDRESS_UNSUPPORTED = 97,
    }
}

impl Subtype {
    /// `DAT_INVALID_ARG1` and so on. `position` counts the C function's arguments from 1.
    pub const fn argument(position: u8) -> Self {
        Self(36 + position as u16)
    }
}

/// What a DAT function returns when it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub Failure, pub Subtype);

impl Status {
    const ERROR_CLASS: u32 = 1 << 31;

    pub const fn code(self) -> u32 {
        Self::ERROR_CLASS | (self.0.0 as u32) << 16 | self.1.0 as u32
    }
}
