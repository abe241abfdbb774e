//! Queue pairs, and the end-to-end contexts that share their states.

mod builder;
mod changes;
mod end_to_end;
mod multicast;
mod path;

use std::sync::Arc;

pub use builder::QueuePairBuilder;
pub use changes::Changes;
pub use end_to_end::EndToEndContext;
pub use multicast::Membership;
pub use path::PathOptions;
use softib_hca_protocol::{
    ObjectKind, QueuePairAttributes, QueuePairKind, QueuePairState, QueuePairStatus, Refusal,
    ReservedNumberHandle, RevokeLoans, Ticket,
};
use softib_wire::{QKey, Qpn};

use super::completion_queue::Feed;
use super::object::{Owned, resource};
use super::work::{Ledger, post_receives, post_sends};
use super::{
    Context, DatagramDomain, Endpoint, ProtectionDomain, Receive, Rejected, Request, Resource,
    SharedReceiveQueue, XrcDomain,
};
use crate::{Result, raw};

/// A queue pair of any kind. Dropping it discards its requests and its unpolled completions.
#[derive(Clone, Debug)]
pub struct QueuePair(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    raw: raw::QueuePair,
    sends: Arc<Ledger>,
    receives: Arc<Ledger>,
    _feeds: Vec<Feed>,
    _parents: Parents,
    context: Context,
}

impl Drop for Shared {
    /// The adapter must let go of the buffers before they are dropped, though a clone of `raw` lives.
    fn drop(&mut self) {
        self.raw.end();
    }
}

/// What cannot be destroyed before a queue pair.
#[derive(Clone, Debug, Default)]
struct Parents {
    shared_receives: Option<SharedReceiveQueue>,
    domain: Option<ProtectionDomain>,
    xrc_domain: Option<XrcDomain>,
    datagram_domain: Option<DatagramDomain>,
}

resource!(QueuePair, |this| &this.0.context, this.0.raw.handle());

/// The number of a queue pair that is gone, kept from reuse until this is dropped.
#[derive(Debug)]
pub struct ReservedNumber(Owned<ReservedNumberHandle>);

resource!(ReservedNumber, |this| &this.0.context, this.0.handle);

impl QueuePair {
    pub fn number(&self) -> Qpn {
        self.0.raw.number()
    }

    pub fn kind(&self) -> QueuePairKind {
        self.0.raw.kind()
    }

    /// A clone of the result does not keep the queue pair from being destroyed. After a reset
    /// through it, the keys of discarded binds are put right only by this queue pair's next post.
    pub fn raw(&self) -> &raw::QueuePair {
        &self.0.raw
    }

    #[inline]
    pub fn post<'a>(&self, request: Request<'a>) -> Result<(), Rejected<Request<'a>>> {
        self.post_all([request]).map(drop)
    }

    /// Posts requests up to the first that is refused, and counts them. The adapter gets them
    /// together, which is much faster than one by one. The iterator must not post or poll.
    #[inline]
    pub fn post_all<'a>(
        &self,
        requests: impl IntoIterator<Item = Request<'a>>,
    ) -> Result<usize, Rejected<Request<'a>>> {
        post_sends(self.context(), &self.0.raw, &self.0.sends, requests)
    }

    #[inline]
    pub fn post_receive(&self, receive: impl Into<Receive>) -> Result<(), Rejected<Receive>> {
        self.post_receives([receive]).map(drop)
    }

    /// Posts receives up to the first that is refused, and counts them.
    #[inline]
    pub fn post_receives(
        &self,
        receives: impl IntoIterator<Item = impl Into<Receive>>,
    ) -> Result<usize, Rejected<Receive>> {
        post_receives(self.context(), || self.0.raw.receives(), &self.0.receives, receives)
    }

    /// What a peer needs to reach this queue pair at the adapter's first port.
    pub fn endpoint(&self) -> Result<Endpoint> {
        self.endpoint_at(1)
    }

    pub fn endpoint_at(&self, port: u8) -> Result<Endpoint> {
        Endpoint::new(self.context(), port, self.number())
    }

    /// Takes a queue pair of a connected kind from RESET or INIT to RTS, with the default
    /// [`PathOptions`].
    pub fn connect(&self, peer: &Endpoint) -> Result<()> {
        self.connect_with(&self.endpoint()?, peer, &PathOptions::default())
    }

    /// The same, where this end has told its peer that it is `local`.
    pub fn connect_with(
        &self,
        local: &Endpoint,
        peer: &Endpoint,
        options: &PathOptions,
    ) -> Result<()> {
        self.bring_up(
            &options.attributes(self.context(), local, peer)?,
            QueuePairState::ReadyToSend,
        )
    }

    /// Takes a queue pair of a datagram kind to RTS, at the adapter's first port.
    pub fn activate(&self, qkey: QKey) -> Result<()> {
        let access = PathOptions::default().access;
        let attributes = QueuePairAttributes { port: 1, qkey, access, ..Default::default() };
        self.bring_up(&attributes, QueuePairState::ReadyToSend)
    }

    /// Makes each move on the way to `goal`, with those of `attributes` that the move requires.
    pub fn bring_up(&self, attributes: &QueuePairAttributes, goal: QueuePairState) -> Result<()> {
        path::moves(self.kind(), self.state()?, goal, attributes)
            .try_for_each(|changes| self.modify(changes))
    }

    /// A move to RESET discards the requests and the unpolled completions, and drops their buffers.
    pub fn modify(&self, changes: Changes) -> Result<()> {
        // Nothing may be posted between the reset and the clearing.
        let books = changes.resets().then(|| [self.0.sends.open(), self.0.receives.open()]);
        self.0.raw.modify(changes.mask, &changes.attributes)?;
        books.into_iter().flatten().for_each(|mut book| book.clear());
        Ok(())
    }

    pub fn query(&self) -> Result<QueuePairStatus> {
        self.0.raw.query()
    }

    pub fn state(&self) -> Result<QueuePairState> {
        Ok(self.query()?.attributes.state)
    }

    /// The ticket with which a service, such as the connection manager, borrows the queue pair.
    /// While it is borrowed, [`modify`](Self::modify) is refused.
    pub fn lend(&self) -> Result<Ticket> {
        self.0.raw.lend()
    }

    /// Voids the ticket, and takes the queue pair back from all who borrowed it.
    pub fn revoke_loans(&self) -> Result<()> {
        self.context().raw().call(RevokeLoans { queue_pair: self.0.raw.handle() })
    }

    /// Destroys the queue pair, but keeps its number taken. Refused while a clone lives.
    pub fn retire(self) -> Result<ReservedNumber> {
        let users = Arc::strong_count(&self.0) as u32 - 1;
        let shared =
            Arc::into_inner(self.0).ok_or(Refusal::InUse { kind: ObjectKind::QueuePair, users })?;
        Ok(ReservedNumber(Owned::new(&shared.context, shared.raw.retire()?)))
    }
}
