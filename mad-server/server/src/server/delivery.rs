//! Events on their way to a client, and the packets that the server holds for it.
//!
//! The server never waits for a client. When a queue is nearly full, its last event says so, and
//! further events join a backlog until the client has read that far.

use std::os::fd::OwnedFd;

use softib_ipc::broker::DepositKey;
use softib_ipc::channel::ClientId;
use softib_ipc::event::{EventError, EventSender};
use softib_ipc::field;
use softib_ipc::store::Value;
use softib_mad_protocol::{Address, Event, EventKind, Refusal, limits};
use softib_wire::mad::{MAD_SIZE, Mad};

use super::{Agent, Server};
use crate::state::{Chain, ClientRow, Usage};

const QUEUE_BYTES: usize = 256 << 10;
/// With less room than this, the next event may be the last that fits.
const NEARLY_FULL: usize = 4 * size_of::<Event>();

fn queue_key(client: ClientId) -> DepositKey {
    DepositKey::new(crate::Deposit::EventQueue as u32, client.to_bits())
}

impl Agent {
    /// An event of one whole MAD.
    pub(super) fn event(&self, kind: EventKind, address: Address, mad: Mad) -> Event {
        Event { agent: self.handle, address, kind, pauses: 0, length: MAD_SIZE as u32, mad }
    }
}

impl Server<'_> {
    pub(super) fn open_queue(&mut self, client: ClientId) -> Result<[OwnedFd; 2], Refusal> {
        let created = EventSender::create(
            self.step,
            &self.vault,
            queue_key(client),
            self.tail(client),
            QUEUE_BYTES,
        );
        let (queue, descriptors) =
            created.map_err(|error| Refusal::NoEventQueue(error.to_string()))?;
        self.state.clients.set_field(self.step, client.index(), field!(ClientRow, is_open), &1);
        self.queues.insert(client, queue);
        Ok(descriptors)
    }

    pub(super) fn recover_queue(&mut self, client: ClientId) -> Result<(), EventError> {
        if self.state.clients.get(client.index()).is_open != 0 {
            self.queues.insert(
                client,
                EventSender::recover(&self.vault, queue_key(client), self.tail(client))?,
            );
        }
        Ok(())
    }

    pub(super) fn resume_queue(&self, client: ClientId) {
        self.set_paused(client, false);
        self.drain_backlog(client);
    }

    /// Gives a client an event, unless it has left too many unread.
    pub(super) fn deliver(&self, client: ClientId, event: &Event) {
        if self.push(client, event) {
            return;
        }
        let mut backlog = self.state.clients.get_field(client.index(), field!(ClientRow, backlog));
        let is_asked_for = !matches!(event.kind, EventKind::UNSOLICITED | EventKind::WANTED);
        if (is_asked_for || backlog.len() < limits::BACKLOG)
            && self.hold(client, &mut backlog, event).is_ok()
        {
            self.state.clients.set_field(
                self.step,
                client.index(),
                field!(ClientRow, backlog),
                &backlog,
            );
        } else if self.subnet.port(event.address.port).is_some() {
            self.count(event.address.port, Some(client), |counts| &mut counts.unclaimed);
        }
    }

    /// Gives a client the segments of a message, which are held for it already.
    pub(super) fn deliver_held(&self, client: ClientId, segments: Chain) {
        let append = |backlog: &mut Chain| self.state.packets.append(self.step, backlog, segments);
        self.state.clients.update_field(
            self.step,
            client.index(),
            field!(ClientRow, backlog),
            append,
        );
        self.drain_backlog(client);
    }

    /// Adds a packet to `chain`, at the client's expense.
    pub(super) fn hold(
        &self,
        client: ClientId,
        chain: &mut Chain,
        packet: &Event,
    ) -> Result<(), Refusal> {
        if self.usage(client).packets >= limits::PACKETS {
            return Err(Refusal::Limit {
                what: "MADs held for this client".into(),
                max: limits::PACKETS,
            });
        }
        // The last quarter of the pool is for the clients that hold little.
        let holds_much = self.usage(client).packets >= limits::TRANSACTIONS;
        if self.state.packets.is_full() || holds_much && self.state.packets.is_scarce() {
            return Err(Refusal::Limit {
                what: "MADs held for all clients".into(),
                max: self.state.packets.capacity(),
            });
        }
        self.state.packets.push(self.step, chain, packet);
        self.change_usage(client, |usage| usage.packets += 1);
        Ok(())
    }

    pub(super) fn release(&self, client: ClientId, chain: Chain) {
        if !chain.is_empty() {
            self.state.packets.free(self.step, chain);
            self.change_usage(client, |usage| usage.packets -= chain.len());
        }
    }

    pub(super) fn usage(&self, client: ClientId) -> Usage {
        self.state.clients.get_field(client.index(), field!(ClientRow, usage))
    }

    pub(super) fn change_usage(&self, client: ClientId, change: impl FnOnce(&mut Usage)) {
        self.state.clients.update_field(
            self.step,
            client.index(),
            field!(ClientRow, usage),
            change,
        );
    }

    fn drain_backlog(&self, client: ClientId) {
        let (packets, stored) = (
            &self.state.packets,
            self.state.clients.value(client.index(), field!(ClientRow, backlog)),
        );
        let mut backlog = stored.get();
        let pushed = packets.iter(backlog, 0).take_while(|event| self.push(client, event)).count();
        self.release(client, packets.split_front(&mut backlog, pushed as u32));
        stored.set(self.step, &backlog);
    }

    /// Whether the event went into the queue. Only a paused queue has a backlog, so nothing is
    /// overtaken.
    fn push(&self, client: ClientId, event: &Event) -> bool {
        let is_paused =
            self.state.clients.get_field(client.index(), field!(ClientRow, is_paused)) != 0;
        let Some(queue) = self.queues.get(&client).filter(|_| !is_paused) else { return false };
        let pauses = queue.room() < NEARLY_FULL;
        if pauses {
            self.set_paused(client, true);
        }
        queue.push(self.step, &Event { pauses: pauses.into(), ..*event }).is_ok()
    }

    fn set_paused(&self, client: ClientId, paused: bool) {
        self.state.clients.set_field(
            self.step,
            client.index(),
            field!(ClientRow, is_paused),
            &paused.into(),
        );
    }

    fn tail(&self, client: ClientId) -> Value<u64> {
        self.state.clients.value(client.index(), field!(ClientRow, event_tail))
    }
}
