//! Plain writes that follow one which has just gone through whole.
//!
//! The first write has shown that the peer is there, in sequence, and willing. For those behind it
//! only the keys and the bounds are left to check, and both ends advance once for all of them.
//! Whatever is not so plain ends the convoy, and takes the usual way.

use softib_hca_protocol::QueuePairKind;
use softib_hca_protocol::queues::{Access, Piece, SendFlags, SendOpcode, Side};
use softib_transport::{Requests, packets_for};

use crate::engine::World;
use crate::engine::batch::{Batch, SLICE_BYTES};
use crate::engine::memory::{Order, Span};
use crate::engine::queues::Request;
use crate::state::Purpose;

/// Memory in one piece that a key has been found to open.
#[derive(Clone, Copy)]
struct Opening<'a> {
    purpose: Purpose,
    key: u32,
    /// The address that requests give the span's first byte.
    start: u64,
    span: Span<'a>,
}

impl<'a> Opening<'a> {
    fn new(purpose: Purpose) -> Self {
        Self { purpose, key: 0, start: 0, span: Span::foreign(0, 0) }
    }

    #[inline]
    fn span(
        &mut self,
        world: &'a World,
        piece: Piece,
        scratch: &mut Vec<Span<'a>>,
    ) -> Option<Span<'a>> {
        let within = |opening: &Self| {
            opening
                .span
                .part(piece.address.wrapping_sub(opening.start), piece.length)
                .filter(|_| opening.key == piece.key)
        };
        within(self).or_else(|| {
            let (start, span) = self.purpose.surroundings(world, piece, scratch)?;
            (self.key, self.start, self.span) = (piece.key, start, span);
            within(self)
        })
    }
}

impl<'a> Batch<'a> {
    /// Plans the writes that can follow the last, until the batch has `most` bursts.
    pub(in crate::engine) fn follow_write(&mut self, most: u32) {
        let (world, pair, mtu) = (self.world, self.pair, self.pair.row.mtu());
        let (Some(ring), Some(way), Some(inbox)) = (&pair.sends, self.way.clone(), &self.inbox)
        else {
            return;
        };
        if world.strict || inbox.pair.row.mtu() != mtu || way.arrive(mtu.bytes()).is_err() {
            return;
        }
        let mut near = Opening::new(Purpose {
            side: Side::Local,
            domain: pair.row.domain,
            queue_pair: pair.key,
            needed: Access::empty(),
        });
        let mut far = Opening::new(Purpose {
            side: Side::Remote,
            domain: inbox.remote_owner().1,
            queue_pair: inbox.pair.key,
            needed: Access::REMOTE_WRITE,
        });
        let first = self.plan.sender.requester.oldest();
        let (mut position, mut packets, mut bytes) = (first, 0, 0);
        while self.plan.burst < most
            && position != self.tail
            && self.mover.bytes() < SLICE_BYTES as usize
        {
            let Ok(request) = Request::read(pair, ring, position, &mut self.bench.pieces) else {
                break;
            };
            let (header, length) = (&request.header, request.length);
            if request.opcode != SendOpcode::Write || !(1..=SLICE_BYTES).contains(&length) {
                break;
            }
            let from = match header.count {
                _ if header.flags.contains(SendFlags::INLINE) => {
                    request.inline_span(ring, 0..length)
                }
                1 => near.span(world, self.bench.pieces[0], &mut self.near),
                _ => None,
            };
            let to = far.span(
                world,
                Piece { address: header.remote_address, length, key: header.remote_key },
                &mut self.far,
            );
            let (Some(from), Some(to)) = (from, to) else { break };
            self.mover.plan_one(self.plan.burst, from, to, Order::EndLast);
            if request.is_signalled(pair) {
                self.send_queue(Some(&request)).complete(position);
            }
            (position, packets, bytes) = (
                position.wrapping_add(1),
                packets + packets_for(length, mtu.bytes()),
                bytes + length.next_multiple_of(4),
            );
            self.plan.burst += 1;
        }
        let messages = position.wrapping_sub(first);
        self.plan.sender.requester.pass(messages, packets);
        self.inbox.iter_mut().for_each(|inbox| inbox.receiver.responder.pass(messages, packets));
        self.plan.outward.add(&way, packets, bytes);
        if pair.row.kind() == QueuePairKind::ReliableConnected {
            self.plan.back.add(&way, messages, 0);
        }
    }
}
