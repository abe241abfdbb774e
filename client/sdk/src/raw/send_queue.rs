//! Posting sends.
#![allow(unsafe_code)]

use std::sync::{Mutex, MutexGuard};

use softib_hca_protocol::ProtectionDomainHandle;
use softib_hca_protocol::queues::{
    self, CARRIED_BYTES, MAX_INLINE_BYTES, Payload, Piece, SendFlags, SendHeader, SendOpcode,
    SendRing,
};

use super::refusals::Refusals;
use super::{Context, lock};
use crate::PostError;

/// Send requests that are being posted, under their queue's lock. Dropping the batch hands them to
/// the adapter together, and a refused request leaves the earlier ones in it.
#[derive(Debug)]
pub struct SendBatch<'a> {
    ring: MutexGuard<'a, SendRing>,
    /// After `ring`: the bell is rung once the lock is free.
    bell: Bell<'a>,
    domain: ProtectionDomainHandle,
    refusals: &'a Refusals,
}

#[derive(Debug)]
struct Bell<'a> {
    context: &'a Context,
    slot: Option<u32>,
}

impl<'a> SendBatch<'a> {
    #[inline]
    pub(super) fn new(
        context: &'a Context,
        domain: ProtectionDomainHandle,
        ring: &'a Mutex<SendRing>,
        refusals: &'a Refusals,
    ) -> Self {
        Self { ring: lock(ring), bell: Bell { context, slot: None }, domain, refusals }
    }

    /// Adds a request whose data lies in registered memory. If the header has
    /// [`SendFlags::INLINE`] and the opcode sends data, the pieces are instead plain addresses,
    /// whose keys do not matter, and are copied now.
    ///
    /// # Safety
    /// Until the request or a later one has completed, or the queue pair is reset or destroyed,
    /// the adapter may read the pieces, and for a read or an atomic write them. Inline pieces are
    /// readable now. What a bind or a fast registration opens to peers is subject to the rules of
    /// [`Context::register`].
    #[inline]
    pub unsafe fn push(&mut self, header: SendHeader, pieces: &[Piece]) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.push_copying::<CARRIED_BYTES>(header, pieces) }
    }

    /// Like [`push`](Self::push), but data of up to `MOST` bytes travels in the request if the
    /// queue has room for that and the keys are good.
    ///
    /// # Safety
    /// As for [`push`](Self::push).
    #[inline]
    pub(crate) unsafe fn push_copying<const MOST: usize>(
        &mut self,
        header: SendHeader,
        pieces: &[Piece],
    ) -> Result<(), PostError> {
        if SendOpcode::try_from(header.opcode).is_ok_and(SendOpcode::sends_payload) {
            if header.flags.contains(SendFlags::INLINE) {
                // SAFETY: the caller's promise.
                return unsafe { self.push_inline_pieces(header, pieces) };
            }
            let (mut bytes, regions) = ([0; MOST], self.bell.context.regions());
            let room = MOST.min(self.ring.geometry().inline_room());
            if self.may_copy_early(&header, pieces, room)
                // SAFETY: whoever registered the memory keeps it mapped.
                && let Some(length) = unsafe { regions.gather(pieces, self.domain, &mut bytes[..room]) }
            {
                return self.write(header, Payload::Inline(&bytes[..length]));
            }
        }
        self.write(header, Payload::Pieces(pieces))?;
        if self.bell.context.attributes().strict {
            self.bell.context.watch_send(self.refusals.queue_pair, self.domain, &header, pieces);
        }
        Ok(())
    }

    /// Adds a request that carries its data, up to the queue pair's inline capacity.
    ///
    /// # Safety
    /// As for [`push`](Self::push), if the header is of a bind or a fast registration.
    #[inline]
    pub unsafe fn push_inline(
        &mut self,
        header: SendHeader,
        bytes: &[u8],
    ) -> Result<(), PostError> {
        self.check_inline(bytes.len(), header.id)?;
        self.write(header, Payload::Inline(bytes))
    }

    /// Takes back every request of the batch.
    pub fn abort(mut self) {
        self.ring.abort();
    }

    /// A fenced request must see what earlier reads bring, and strict mode watches the buffer.
    #[inline]
    fn may_copy_early(&self, header: &SendHeader, pieces: &[Piece], room: usize) -> bool {
        pieces.first().is_some_and(|piece| piece.length as usize <= room)
            && pieces.len() <= self.ring.geometry().max_pieces.into()
            && !header.flags.contains(SendFlags::FENCE)
            && !self.bell.context.attributes().strict
    }

    /// # Safety
    /// The pieces' addresses are readable.
    unsafe fn push_inline_pieces(
        &mut self,
        header: SendHeader,
        pieces: &[Piece],
    ) -> Result<(), PostError> {
        self.check_inline(pieces.iter().map(|piece| piece.length as usize).sum(), header.id)?;
        let bytes_of = |piece: &Piece| match piece.length {
            0 => &[][..],
            // SAFETY: the caller's promise.
            length => unsafe {
                let start = std::ptr::with_exposed_provenance(piece.address as usize);
                std::slice::from_raw_parts(start, length as usize)
            },
        };
        if let [piece] = pieces {
            return self.write(header, Payload::Inline(bytes_of(piece)));
        }
        let mut bytes = arrayvec::ArrayVec::<u8, MAX_INLINE_BYTES>::new();
        bytes.extend(pieces.iter().flat_map(bytes_of).copied());
        self.write(header, Payload::Inline(&bytes))
    }

    #[inline]
    fn check_inline(&self, asked: usize, id: u64) -> Result<(), PostError> {
        let allowed = self.ring.geometry().max_inline.into();
        if asked > allowed {
            let error = queues::PostError::TooMuchInline { asked, allowed };
            return Err(self.refusals.explain(error.into(), Some(id)));
        }
        Ok(())
    }

    #[inline]
    fn write(&mut self, header: SendHeader, payload: Payload<'_>) -> Result<(), PostError> {
        let written = self.ring.push(header, payload);
        written.map_err(|error| self.refusals.explain(error.into(), Some(header.id)))
    }
}

impl Drop for SendBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.bell.slot = self.ring.publish();
    }
}

impl Drop for Bell<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.context.doorbell().ring(slot);
        }
    }
}
