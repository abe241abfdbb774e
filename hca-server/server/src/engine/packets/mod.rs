//! Real packets, for where bursts will not do: under faults, under capture, and on a network.
//!
//! A batch lays its packets out as [`Departure`]s. After its commit they go through the
//! [`link`], which shows them to the tap and sends them to the network, or keeps them until they are
//! due at another port of the fabric. Either way they come back to a batch as [`Frame`]s, and run
//! through the same rules as bursts.
//!
//! The packets in the middle of a message differ only in their sequence numbers. Such a *train* is
//! one departure or one frame, and is planned as one packet would be.

mod coding;
mod link;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

pub(super) use coding::{
    answer_headers, read_answer, read_request, request_headers, response_kind, taker, transport_of,
};
pub(super) use link::{Link, count_fault, deliver_due, dispatch};
use softib_hca_protocol::queues::Cause;
use softib_wire::Psn;
use softib_wire::packet::Headers;

use super::memory::Span;
use super::way::Way;

/// A packet or a train whose payload is in place, and whose headers and CRC are still to be written.
pub struct Departure {
    /// The first packet's, as is the label.
    pub headers: Headers,
    /// Where the first packet lies among the mover's kept bytes. The others come straight after it.
    pub bytes: Range<usize>,
    pub packets: u32,
    /// Of each packet.
    pub payload: u32,
    pub label: Label,
}

impl Departure {
    #[inline]
    pub fn places(&self) -> impl Iterator<Item = Range<usize>> {
        let (start, size) = (self.bytes.start, self.bytes.len());
        (0..self.packets as usize)
            .map(move |index| start + index * size..start + (index + 1) * size)
    }

    /// Each packet as a departure of its own.
    #[inline]
    pub fn singly(&self) -> impl Iterator<Item = Self> {
        self.places().zip(0..).map(|(bytes, index)| Self {
            headers: Headers { psn: self.headers.psn.plus(index), ..self.headers },
            bytes,
            packets: 1,
            payload: self.payload,
            label: Label { index: self.label.index.wrapping_add(index), ..self.label },
        })
    }
}

/// What is known of a packet inside the fabric, and would not be on a wire.
#[derive(Clone, Copy, Default)]
pub struct Label {
    /// The slot of the queue pair that sent it, and the ID of its work request.
    pub slot: u32,
    pub id: u64,
    /// Its place in its flow, and how often it has been tried before.
    pub index: u32,
    pub attempt: u8,
    /// How often its sender has gone back. It counts as the attempt of the answer, which would
    /// otherwise meet the same fate each time.
    pub round: u8,
    /// Why it refuses a request.
    pub refusal: Option<Cause>,
}

/// A packet or a train that has arrived.
pub struct Frame<'a> {
    /// The first packet's.
    pub headers: Headers,
    pub payloads: Payloads<'a>,
    /// The way by which it came.
    pub way: Rc<Way>,
    pub label: Label,
}

impl Frame<'_> {
    /// The rest of a train from the packet `psn` on, if that is one of its later packets.
    #[inline]
    pub fn rest_from(&self, psn: Psn) -> Option<Self> {
        Some(Self {
            payloads: self.payloads.after(psn.since(self.headers.psn))?,
            headers: Headers { psn, ..self.headers },
            way: Rc::clone(&self.way),
            label: self.label,
        })
    }
}

/// The same part of each of some packets of one size, which lie one after the other.
pub struct Payloads<'a> {
    packets: &'a [Cell<u8>],
    count: u32,
    part: Range<usize>,
}

impl<'a> Payloads<'a> {
    #[inline]
    pub fn new(packets: &'a [Cell<u8>], count: u32, part: Range<usize>) -> Self {
        Self { packets, count, part }
    }

    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Those after the first `skipped`, if that leaves some and not all.
    #[inline]
    fn after(&self, skipped: u32) -> Option<Self> {
        (1..self.count).contains(&skipped).then(|| {
            let rest = &self.packets[self.packets.len() / self.count as usize * skipped as usize..];
            Self::new(rest, self.count - skipped, self.part.clone())
        })
    }

    /// The length of all together.
    #[inline]
    pub fn bytes(&self) -> u32 {
        self.count * self.part.len() as u32
    }

    #[inline]
    pub fn spans(&self) -> impl Iterator<Item = Span<'a>> {
        let packets = self.packets.chunks_exact(self.packets.len() / self.count as usize);
        packets.map(|packet| Span::of_cells(&packet[self.part.clone()]))
    }
}

/// How far batches have come with a run of frames.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub frame: usize,
    /// A long read is answered in several bursts: the packets of this frame's response so far.
    pub answered: u32,
}

/// Frames for one queue pair that came one way, and are all requests or all answers.
pub struct Arrivals<'a> {
    pub frames: &'a [Frame<'a>],
    pub cursor: Cell<Cursor>,
}

impl<'a> Arrivals<'a> {
    pub fn new(frames: &'a [Frame<'a>]) -> Self {
        Self { frames, cursor: Cell::default() }
    }

    pub fn are_taken(&self) -> bool {
        self.cursor.get().frame == self.frames.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_a_train_has_the_later_payloads() {
        let cells = b"<ab><cd><ef>".map(Cell::new);
        let payloads = Payloads::new(&cells, 3, 1..3);
        let rest = |skipped| {
            let rest = payloads.after(skipped)?;
            let mut bytes = vec![0; rest.bytes() as usize];
            rest.spans().try_fold(&mut bytes[..], |room, span| span.read_mapped(room))?;
            String::from_utf8(bytes).ok()
        };
        let expected = [None, Some("cdef".into()), Some("ef".into()), None, None];
        assert_eq!([0, 1, 2, 3, Psn::MASK].map(rest), expected);
    }
}
