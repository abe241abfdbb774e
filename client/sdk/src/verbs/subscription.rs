//! Following a host's adapters as they come and go.

use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use softib_hca_protocol::{AdapterInfo, Event, EventKind, QueryAdapter};
use softib_wire::Guid;

use crate::raw::{Connection, Events};
use crate::{Error, Host, Result};

/// The events of all of a host's adapters and ports, with a `T` of the subscriber's for each adapter.
pub struct Subscription<T> {
    adapters: FxHashMap<Guid, T>,
    attach: Box<dyn FnMut(&AdapterInfo) -> T + Send>,
    events: Events,
    connection: Connection,
}

#[derive(Debug)]
#[non_exhaustive]
pub enum Notice<'a, T> {
    Added(&'a mut T),
    Event(Event, &'a mut T),
    Removed(T),
}

impl Host {
    /// Calls `attach` for each adapter that the host has now, and later for each that is added.
    pub fn subscribe<T>(
        &self,
        mut attach: impl FnMut(&AdapterInfo) -> T + Send + 'static,
    ) -> Result<Subscription<T>> {
        let connection = Connection::new(self)?;
        let events = connection.subscribe()?;
        let adapters =
            connection.adapters()?.iter().map(|info| (info.guid, attach(info))).collect();
        Ok(Subscription { adapters, attach: Box::new(attach), events, connection })
    }
}

impl<T> Subscription<T> {
    /// The data of the adapters that are there, as far as notices have told.
    pub fn adapters(&self) -> impl Iterator<Item = &T> {
        self.adapters.values()
    }

    /// Waits for the next notice. With a timeout of zero it only looks.
    pub fn wait(&mut self, timeout: Duration) -> Result<Notice<'_, T>> {
        let event = self.next_news(timeout)?;
        let Entry::Occupied(known) = self.adapters.entry(event.adapter) else {
            unreachable!("news is of known adapters");
        };
        Ok(match event.kind() {
            Some(EventKind::AdapterAdded) => Notice::Added(known.into_mut()),
            Some(EventKind::AdapterRemoved) => Notice::Removed(known.remove()),
            _ => Notice::Event(event, known.into_mut()),
        })
    }

    /// Passes over the arrival of an adapter that the first listing had, and all about one that
    /// left before it could be attached.
    fn next_news(&mut self, timeout: Duration) -> Result<Event> {
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            let event = self.events.next_within(Some(left))?.ok_or(Error::TimedOut(timeout))?;
            let is_news = match (event.kind(), self.adapters.contains_key(&event.adapter)) {
                (Some(EventKind::AdapterAdded), known) => !known && self.attach(event.adapter)?,
                (_, known) => known,
            };
            if is_news {
                return Ok(event);
            }
        }
    }

    fn attach(&mut self, adapter: Guid) -> Result<bool> {
        let attributes = match self.connection.call(QueryAdapter { adapter }) {
            Err(Error::Refused(_)) => return Ok(false),
            attributes => attributes?,
        };
        self.adapters.insert(adapter, (self.attach)(&attributes.info));
        Ok(true)
    }
}

impl<T> AsFd for Subscription<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
