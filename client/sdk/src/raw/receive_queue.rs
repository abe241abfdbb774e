//! Posting receives, to a queue pair or to a shared receive queue.
#![allow(unsafe_code)]

use std::sync::{Mutex, MutexGuard};

use softib_hca_protocol::queues::{Piece, ReceiveRing};

use super::refusals::Refusals;
use super::{Context, lock};
use crate::PostError;

/// Receives that are being posted, under their queue's lock. Dropping the batch hands them to the
/// adapter together.
#[derive(Debug)]
pub struct ReceiveBatch<'a> {
    context: &'a Context,
    ring: MutexGuard<'a, ReceiveRing>,
    refusals: &'a Refusals,
}

impl<'a> ReceiveBatch<'a> {
    #[inline]
    pub(super) fn new(
        context: &'a Context,
        ring: &'a Mutex<ReceiveRing>,
        refusals: &'a Refusals,
    ) -> Self {
        Self { context, ring: lock(ring), refusals }
    }

    /// Adds a receive. A refusal leaves the earlier ones posted.
    ///
    /// # Safety
    /// Until the receive's completion is polled, or its queue is reset or destroyed, the adapter
    /// may write the pieces: no Rust reference covers them.
    #[inline]
    pub unsafe fn push(&mut self, id: u64, pieces: &[Piece]) -> Result<(), PostError> {
        if self.context.attributes().strict {
            self.context.watch_receive(pieces);
        }
        self.ring.push(id, pieces).map_err(|error| self.refusals.explain(error.into(), Some(id)))
    }
}

impl Drop for ReceiveBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.ring.publish();
    }
}
