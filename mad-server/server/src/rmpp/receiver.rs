//! The receiving end of a transfer.

use softib_wire::mad::Class;
use softib_wire::mad::rmpp::{self, RmppHeader, RmppStatus, SEGMENT_PAYLOAD};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{WINDOW, acknowledgement};

/// What a segment was good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is a duplicate, or out of order.
    None,
    /// It is the next one.
    Segment,
    /// It completes a message of this many bytes.
    Message(usize),
}

/// After each [`handle_data`](Self::handle_data), send what
/// [`poll_acknowledgement`](Self::poll_acknowledgement) gives.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Receiver {
    received: u32,
    window_last: u32,
    /// The payload that the first segment promised; zero if it did not say.
    promised: u32,
    complete: u8,
    owes_acknowledgement: u8,
    gap_reported: u8,
    reserved: u8,
}

impl Receiver {
    pub fn is_complete(&self) -> bool {
        self.complete != 0
    }

    /// Takes a DATA header that has passed [`check`](super::check).
    pub fn handle_data(
        &mut self,
        class: Class,
        data: &RmppHeader,
        longest: usize,
    ) -> Result<Progress, RmppStatus> {
        if self.is_complete() || data.segment <= self.received {
            self.owes_acknowledgement = 1;
            return Ok(Progress::None);
        }
        if data.segment != self.received + 1 {
            self.owes_acknowledgement = (std::mem::replace(&mut self.gap_reported, 1) == 0).into();
            return Ok(Progress::None);
        }
        if data.first {
            self.promised = data.length_or_window;
        }
        let length = self.length_with(class, data, longest)?;
        self.received = data.segment;
        self.gap_reported = 0;
        self.complete = data.last.into();
        if data.last || self.received >= self.window_last {
            self.window_last = self.received + WINDOW;
            self.owes_acknowledgement = 1;
        }
        Ok(if data.last { Progress::Message(length) } else { Progress::Segment })
    }

    pub fn poll_acknowledgement(&mut self) -> Option<RmppHeader> {
        let owed = std::mem::take(&mut self.owes_acknowledgement) != 0;
        owed.then(|| acknowledgement(self.received, self.window_last))
    }

    /// The message's length up to the end of this segment.
    fn length_with(
        &self,
        class: Class,
        data: &RmppHeader,
        longest: usize,
    ) -> Result<usize, RmppStatus> {
        let payload = if data.last { data.length_or_window } else { SEGMENT_PAYLOAD };
        let length = rmpp::message_length(class, data.segment, payload)
            .ok_or(RmppStatus::INCONSISTENT_LENGTH)?;
        let so_far = u64::from(self.received) * u64::from(SEGMENT_PAYLOAD) + u64::from(payload);
        let promised = u64::from(self.promised);
        let keeps_promise = if data.last { so_far == promised } else { so_far < promised };
        if promised != 0 && !keeps_promise {
            return Err(RmppStatus::INCONSISTENT_LENGTH);
        }
        let promised_segments = self.promised.div_ceil(SEGMENT_PAYLOAD) as usize;
        if length > longest || promised_segments > rmpp::segment_count(class, longest) {
            return Err(RmppStatus::RESOURCES_EXHAUSTED);
        }
        Ok(length)
    }
}
