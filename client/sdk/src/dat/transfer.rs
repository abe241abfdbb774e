//! Posting transfers. The adapter checks every key, so a segment can reach only registered memory.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use softib_dapl_protocol::{CompletionFlags, Kind, ObjectId, Refusal};
use softib_hca_protocol::queues::{MAX_PIECES, SendFlags, SendHeader, SendOpcode};

use super::queues::{INLINE_BYTES, Queues};
use super::{Endpoint, Result, Segment};
use crate::raw::ReceiveBatch;

/// What a request does with its local segments. The segments here are the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfer {
    Send,
    Write(Segment),
    /// It uses up one of the peer's receives, whose completion has the number.
    WriteWithImmediate(Segment, u32),
    /// Reads as much as both sides have.
    Read(Segment),
    /// The old value comes to the 8 local bytes, as with the next.
    FetchAndAdd {
        target: Segment,
        add: u64,
    },
    CompareAndSwap {
        target: Segment,
        compare: u64,
        swap: u64,
    },
}

impl Transfer {
    #[inline]
    fn header(self, cookie: u64, flags: CompletionFlags) -> SendHeader {
        let new = |opcode| SendHeader::new(cookie, opcode, send_flags(flags));
        let aimed = |opcode, at: Segment| new(opcode).remote(at.address, at.key);
        match self {
            Self::Send => new(SendOpcode::Send),
            Self::Write(target) => aimed(SendOpcode::Write, target),
            Self::WriteWithImmediate(target, number) => {
                aimed(SendOpcode::WriteWithImmediate, target).immediate(number)
            }
            Self::Read(source) => aimed(SendOpcode::Read, source),
            Self::FetchAndAdd { target, add } => {
                aimed(SendOpcode::FetchAndAdd, target).operands(add, 0)
            }
            Self::CompareAndSwap { target, compare, swap } => {
                aimed(SendOpcode::CompareAndSwap, target).operands(compare, swap)
            }
        }
    }
}

#[inline]
pub(super) fn send_flags(flags: CompletionFlags) -> SendFlags {
    let mut send = SendFlags::empty();
    send.set(SendFlags::SIGNALLED, !flags.contains(CompletionFlags::SUPPRESS));
    send.set(SendFlags::SOLICITED, flags.contains(CompletionFlags::SOLICITED));
    send.set(SendFlags::FENCE, flags.contains(CompletionFlags::FENCE));
    send
}

impl Endpoint {
    /// Posts a request. Its [`Completion`](super::Completion) has the cookie.
    #[inline]
    pub fn post(
        &self,
        transfer: Transfer,
        local: &[Segment],
        cookie: u64,
        flags: CompletionFlags,
    ) -> Result<()> {
        let length: u64 = local.iter().map(|segment| u64::from(segment.length)).sum();
        let header = transfer.header(cookie, flags);
        match transfer {
            Transfer::Write(target) | Transfer::WriteWithImmediate(target, _)
                if length > target.length.into() =>
            {
                Err(self.session().refuse(Refusal::TooLong { length, room: target.length.into() }))
            }
            Transfer::Read(source)
                if length > source.length.into() && local.len() <= MAX_PIECES =>
            {
                self.push(
                    header,
                    &shortened(local, source.length),
                    source.length,
                    ObjectId::default(),
                )
            }
            _ => self.push(header, local, length as u32, ObjectId::default()),
        }
    }

    /// Posts a receive. It can come before the connection does.
    #[inline]
    pub fn post_receive(&self, segments: &[Segment], cookie: u64) -> Result<()> {
        self.with_queues(|queues| receive(queues.pair.receives()?, segments, cookie))?;
        self.check_watermark();
        Ok(())
    }

    /// The header's ID is the cookie.
    #[inline]
    pub(super) fn push(
        &self,
        mut header: SendHeader,
        local: &[Segment],
        length: u32,
        remote_region: ObjectId,
    ) -> Result<()> {
        self.with_queues(|queues| {
            if !self.0.takes_requests.load(Relaxed) {
                self.ask_whether_it_takes_requests()?;
            }
            let mut batch = queues.pair.sends()?;
            queues.cookies.prepare(&mut header, length, remote_region);
            // SAFETY: no reference covers registered memory: see `Zone::register` and `Memory`.
            unsafe { batch.push_copying::<INLINE_BYTES>(header, local) }?;
            queues.cookies.advance();
            Ok(())
        })
    }

    #[inline]
    fn with_queues(&self, post: impl FnOnce(&Queues) -> Result<()>) -> Result<()> {
        self.0.record.check_live()?;
        match &*self.queues() {
            Some(queues) => post(queues),
            None => Err(self.session().refuse(Refusal::Incomplete(Kind::ZONE.into()))),
        }
    }

    #[cold]
    fn ask_whether_it_takes_requests(&self) -> Result<()> {
        let state = self.query()?.state;
        if !state.takes_requests() {
            return Err(self.session().refuse(Refusal::wrong_state("post a request", state)));
        }
        self.0.takes_requests.store(true, Relaxed);
        Ok(())
    }
}

#[inline]
pub(super) fn receive(
    mut batch: ReceiveBatch<'_>,
    segments: &[Segment],
    cookie: u64,
) -> Result<()> {
    // SAFETY: no reference covers registered memory: see `Zone::register` and `Memory`.
    Ok(unsafe { batch.push(cookie, segments) }?)
}

fn shortened(segments: &[Segment], mut left: u32) -> ArrayVec<Segment, MAX_PIECES> {
    let cut = |segment: &Segment| {
        let length = segment.length.min(left);
        left -= length;
        Segment { length, ..*segment }
    };
    segments.iter().map(cut).filter(|segment| segment.length != 0).collect()
}
