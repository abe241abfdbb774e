//! The header of the reliable multi-packet transaction protocol (IBA vol. 1, 13.6).

use super::{Class, MAD_SIZE, Mad, Part};
use crate::{codes, layout};

pub const VERSION: u8 = 1;
/// Where a segment's payload starts. The class's own header counts as payload.
pub const PAYLOAD_OFFSET: usize = 36;
pub const SEGMENT_PAYLOAD: u32 = (MAD_SIZE - PAYLOAD_OFFSET) as u32;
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

/// How many segments carry a message of `length` bytes, its headers counted once.
pub fn segment_count(class: Class, length: usize) -> usize {
    let headers = class.data_offset();
    length.saturating_sub(headers).div_ceil(MAD_SIZE - headers).max(1)
}

/// The payload length in the last segment of a message of `length` bytes.
pub fn last_payload(class: Class, length: usize) -> u32 {
    let before = (segment_count(class, length) - 1) * (MAD_SIZE - class.data_offset());
    (length.max(class.data_offset()) - before - PAYLOAD_OFFSET) as u32
}

/// The length of a message of `segments` segments, or `None` if `last_payload` is impossible.
pub fn message_length(class: Class, segments: u32, last_payload: u32) -> Option<usize> {
    let last = PAYLOAD_OFFSET + last_payload as usize;
    let before = segments.checked_sub(1)? as usize * (MAD_SIZE - class.data_offset());
    (class.data_offset()..=MAD_SIZE).contains(&last).then_some(before + last)
}

/// Cuts a message into MADs that each repeat its headers unchanged.
pub fn segments(message: &[u8]) -> impl ExactSizeIterator<Item = Mad> {
    let first = Mad::from_prefix(message);
    let headers = first.class().data_offset();
    let data = message.get(headers..).unwrap_or_default();
    let mut chunks = data.chunks(MAD_SIZE - headers);
    (0..segment_count(first.class(), message.len())).map(move |_| {
        let chunk = chunks.next().unwrap_or_default();
        let mut segment = Mad::from_prefix(&first.0[..headers]);
        segment.0[headers..][..chunk.len()].copy_from_slice(chunk);
        segment
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_carry_the_data_once_and_tell_its_length() {
        let class = Class::SUBNET_ADMINISTRATION;
        for (length, count, last) in
            [(56, 1, 20), (57, 1, 21), (256, 1, 220), (257, 2, 21), (656, 3, 220)]
        {
            let mut message: Vec<u8> = (0..length).map(|index| index as u8).collect();
            message[1] = class.0;
            let segments: Vec<Mad> = segments(&message).collect();
            assert_eq!((segments.len(), last_payload(class, length)), (count, last));
            assert_eq!(message_length(class, count as u32, last), Some(length));
            assert!(segments.iter().all(|segment| segment.0[..56] == message[..56]));
            let data: Vec<u8> =
                segments.iter().flat_map(|segment| segment.0[56..].to_vec()).collect();
            assert_eq!(data[..length - 56], message[56..]);
        }
        assert_eq!(message_length(class, 1, 19), None);
        assert_eq!(message_length(class, 1, 221), None);
    }
}
