//! What travels between the two ends.

use softib_wire::Psn;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// RC and XRC.
    ReliableConnection,
    UnreliableConnection,
    /// One message at a time over an end-to-end context, which outlives a message that fails.
    ReliableDatagram,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Operation {
    Send = 1,
    Write,
    Read,
    Atomic,
}

impl Operation {
    /// Whether the answer carries data.
    #[inline]
    pub fn fetches(self) -> bool {
        matches!(self, Self::Read | Self::Atomic)
    }
}

/// The responder's memory that a write, a read or an atomic is aimed at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Target {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

/// Consecutive request packets of one message. A read is one packet, but uses a sequence number
/// for each packet of its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Burst {
    pub operation: Operation,
    pub psn: Psn,
    pub packets: u32,
    /// Whether it begins, and whether it ends, its message. A read does both.
    pub first: bool,
    pub last: bool,
    /// The payload of all its packets, or of their response.
    pub length: u32,
    /// The payload of each of its packets but the last of a message.
    pub mtu: u32,
    /// Only where the burst begins its message.
    pub target: Target,
}

/// The responder's reason for refusing a request for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    InvalidRequest,
    Access,
    Operation,
    InvalidDatagram,
}

/// Each answer also acknowledges all packets before its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The packet with this number has been executed.
    Acknowledge(Psn),
    /// The data of a read or an atomic.
    Response {
        psn: Psn,
        packets: u32,
    },
    /// The responder still expects this number.
    OutOfSequence(Psn),
    /// The responder has no receive for this packet; `timer` codes how long to wait.
    NotReady {
        psn: Psn,
        timer: u8,
    },
    Rejected {
        psn: Psn,
        why: Rejection,
    },
}

/// How many packets a message takes. An empty one takes one.
#[inline]
pub fn packets_for(length: u32, mtu: u32) -> u32 {
    if length <= mtu { 1 } else { length.div_ceil(mtu) }
}

/// The nanoseconds that a five-bit receiver-not-ready timer stands for.
pub fn not_ready_delay(timer: u8) -> u64 {
    const UNIT: u64 = 10_000;
    match timer % 32 {
        0 => UNIT << 16,
        1 => UNIT,
        even if even % 2 == 0 => UNIT << (even / 2),
        odd => (3 * UNIT) << (odd / 2 - 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn not_ready_timers_have_the_standards_values() {
        let microseconds =
            [0, 1, 2, 3, 4, 5, 12, 13, 30, 31].map(|code| not_ready_delay(code) / 1000);
        assert_eq!(microseconds, [655_360, 10, 20, 30, 40, 60, 640, 960, 327_680, 491_520]);
    }
}
