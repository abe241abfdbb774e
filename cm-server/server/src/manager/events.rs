//! Events, from when they happen until the client takes them.

use rustix::io::Errno;
use softib_cm_protocol::{Event, EventKind, Family, IdHandle, Parameters};
use softib_ipc::store::Key;
use softib_ipc::{Trace, field};
use softib_runtime::Explanation;
use softib_wire::cm::{IpHeader, Message, Packet};
use softib_wire::{Layout, Qpn};
use zerocopy::FromZeros;

use super::{Manager, Resource, Result};
use crate::tables::{ChannelKey, Flags, Id, IdKey, IdRow, WaitingEvent};

/// A request that would add an event is refused once this many wait for its identifier, or this
/// many more than its quota of identifiers for its process. The events that come unasked are few
/// for each identifier, so no process can fill the table.
pub const MOST_WAITING: u32 = 4096;

impl WaitingEvent {
    pub fn new(id: IdKey, kind: EventKind) -> Self {
        Self { id, kind, trace: Trace::current(), ..Self::new_zeroed() }
    }

    pub fn failed(id: IdKey, kind: EventKind, errno: Errno) -> Self {
        Self { status: -errno.raw_os_error(), ..Self::new(id, kind) }
    }
}

impl Manager<'_> {
    pub(super) fn events_waiting(&self, id: IdKey) -> u32 {
        self.tables.ids.get_field(id, field!(IdRow, events_waiting)).unwrap_or(0)
    }

    pub(super) fn check_room_for_event(&self, key: IdKey, id: &Id) -> Result<()> {
        match self.events_waiting(key) {
            ..MOST_WAITING => self.usage.check(id.process, Resource::Event, self.settings),
            _ => Err(Resource::Event.exhausted(MOST_WAITING)),
        }
    }

    /// Tells whether the event now waits for the client.
    pub(super) fn post(&mut self, event: WaitingEvent) -> bool {
        let Some(id) = self.tables.id(event.id).filter(|id| id.has(Flags::ADOPTED)) else {
            return false;
        };
        let Ok(key) = self.tables.events.insert(self.step, &event) else {
            let text = format!("the event {} is lost: too many events wait", event.kind);
            self.explain(id.process, Explanation::new("cm-event-lost", text).fix("take events"));
            return false;
        };
        self.tables.events_on(id.channel).push_back(self.step, key);
        self.tables.events_of(event.id).push_back(self.step, key);
        self.tables
            .ids
            .update_field(self.step, event.id, field!(IdRow, events_waiting), |n| *n += 1);
        self.usage.add(id.process, Resource::Event);
        self.stirred.push(id.channel);
        true
    }

    fn remove_event(
        &mut self,
        channel: ChannelKey,
        key: Key<WaitingEvent>,
    ) -> Option<WaitingEvent> {
        let id = self.tables.events.get_field(key, field!(WaitingEvent, id))?;
        self.tables.events_on(channel).remove(self.step, key);
        self.tables.events_of(id).remove(self.step, key);
        self.tables.ids.update_field(self.step, id, field!(IdRow, events_waiting), |n| *n -= 1);
        self.usage
            .remove(self.tables.ids.get_field(id, field!(IdRow, id.process))?, Resource::Event);
        self.stirred.push(channel);
        self.tables.events.remove(self.step, key)
    }

    /// Discards some of an identifier's events. The requests among them are rejected.
    pub(super) fn discard_events(
        &mut self,
        id: IdKey,
        channel: ChannelKey,
        unwanted: impl Fn(&WaitingEvent) -> bool,
    ) {
        let tables = self.around.tables;
        for key in tables.events_of(id).keys() {
            if let Some(event) = tables.events.get(key).filter(&unwanted) {
                self.remove_event(channel, key);
                self.destroy_id(event.request);
            }
        }
    }

    pub(super) fn move_events(&mut self, id: IdKey, from: ChannelKey, to: ChannelKey) {
        let tables = self.around.tables;
        for key in tables.events_of(id).keys() {
            tables.events_on(from).remove(self.step, key);
            tables.events_on(to).push_back(self.step, key);
        }
        self.stirred.extend([from, to]);
    }

    pub(super) fn take_event(&mut self, channel: ChannelKey) -> Option<Event> {
        let oldest = self.tables.events_on(channel).first()?;
        let waiting = self.remove_event(channel, oldest)?;
        waiting.trace.resume();
        let (tables, step) = (self.around.tables, self.around.step);
        let taken = field!(IdRow, events_taken);
        tables.ids.update_field(step, waiting.id, taken, |count| *count = count.wrapping_add(1));

        let key = waiting.request.some().unwrap_or(waiting.id);
        if key == waiting.request {
            tables.ids.set_field(step, key, field!(IdRow, id.channel), &channel);
            tables.ids_on(channel).push_back(step, key);
        }
        let id = tables.id(key)?;
        let mut event = Event {
            kind: waiting.kind,
            id: IdHandle(key.to_bits()),
            user_data: tables.id(waiting.id)?.user_data,
            status: waiting.status,
            parameters: Parameters::default(),
            route: Default::default(),
            private_data: Vec::new(),
            details: self.details(&id),
            transitions: self.plans_after(&id, waiting.kind),
        };
        if let Ok(Packet { message, .. }) = Packet::parse(&waiting.packet) {
            let has_header = key == waiting.request && id.local.family != Family::INFINIBAND;
            let skipped = if has_header { IpHeader::SIZE } else { 0 };
            event.private_data = message.private_data().get(skipped..)?.to_vec();
            event.parameters = parameters_in(&message, id.transport().is_extended());
            if matches!(message, Message::LookupReply(_)) {
                event.route = self.route_along(id.port, &id.path).unwrap_or_default();
            }
        }
        tables.memberships.update(step, waiting.membership, |membership| {
            membership.events_taken += 1;
            (event.user_data, event.route) = (membership.user_data, membership.route);
            (event.parameters.queue_pair, event.parameters.qkey) =
                (Qpn::MULTICAST, membership.qkey);
        });
        self.release_notifications(key, &id, event.kind);
        Some(event)
    }
}

/// The sender's depths change places, to be the receiver's.
fn parameters_in(message: &Message, extended: bool) -> Parameters {
    match message {
        Message::Request(request) => Parameters {
            queue_pair: request.local_queue_pair,
            qkey: request.local_qkey,
            responder_resources: request.initiator_depth,
            initiator_depth: request.responder_resources,
            retry_count: request.retry_count,
            rnr_retry_count: request.rnr_retry_count,
            flow_control: request.flow_control,
            shared_receive_queue: request.shared_receive_queue,
        },
        Message::Reply(reply) => Parameters {
            queue_pair: reply.queue_pair(extended),
            qkey: reply.local_qkey,
            responder_resources: reply.initiator_depth,
            initiator_depth: reply.responder_resources,
            retry_count: 0,
            rnr_retry_count: reply.rnr_retry_count,
            flow_control: reply.flow_control,
            shared_receive_queue: reply.shared_receive_queue,
        },
        Message::LookupReply(reply) => {
            Parameters { queue_pair: reply.queue_pair, qkey: reply.qkey, ..Parameters::default() }
        }
        _ => Parameters::default(),
    }
}
