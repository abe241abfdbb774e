//! Real packets, for where bursts will not do: under faults, under capture, and on a network.
//!
//! A batch lays its packets out as [`Departure`]s. After its commit they go through the
//! [`link`], which shows them to the tap and sends them by [`udp`], or keeps them until they are
//! due at another port of the fabric. Either way they come back to a batch as [`Frame`]s, and run
//! through the same rules as bursts.

mod coding;
mod holding;
mod link;
mod pacing;
mod udp;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

pub(super) use coding::{
    answer_headers, read_answer, read_request, request_headers, response_kind, taker, transport_of,
};
pub(super) use link::{Link, deliver_due, dispatch};
pub(super) use pacing::Pacing;
use softib_hca_protocol::queues::Cause;
use softib_wire::packet::Headers;
pub(super) use udp::{Socket, listen};

use super::way::Way;

/// A packet whose payload is in place, and whose headers and CRC are still to be written.
pub struct Departure {
    pub headers: Headers,
    /// Where it lies among the mover's kept bytes.
    pub bytes: Range<usize>,
    pub payload: u32,
    pub label: Label,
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

/// A packet that has arrived.
pub struct Frame<'a> {
    pub headers: Headers,
    pub payload: &'a [Cell<u8>],
    /// The way by which it came.
    pub way: Rc<Way>,
    pub label: Label,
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
