//! From the system's events to the clients'.

use rustix::io::Errno;
use softib_cm_protocol::{Event, EventKind, Refusal, RejectReason};

use super::{Manager, Waiting};
use crate::Id;
use crate::routes::translate_route;
use crate::system::{self, ConnectionEvent};

const EVENTS_PER_TURN: usize = 16;

impl Manager<'_> {
    pub fn take_system_events(&mut self) -> system::Result<()> {
        for _ in 0..EVENTS_PER_TURN {
            let Some(mut event) = self.system.next()? else { break };
            match event.request.take() {
                _ if !self.identifiers.contains_key(&event.subject) => {}
                Some(request) => self.take_request(request, event),
                None => self.follow(event),
            }
        }
        Ok(())
    }

    pub fn take_event(&mut self, channel: Id) -> Option<Event> {
        use EventKind as Kind;
        let Waiting { event, subject, listener } =
            self.channel(channel).change_events(|events| events.pop_front())?;
        // A request that its client has moved to another channel can outlive its listener.
        if let Some(counter) = self.identifiers.get_mut(&listener.unwrap_or(subject)) {
            counter.events_taken = counter.events_taken.wrapping_add(1);
            if let (Some(_), Some(backlog)) = (listener, &mut counter.backlog) {
                *backlog += 1;
            }
        }
        if matches!(
            event.kind,
            Kind::ESTABLISHED
                | Kind::REJECTED
                | Kind::UNREACHABLE
                | Kind::CONNECT_ERROR
                | Kind::DISCONNECTED
        ) {
            self.release_notifications(subject);
        }
        Some(Event { details: self.system_of(subject).details(), ..event })
    }

    /// A failure that the system has reported otherwise than by an event.
    pub fn report(&mut self, subject: Id, kind: EventKind, errno: Errno) {
        let (request, parameters, route, private_data) = Default::default();
        let status = -errno.raw_os_error();
        self.enqueue(
            subject,
            None,
            ConnectionEvent { kind, subject, request, status, parameters, route, private_data },
        );
    }

    /// A request that cannot be taken is dropped, which rejects it.
    fn take_request(&mut self, request: system::Identifier, event: ConnectionEvent) {
        let listener = &self.identifiers[&event.subject];
        let (channel, user_data) = (listener.channel, listener.user_data);
        let Some(backlog) = listener.backlog.and_then(|backlog| backlog.checked_sub(1)) else {
            return;
        };
        if self.is_foreign(&request) {
            return;
        }
        match self.adopt(request, channel, user_data) {
            Ok(id) => {
                self.identifier(event.subject).backlog = Some(backlog);
                self.enqueue(id, Some(event.subject), event);
            }
            Err(refusal) => {
                self.explain(self.channels[&channel].process, &refusal, "a request was rejected")
            }
        }
    }

    /// Does what the server owes a connection at this event, and then passes it on.
    fn follow(&mut self, mut event: ConnectionEvent) {
        let id = event.subject;
        match event.kind {
            EventKind::ADDRESS_RESOLVED if self.is_foreign(&self.identifiers[&id].system) => {
                (event.kind, event.status) =
                    (EventKind::ADDRESS_ERROR, -Errno::NODEV.raw_os_error());
            }
            EventKind::CONNECT_RESPONSE if self.has_connected_loan(id) => {
                (event.kind, event.status) = match self.complete_for_lender(id) {
                    Ok(()) => (EventKind::ESTABLISHED, 0),
                    Err(refusal) => (EventKind::CONNECT_ERROR, -refusal.errno().raw_os_error()),
                };
            }
            EventKind::DISCONNECTED if self.has_connected_loan(id) => {
                self.flush(id);
                let _it_was_this_end_that_began = self.system_of(id).disconnect();
            }
            EventKind::REJECTED | EventKind::UNREACHABLE | EventKind::CONNECT_ERROR => {
                self.flush(id)
            }
            _ => {}
        }
        self.enqueue(id, None, event);
    }

    /// Answers a reply in the lender's place.
    fn complete_for_lender(&mut self, id: Id) -> Result<(), Refusal> {
        let outcome =
            self.make_ready(id, None).and_then(|()| Ok(self.system_of(id).establish()?));
        outcome.inspect_err(|refusal| {
            let process = self.channels[&self.identifiers[&id].channel].process;
            self.explain(process, refusal, "a connection cannot be made ready");
            let _the_peer_has_given_up = self.system_of(id).reject(RejectReason::CONSUMER, &[]);
            self.flush(id);
        })
    }

    fn enqueue(&mut self, subject: Id, listener: Option<Id>, given: ConnectionEvent) {
        let ConnectionEvent { kind, status, parameters, route, private_data, .. } = given;
        let identifier = &self.identifiers[&subject];
        let event = Event {
            kind,
            id: identifier.handle,
            user_data: identifier.user_data,
            status,
            parameters,
            route: translate_route(&self.adapter, route),
            private_data,
            details: identifier.system.details(),
            transitions: Vec::new(),
        };
        let channel = identifier.channel;
        self.channel(channel)
            .change_events(|events| events.push_back(Waiting { event, subject, listener }));
    }
}
