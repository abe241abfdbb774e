//! Asynchronous events. Each is queued in the step that consumes its cause, and so exactly once.

use softib_hca_protocol::{Event, EventKind, Object, Refusal, Subscribe};
use softib_ipc::channel::ClientId;
use softib_ipc::event::EventSender;
use softib_ipc::store::Key;
use softib_runtime::{Explanation, Severity};
use softib_subnet::{Port, PortChanges, PortId};

use super::ledger::{Deposit, Holder, Phase, Record};
use super::turn::{Change, Turn, no_descriptors};
use super::verbs::ALL_ADAPTERS;
use crate::state::{Notice, Subject};

/// Room for some 150,000 events. Only the pages that events have passed through cost memory.
const QUEUE_BYTES: usize = 8 << 20;

/// In the order in which they are reported.
const PORT_EVENTS: [(PortChanges, EventKind); 7] = [
    (PortChanges::LEFT_ACTIVE, EventKind::PortError),
    (PortChanges::LID, EventKind::LidChanged),
    (PortChanges::MANAGER, EventKind::ManagerChanged),
    (PortChanges::PKEYS, EventKind::PKeyChanged),
    (PortChanges::GIDS, EventKind::GidChanged),
    (PortChanges::REREGISTER, EventKind::ClientReregister),
    (PortChanges::BECAME_ACTIVE, EventKind::PortActive),
];

impl Turn<'_> {
    pub fn subscribe(&mut self, _: &Subscribe) -> Result<(), Refusal> {
        if self.update_client(|client| std::mem::replace(&mut client.is_subscribed, 1)) != 0 {
            return Err(Refusal::NotPermitted { action: "subscribe a second time".into() });
        }
        let (key, tail) =
            (Deposit::Events.key(self.caller.to_bits()), self.ledger.event_tail(self.caller));
        let (events, descriptors) =
            EventSender::create(self.step, &self.fabric.vault, key, tail, QUEUE_BYTES)
                .map_err(no_descriptors)?;
        self.enclosures.extend(descriptors);
        self.changes.push(Change::Subscribed(events));
        Ok(())
    }

    /// Passes on the events that the engines have raised.
    pub fn deliver_notices(&mut self) {
        while let Some(Notice { kind, subject }) = self.state.notices.pop(self.step) {
            if let Some(record) = self.record_of(subject) {
                self.tell_holders(record, kind, |_| true);
            }
            self.commit_if_long();
        }
    }

    /// Reports what has happened to these ports, and to their adapters.
    pub fn follow_ports(&mut self, ports: &[PortId]) {
        let subnet = &self.fabric.subnet;
        for port in ports.iter().filter_map(|&id| subnet.port(id)) {
            self.catch_up_with(port.node());
            if !port.node().is_switch() && port.node().is_present() {
                self.follow_port(port);
            }
            self.commit_if_long();
        }
    }

    fn follow_port(&self, port: Port<'_>) {
        let (old, new) = (self.ledger.ports.get(port.id().0), port.status());
        let Some(host) = port.node().host().filter(|_| old != new) else { return };
        self.ledger.ports.set(self.step, port.id().0, &new);
        let changes = new.changes_since(&old);
        for (_, kind) in PORT_EVENTS.into_iter().filter(|(change, _)| changes.contains(*change)) {
            self.broadcast(host.index(), &Event::of_port(kind, port.node().guid(), port.number()));
        }
    }

    /// Tells of an adapter of `host`: its contexts, and those who watch without one.
    pub fn broadcast(&self, host: u32, event: &Event) {
        for &id in self.caches.subscribers.keys() {
            let client = self.ledger.clients.get(id.index());
            let listens = match client.phase {
                Phase::NEW => client.sees(host),
                Phase::OPEN => client.node == ALL_ADAPTERS || client.adapter == event.adapter,
                _ => false,
            };
            if listens {
                self.push(id, event);
            }
        }
    }

    pub fn tell_holders(
        &self,
        record: Key<Record>,
        kind: EventKind,
        chosen: impl Fn(&Holder) -> bool,
    ) {
        for (_, holder) in self.holders(record).filter(|(_, holder)| chosen(holder)) {
            self.tell(record, &holder, kind);
        }
    }

    pub fn tell(&self, record: Key<Record>, holder: &Holder, kind: EventKind) {
        let record = self.ledger.record(record);
        let adapter = self.guid_of(record.node);
        let object = Object { kind: record.kind(), handle: holder.handle.to_bits() };
        self.push(holder.client, &Event::of_object(kind, adapter, object, holder.user_data));
    }

    pub fn push(&self, client: ClientId, event: &Event) {
        let Some(events) = self.caches.subscribers.get(&client) else { return };
        if let Err(error) = events.push(self.step, event) {
            let explanation =
                Explanation::new("event-lost", format!("an asynchronous event was lost: {error}"))
                    .severity(Severity::Warning)
                    .fix("read the context's events, with `ibv_get_async_event`");
            self.fabric.explain(client, explanation);
        }
    }

    fn record_of(&self, subject: Subject) -> Option<Key<Record>> {
        let (state, ledger) = (self.state, self.ledger);
        match subject {
            Subject::QueuePair(key) => {
                state.queue_pairs.contains(key).then(|| ledger.queue_pairs.get(key.index()).record)
            }
            Subject::CompletionQueue(key) => state
                .completion_queues
                .contains(key)
                .then(|| ledger.completion_queues.get(key.index()).record),
            Subject::SharedQueue(key) => {
                state.shared_queues.contains(key).then(|| ledger.shared_queues.get(key.index()))
            }
        }
    }
}
