//! Reading a send queue, and completing its requests.

use std::ops::Range;

use softib_hca_protocol::QueuePairFlags;
use softib_hca_protocol::queues::{
    Access, CARRIED_BYTES, Cause, Completion, CompletionOpcode, MAX_PIECES, Piece, Ring, SendFlags,
    SendHeader, SendOpcode, Side, Status,
};
use softib_transport::{Operation, Requests, Shape, Target, packets_for};

use super::Staged;
use crate::engine::World;
use crate::engine::memory::Span;
use crate::engine::world::Pair;
use crate::state::Purpose;

/// A private, checked copy of a send work request.
#[derive(Clone, Copy)]
pub struct Request {
    pub position: u32,
    pub header: SendHeader,
    pub opcode: SendOpcode,
    pub length: u32,
}

impl Request {
    /// Reads the request at `position`, and its pieces into `pieces`.
    #[inline]
    pub fn read(
        pair: &Pair,
        ring: &Ring,
        position: u32,
        pieces: &mut [Piece; MAX_PIECES],
    ) -> Result<Self, (Status, Cause)> {
        let (header, opcode, length) =
            ring.read_send(position, pair.row.kind(), pair.abilities, pieces)?;
        Ok(Self { position, header, opcode, length })
    }

    #[inline]
    pub fn operation(&self) -> Operation {
        match self.opcode.completes_as() {
            CompletionOpcode::Write | CompletionOpcode::AtomicWrite => Operation::Write,
            CompletionOpcode::Read => Operation::Read,
            CompletionOpcode::CompareAndSwap | CompletionOpcode::FetchAndAdd => Operation::Atomic,
            _ => Operation::Send,
        }
    }

    #[inline]
    pub fn target(&self) -> Target {
        Target {
            address: self.header.remote_address,
            key: self.header.remote_key,
            length: self.length,
        }
    }

    #[inline]
    pub fn shape(&self, mtu: u32) -> Shape {
        let fenced = self.header.flags.contains(SendFlags::FENCE);
        Shape { packets: packets_for(self.length, mtu), fetches: self.opcode.fetches(), fenced }
    }

    /// Appends the spans of a part of the request's own memory. `pieces` are the ones read with it.
    #[inline]
    pub fn spans<'a>(
        &self,
        world: &'a World,
        pair: &'a Pair,
        pieces: &[Piece],
        part: Range<u32>,
        spans: &mut Vec<Span<'a>>,
    ) -> Result<(), Cause> {
        if self.header.flags.contains(SendFlags::INLINE) {
            spans.push(
                pair.sends
                    .as_ref()
                    .and_then(|ring| self.inline_span(ring, part))
                    .ok_or(Cause::Malformed)?,
            );
            return Ok(());
        }
        let needed = if self.opcode.fetches() { Access::LOCAL_WRITE } else { Access::empty() };
        let purpose =
            Purpose { side: Side::Local, domain: pair.row.domain, queue_pair: pair.key, needed };
        purpose.spans(
            world,
            &pieces[..self.header.count.into()],
            part.start,
            part.end - part.start,
            spans,
        )
    }

    #[inline]
    pub fn inline_span<'a>(&self, ring: &'a Ring, part: Range<u32>) -> Option<Span<'a>> {
        let (memory, offset) = ring.locate(self.position, SendHeader::BYTES);
        Span::mapped(memory, offset + part.start as usize, part.end - part.start)
    }

    #[inline]
    pub fn is_signalled(&self, pair: &Pair) -> bool {
        self.header.flags.contains(SendFlags::SIGNALLED)
            || pair.row.flags.contains(QueuePairFlags::SIGNAL_ALL)
    }
}

/// A send queue, as the transport sees it.
pub struct SendQueue<'a> {
    pub pair: &'a Pair,
    pub mtu: u32,
    /// The request in hand, which need not be read again.
    pub current: Option<&'a Request>,
    pub staged: &'a mut Vec<Staged>,
}

impl SendQueue<'_> {
    #[inline]
    fn request(&self, position: u32) -> Option<Request> {
        match self.current {
            Some(request) if request.position == position => Some(*request),
            _ => self.read_again(position),
        }
    }

    #[cold]
    fn read_again(&self, position: u32) -> Option<Request> {
        Request::read(
            self.pair,
            self.pair.sends.as_ref()?,
            position,
            &mut [Piece::default(); MAX_PIECES],
        )
        .ok()
    }

    /// Completes a request with an error, whether or not it is signalled, and returns its header.
    pub fn fail(&mut self, position: u32, status: Status, cause: Cause) -> SendHeader {
        let header =
            self.pair.sends.as_ref().map(|ring| ring.read(position, 0)).unwrap_or_default();
        self.stage(position, &header, status, 0, cause.encode());
        header
    }

    #[inline]
    fn stage(
        &mut self,
        position: u32,
        header: &SendHeader,
        status: Status,
        length: u32,
        extra: [u8; CARRIED_BYTES],
    ) {
        let opcode = SendOpcode::try_from(header.opcode)
            .map_or(CompletionOpcode::Send, SendOpcode::completes_as);
        let (slot, row) = (self.pair.key.index(), &self.pair.row);
        let completion = Completion {
            id: header.id,
            status: status as u8,
            opcode: opcode as u8,
            length,
            queue_pair: row.number,
            slot_or_key: slot,
            released: position.wrapping_add(1),
            ..Completion::default()
        };
        self.staged.push(Staged {
            queue: row.send_completions,
            slot,
            solicited: false,
            completion,
            extra,
        });
    }
}

impl Requests for SendQueue<'_> {
    #[inline]
    fn shape(&mut self, position: u32) -> Shape {
        let spoilt = Shape { packets: 1, fetches: false, fenced: false };
        self.request(position).map_or(spoilt, |request| request.shape(self.mtu))
    }

    #[inline]
    fn complete(&mut self, position: u32) {
        if let Some(request) =
            self.request(position).filter(|request| request.is_signalled(self.pair))
        {
            self.stage(
                position,
                &request.header,
                Status::Success,
                request.length,
                [0; CARRIED_BYTES],
            );
        }
    }
}
