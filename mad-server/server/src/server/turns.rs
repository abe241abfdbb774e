//! Queries to the built-in subnet administrator, whose senders take turns.
//!
//! The administrator answers one query at a time, and a query can take long. So its queue gets only
//! a few at once, the last of which pauses it. The rest wait here, in a line for each sender.

use softib_ipc::channel::ClientId;
use softib_ipc::field;
use softib_ipc::store::{Key, Value};
use softib_mad_protocol::{Event, limits};
use zerocopy::FromZeros;

use super::Server;
use crate::state::{ClientRow, Line, Turns};

/// How many queries the administrator gets before it must ask for more.
const AT_ONCE: u32 = 8;

impl Server<'_> {
    /// `sender` is none for a query that came through the gateway.
    pub(super) fn deliver_in_turn(&mut self, receiver: ClientId, sender: ClientId, query: &Event) {
        // Lines form only while the queue is paused, so this overtakes nothing.
        if !self.hand_over(receiver, query) && self.join_line(receiver, sender, query).is_none() {
            self.count(query.address.port, Some(receiver), |counts| &mut counts.unclaimed);
        }
    }

    /// The receiver has taken all that it was given.
    pub(super) fn serve_lines(&mut self, receiver: ClientId) {
        self.turns(receiver).update(self.step, |turns| turns.given = 0);
        let state = self.state;
        let (lines, packets) = (state.lines_of(receiver), &state.packets);
        while let Some(key) = lines.first()
            && let Some(mut queries) = state.lines.get_field(key, field!(Line, queries))
            && packets.front(queries).is_some_and(|query| self.hand_over(receiver, &query))
        {
            self.release(receiver, packets.split_front(&mut queries, 1));
            self.turns(receiver).update(self.step, |turns| turns.waiting -= 1);
            state.lines.set_field(self.step, key, field!(Line, queries), &queries);
            lines.remove(self.step, key);
            if queries.is_empty() {
                self.remove_line(key);
            } else {
                lines.push_back(self.step, key);
            }
        }
    }

    /// The receiver is gone.
    pub(super) fn dissolve_lines(&mut self, receiver: ClientId) {
        while let Some(key) = self.state.lines_of(receiver).pop_front(self.step) {
            self.remove_line(key);
        }
    }

    /// Whether the query went into the receiver's queue.
    fn hand_over(&self, receiver: ClientId, query: &Event) -> bool {
        let turns = self.turns(receiver);
        let given = turns.get().given + 1;
        let event = Event { pauses: (given == AT_ONCE).into(), ..*query };
        let is_given = given <= AT_ONCE
            && self.queues.get(&receiver).is_some_and(|it| it.push(self.step, &event).is_ok());
        if is_given {
            turns.update(self.step, |turns| turns.given = given);
        }
        is_given
    }

    /// `None` if there is no room. However many wait, a sender that has none waiting finds some.
    fn join_line(&mut self, receiver: ClientId, sender: ClientId, query: &Event) -> Option<()> {
        let (state, step) = (self.state, self.step);
        let known = self.lines.get(&(receiver, sender)).copied();
        let line = known.and_then(|key| state.lines.get(key));
        let mut queries = line.map(|line| line.queries).unwrap_or_default();
        let is_crowded = self.turns(receiver).get().waiting >= limits::BACKLOG;
        if queries.len() >= limits::TRANSACTIONS || is_crowded && known.is_some() {
            return None;
        }
        self.hold(receiver, &mut queries, query).ok()?;
        if let Some(key) = known {
            state.lines.set_field(step, key, field!(Line, queries), &queries);
        } else {
            let line = Line { receiver, sender, queries, ..Line::new_zeroed() };
            let inserted = state.lines.insert(step, &line);
            let key = inserted.inspect_err(|_| self.release(receiver, queries)).ok()?;
            state.lines_of(receiver).push_back(step, key);
            self.lines.insert((receiver, sender), key);
        }
        self.turns(receiver).update(step, |turns| turns.waiting += 1);
        Some(())
    }

    /// It has left its receiver's list already.
    fn remove_line(&mut self, key: Key<Line>) {
        if let Some(line) = self.state.lines.remove(self.step, key) {
            self.release(line.receiver, line.queries);
            self.lines.remove(&(line.receiver, line.sender));
        }
    }

    fn turns(&self, receiver: ClientId) -> Value<Turns> {
        self.state.clients.value(receiver.index(), field!(ClientRow, turns))
    }
}
