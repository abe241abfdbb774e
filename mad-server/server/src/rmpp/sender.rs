//! The sending end of a transfer.

use std::time::Duration;

use softib_wire::mad::rmpp::{NO_RESPONSE_TIME, RmppHeader, RmppStatus, RmppType, SEGMENT_PAYLOAD};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Timeouts in a row, without progress, before the sender gives up.
const MOST_TIMEOUTS: u32 = 16;
const FIRST_PATIENCE: Duration = Duration::from_millis(10);
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);
/// The longest response time that a receiver can ask for: about 4 seconds.
const LONGEST_RESPONSE_TIME: u8 = 20;

/// After `new` and each `handle_*`, drain [`poll_segment`](Self::poll_segment), and call
/// [`handle_timeout`](Self::handle_timeout) if nothing happens for [`patience`](Self::patience).
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sender {
    segments: u32,
    last_payload: u32,
    acknowledged: u32,
    window_last: u32,
    /// The segment before the next one to go out.
    sent: u32,
    timeouts: u32,
    /// As the receiver last gave it.
    response_time: u32,
    reserved: u32,
}

impl Sender {
    /// The first `window` is 1, except in the second half of a double-sided transfer.
    pub fn new(segments: u32, last_payload: u32, window: u32) -> Self {
        Self { segments, last_payload, window_last: window.max(1), ..Self::default() }
    }

    pub fn acknowledged(&self) -> u32 {
        self.acknowledged
    }

    pub fn is_done(&self) -> bool {
        self.acknowledged == self.segments
    }

    /// However wide a window the receiver offers, no more than four of our own are on their way.
    pub fn has_segment(&self) -> bool {
        self.sent < self.window_last.min(self.segments).min(self.acknowledged + 4 * super::WINDOW)
    }

    /// The header of the next segment to send.
    pub fn poll_segment(&mut self) -> Option<RmppHeader> {
        if !self.has_segment() {
            return None;
        }
        self.sent += 1;
        let (first, last) = (self.sent == 1, self.sent == self.segments);
        let length_or_window = match (first, last) {
            (_, true) => self.last_payload,
            (true, false) => (self.segments - 1) * SEGMENT_PAYLOAD + self.last_payload,
            (false, false) => 0,
        };
        let segment = self.sent;
        Some(RmppHeader {
            first,
            last,
            segment,
            length_or_window,
            ..RmppHeader::new(RmppType::DATA)
        })
    }

    /// Takes an ACK that has passed [`check`](super::check), and tells whether it brought news.
    pub fn handle_acknowledgement(&mut self, ack: &RmppHeader) -> Result<bool, RmppStatus> {
        if ack.segment > self.window_last.min(self.segments) {
            return Err(RmppStatus::SEGMENT_TOO_BIG);
        }
        if ack.segment < self.acknowledged || ack.length_or_window < self.window_last {
            return Ok(false);
        }
        let advances = ack.segment > self.acknowledged;
        let widens = ack.length_or_window > self.window_last;
        // A receiver that speaks up in the middle of its window has seen a gap.
        self.sent = if advances && !widens { ack.segment } else { self.sent.max(ack.segment) };
        self.acknowledged = ack.segment;
        self.window_last = ack.length_or_window;
        if advances {
            self.timeouts = 0;
        }
        if ack.response_time != NO_RESPONSE_TIME {
            self.response_time = ack.response_time.min(LONGEST_RESPONSE_TIME).into();
        }
        Ok(advances || widens)
    }

    pub fn handle_timeout(&mut self) -> Result<(), RmppStatus> {
        if self.timeouts == MOST_TIMEOUTS {
            return Err(RmppStatus::TOO_MANY_RETRIES);
        }
        self.timeouts += 1;
        // With the window shut, a repeated segment draws the ACK that may have been lost.
        self.sent = self.acknowledged.min(self.window_last - 1);
        Ok(())
    }

    /// How long to wait for an ACK.
    pub fn patience(&self) -> Duration {
        let backed_off = (FIRST_PATIENCE * (1 << self.timeouts)).min(LONGEST_PATIENCE);
        backed_off + softib_wire::timeout(self.response_time as u8)
    }
}
