//! Follows one request across the servers, for the log.
//!
//! The first server that a request reaches gives it a [`Trace`]. Whatever a thread then sends,
//! be it a call, a reply or an event, carries its current trace, and the server that takes it goes
//! on under the same one. Only work that a server puts aside needs the trace kept with it.

use std::cell::Cell;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use tracing::Span;
use tracing::span::EnteredSpan;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

thread_local! {
    static CURRENT: Cell<Trace> = const { Cell::new(Trace::NONE) };
    static SPAN: Cell<Option<EnteredSpan>> = const { Cell::new(None) };
}

/// Names a request and all that follows from it. It is a label for the log, never an authority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Trace(u32);

impl Trace {
    pub const NONE: Self = Self(0);

    /// What this thread is working for.
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Makes this the thread's trace, until its next request or event.
    pub fn resume(self) {
        if self != Self::current() {
            self.enter(|| tracing::debug_span!("sequel", trace = %self));
        }
    }

    /// The same request gets the same trace from a server's successor.
    pub(crate) fn of_request(client_serial: u64, position: u64) -> Self {
        let mut hasher = DefaultHasher::new();
        (client_serial, position).hash(&mut hasher);
        Self((hasher.finish() as u32).max(1))
    }

    pub(crate) fn enter(self, span: impl FnOnce() -> Span) {
        CURRENT.set(self);
        // The last span is left first, or it would be the parent of the new one.
        drop(SPAN.take());
        if self != Self::NONE {
            SPAN.set(Some(span().entered()));
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:08x}", self.0)
    }
}
