//! Handing requests to the adapter, and their memory to the ledger.
#![allow(unsafe_code)]

use std::fmt;

use softib_hca_protocol::queues::{SendHeader, SendOpcode};

use super::ledger::Entry;
use super::request::Companion;
use super::{Data, Ledger, Receive, Request};
use crate::raw::{self, ReceiveBatch, SendBatch};
use crate::{Context, Error, PostError};

/// A request that was not posted, given back with the reason.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rejected<R> {
    /// How many requests before it were posted.
    pub posted: usize,
    pub error: PostError,
    pub request: Box<R>,
}

impl<R> fmt::Display for Rejected<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<R: fmt::Debug> std::error::Error for Rejected<R> {}

impl<R> From<Rejected<R>> for Error {
    fn from(rejected: Rejected<R>) -> Self {
        rejected.error.into()
    }
}

#[inline]
pub fn post_sends<'a>(
    context: &Context,
    queue_pair: &raw::QueuePair,
    ledger: &Ledger,
    requests: impl IntoIterator<Item = Request<'a>>,
) -> Result<usize, Rejected<Request<'a>>> {
    let mut book = ledger.open();
    book.note_resets(queue_pair.resets());
    let (mut batch, mut posted) = (queue_pair.sends(), 0);
    for request in requests {
        let header = SendHeader { id: ledger.next_ticket(&mut book), ..request.header };
        let batch = batch.as_mut().map_err(|error| *error);
        if let Err(error) = batch.and_then(|batch| push_send(context, batch, header, &request)) {
            return Err(Rejected { posted, error, request: Box::new(request) });
        }
        let Request { header, data, companion } = request;
        book.enter(Entry { id: header.id, parts: data.into_parts(), companion });
        posted += 1;
    }
    Ok(posted)
}

#[inline]
fn push_send(
    context: &Context,
    batch: &mut SendBatch<'_>,
    mut header: SendHeader,
    request: &Request<'_>,
) -> Result<(), PostError> {
    if request.companion.context().is_some_and(|holder| !holder.raw().is(context.raw())) {
        return Err(PostError::OtherContext);
    }
    let change = match &request.companion {
        Companion::Rekeying(change) => Some(change),
        _ => None,
    };
    if let Some(change) = change.filter(|_| header.opcode == SendOpcode::BindWindow as u8) {
        header.remote_key = change.old_key();
    }
    match &request.data {
        Data::Parts(parts) => {
            // SAFETY: the ledger keeps the parts and the companion until the request has completed.
            parts.with_pieces(context, |pieces| unsafe { batch.push(header, pieces) })?
        }
        // SAFETY: only sends and writes are made with inline data.
        Data::Inline(bytes) => unsafe { batch.push_inline(header, bytes) }?,
    }
    change.inspect(|change| change.posted());
    Ok(())
}

#[inline]
pub fn post_receives<'a>(
    context: &Context,
    begin: impl FnOnce() -> Result<ReceiveBatch<'a>, PostError>,
    ledger: &Ledger,
    receives: impl IntoIterator<Item = impl Into<Receive>>,
) -> Result<usize, Rejected<Receive>> {
    let mut book = ledger.open();
    let (mut batch, mut posted) = (begin(), 0);
    for receive in receives.into_iter().map(Into::into) {
        let ticket = ledger.next_ticket(&mut book);
        let pushed = batch.as_mut().map_err(|error| *error).and_then(|batch| {
            // SAFETY: the ledger keeps the parts until the receive has completed.
            receive.parts.with_pieces(context, |pieces| unsafe { batch.push(ticket, pieces) })
        });
        if let Err(error) = pushed {
            return Err(Rejected { posted, error, request: Box::new(receive) });
        }
        book.enter(Entry { id: receive.id, parts: receive.parts, companion: Companion::None });
        posted += 1;
    }
    Ok(posted)
}
