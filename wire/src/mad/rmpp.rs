//! The header of the reliable multi-packet transaction protocol (IBA vol. 1, 13.6).

use super::{Mad, Part};
use crate::{codes, layout};

pub const VERSION: u8 = 1;
/// Where a segment's payload starts. The class's own header counts as payload.
pub const PAYLOAD_OFFSET: usize = 36;
/// The response time that stands for "none given".
pub const NO_RESPONSE_TIME: u8 = 0x1f;

codes! {
    pub struct RmppType(u8) {
        DATA = 1,
        ACK = 2,
        STOP = 3,
        ABORT = 4,
    }

    /// Why a transfer was stopped or aborted.
    pub struct RmppStatus(u8) {
        NORMAL = 0,
        RESOURCES_EXHAUSTED = 1,
        TOTAL_TIME_TOO_LONG = 118,
        INCONSISTENT_LENGTH = 119,
        INCONSISTENT_FIRST = 120,
        BAD_TYPE = 121,
        WINDOW_TOO_SMALL = 122,
        SEGMENT_TOO_BIG = 123,
        ILLEGAL_STATUS = 124,
        UNSUPPORTED_VERSION = 125,
        TOO_MANY_RETRIES = 126,
        UNSPECIFIED = 127,
    }
}

layout! {
    pub struct RmppHeader[12] {
        version: u8 = (0, 8),
        kind: RmppType = (8, 8),
        response_time: u8 = (16, 5),
        last: bool = (21, 1),
        first: bool = (22, 1),
        active: bool = (23, 1),
        status: RmppStatus = (24, 8),
        segment: u32 = (32, 32),
        /// In DATA the payload's length; in ACK the last segment of the new window.
        length_or_window: u32 = (64, 32),
    }
}

impl Part for RmppHeader {
    const OFFSET: usize = 24;
}

impl RmppHeader {
    /// An active header. A message given to the MAD server with one of type DATA is segmented.
    pub fn new(kind: RmppType) -> Self {
        Self {
            version: VERSION,
            kind,
            response_time: NO_RESPONSE_TIME,
            active: true,
            ..Self::default()
        }
    }

    /// The header of a MAD that is part of a transfer.
    pub fn of(mad: &Mad) -> Option<Self> {
        mad.class().has_rmpp().then(|| mad.get::<Self>()).filter(|header| header.active)
    }
}
