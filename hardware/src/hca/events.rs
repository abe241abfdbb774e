//! Asynchronous events: the adapter's own, and those that the relay raises.

use softib_hca_protocol::{Event, EventKind, Refusal, Subscribe};
use softib_ipc::channel::ClientId;
use softib_ipc::event::EventSender;
use softib_runtime::{Explanation, Outcome, Severity};

use super::Turn;
use super::ledger::Phase;
use super::turn::no_descriptors;
use crate::Id;
use crate::system::{AdapterEvent, Subject};

/// Room for some 170,000 events. Only the pages that events have passed through cost memory.
const QUEUE_BYTES: usize = 8 << 20;
const EVENTS_PER_TURN: usize = 256;

impl Turn<'_> {
    pub fn subscribe(&mut self, _: &Subscribe) -> Result<(), Refusal> {
        if self.client().events.is_some() {
            return Err(Refusal::NotPermitted { action: "subscribe a second time".into() });
        }
        let (around, (key, tail)) = (self.around, self.around.stored.events_of(self.caller));
        let (events, descriptors) =
            EventSender::create(around.step, &around.vault, key, tail, QUEUE_BYTES)
                .map_err(no_descriptors)?;
        around.stored.clients.update(around.step, self.caller.index(), |row| row.is_subscribed = 1);
        self.enclosures.extend(descriptors);
        self.client().events = Some(events);
        Ok(())
    }

    /// Fails if the adapter has, so that the process ends and its successor tells the clients.
    pub fn pass_on_adapter_events(&mut self) -> Outcome {
        use EventKind::{AccessViolation, InvalidRequest, QueuePairFatal};
        for _ in 0..EVENTS_PER_TURN {
            let Some(AdapterEvent { kind, subject }) = self.around.model.device.next_event()?
            else {
                break;
            };
            match subject {
                Subject::Adapter | Subject::CompletionQueue => {
                    return Err(format!("the adapter reports: {kind}").into());
                }
                Subject::Port(port) => {
                    self.broadcast(&Event::of_port(kind, self.around.model.guid(), port))
                }
                Subject::Object(id) => {
                    if let (Some(pair), QueuePairFatal | InvalidRequest | AccessViolation) =
                        (self.relay.pairs.get_mut(&id), kind)
                    {
                        pair.note_failure();
                    }
                    self.tell_holder(id, kind);
                }
            }
        }
        Ok(())
    }

    pub fn pass_on_notices(&mut self) {
        for (id, kind) in self.relay.notices.take() {
            self.tell_holder(id, kind);
        }
    }

    fn broadcast(&self, event: &Event) {
        let listeners =
            self.ledger.clients.iter().filter(|(_, client)| client.phase != Phase::Closed);
        listeners.for_each(|(&client, _)| self.push(client, event));
    }

    fn tell_holder(&self, id: Id, kind: EventKind) {
        if let Some(record) = self.ledger.records.get(&id) {
            let event =
                Event::of_object(kind, self.around.model.guid(), record.object, record.user_data);
            self.push(record.holder, &event);
        }
    }

    fn push(&self, client: ClientId, event: &Event) {
        let Some(client) = self.ledger.clients.get(&client) else { return };
        if let Some(Err(error)) = client.events.as_ref().map(|it| it.push(self.around.step, event))
        {
            let explanation =
                Explanation::new("event-lost", format!("an asynchronous event was lost: {error}"));
            let explanation =
                explanation.severity(Severity::Warning).fix("read the context's events");
            self.around.logbook.record(client.owner.explain(explanation));
        }
    }
}
