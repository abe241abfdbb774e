//! A server's end of one channel.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::net::RecvFlags;

use super::roster::{Roster, client_id};
use super::wires::Wires;
use super::{Badge, ClientId, DeferredReply, Departure, Garbage, Protocol, ReplyTo, Request};
use crate::broker::Introduction;
use crate::memory::MemoryError;
use crate::ring::{Label, bell, frame_size};
use crate::store::{Publish, Step, Value};
use crate::{Received, Trace};

struct Shared {
    wires: Wires,
    request_head: Value<u64>,
    reply_tail: Value<u64>,
}

impl Publish for Shared {
    fn publish(&self) {
        self.wires.requests.release(self.request_head.get());
        self.wires.replies.publish(self.reply_tail.get());
        self.wires.notify_client();
    }

    fn goes_last(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Present,
    /// It has hung up. What it had sent by then, up to this position, is still served.
    Leaving {
        last: u64,
    },
    Gone(Departure),
}

pub(super) struct Peer {
    pub id: ClientId,
    pub serial: u64,
    pub badge: Badge,
    /// Whether the endpoint looks at the ring by itself, so that the client need not ring.
    pub is_active: bool,
    presence: Presence,
    shared: Arc<Shared>,
}

impl Peer {
    pub fn open<P: Protocol>(
        introduction: Introduction,
        roster: &Roster,
        seat: u32,
    ) -> Result<Self, MemoryError> {
        let Introduction { serial, badge, descriptors } = introduction;
        let wires = Wires::open(descriptors, P::RING_SIZE)?;
        let presence = if wires.is_closed() {
            Presence::Gone(Departure::Dismissed)
        } else {
            Presence::Present
        };
        let shared = Shared {
            wires,
            request_head: roster.request_head(seat),
            reply_tail: roster.reply_tail(seat),
        };
        Ok(Self {
            id: client_id(seat, serial),
            serial,
            badge,
            is_active: false,
            presence,
            shared: Arc::new(shared),
        })
    }

    /// Shows the client whatever a predecessor committed and did not live to publish.
    pub fn republish(&self) {
        self.shared.publish();
        self.shared.wires.wake_client();
    }

    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.shared.wires.doorbell.as_fd()
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.shared.wires.socket.as_fd()
    }

    pub fn note_hang_up(&mut self) {
        if self.presence == Presence::Present {
            self.presence = Presence::Leaving { last: self.shared.wires.requests.tail() };
        }
    }

    pub fn dismiss(&mut self, cause: Departure) {
        if !self.is_gone() {
            self.presence = Presence::Gone(cause);
            self.shared.wires.close();
        }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.presence, Presence::Gone(_))
    }

    /// Whether [`take`](Self::take) has something to say.
    pub fn has_work(&self) -> bool {
        self.presence != Presence::Present
            || self.shared.wires.requests.tail() != self.shared.request_head.get()
                && self.can_be_answered() != Ok(false)
    }

    /// Asks the client to ring for its next request, and tells whether it is safe to look away.
    pub fn rest(&self) -> bool {
        bell::arm(&self.shared.wires.control.server_bell);
        !self.has_work()
    }

    /// Takes the next request, or says why there will be no more.
    pub fn take<P: Protocol>(&mut self, step: &Step<'_>) -> Result<Option<Request<P>>, Departure> {
        let outcome = match self.presence {
            Presence::Gone(cause) => Err(cause),
            Presence::Present => self.read(step).map_err(Departure::from),
            Presence::Leaving { last } if self.shared.request_head.get() >= last => {
                Err(Departure::Left)
            }
            Presence::Leaving { .. } => {
                self.read(step).ok().flatten().map(Some).ok_or(Departure::Left)
            }
        };
        outcome.inspect_err(|&cause| self.dismiss(cause))
    }

    pub fn reply(
        &self,
        step: &Step<'_>,
        call: u64,
        payload: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(), Departure> {
        let Shared { wires, reply_tail, .. } = &*self.shared;
        let (size, max) = (payload.len(), wires.replies.max_payload());
        if size > max {
            return Err(Departure::ReplyTooLarge { size, max });
        }
        if wires.replies.room(reply_tail.get())? < frame_size(size) {
            return Err(Departure::Deaf);
        }
        let parcel = wires.send_parcel(descriptors).map_err(|error| match error {
            rustix::io::Errno::PIPE | rustix::io::Errno::CONNRESET => Departure::Left,
            _ => Departure::Deaf,
        })?;
        let label = Label { call, parcel, trace: Trace::current() };
        reply_tail.set(step, &wires.replies.write(reply_tail.get(), label, payload));
        step.publish_at_end(&self.shared);
        Ok(())
    }

    /// A request waits in its ring until the largest reply would fit.
    fn can_be_answered(&self) -> Result<bool, Garbage> {
        let replies = &self.shared.wires.replies;
        Ok(replies.room(self.shared.reply_tail.get())? >= frame_size(replies.max_payload()))
    }

    fn read<P: Protocol>(&self, step: &Step<'_>) -> Result<Option<Request<P>>, Garbage> {
        let Shared { wires, request_head, .. } = &*self.shared;
        if !self.can_be_answered()? {
            return Ok(None);
        }
        let Some(frame) = wires.requests.read(request_head.get())? else { return Ok(None) };
        let message = Received::check(frame.payload).ok_or(Garbage::Archive)?;
        let mut descriptors = Vec::new();
        if frame.label.parcel != 0 {
            // The parcel stays in the socket until the commit, in case the step must run again.
            descriptors = wires
                .find_parcel(frame.label.parcel, RecvFlags::PEEK, || wires.discard_parcel())?;
            let shared = self.shared.clone();
            step.after_commit(move || shared.wires.discard_parcel());
        }
        request_head.set_lasting(step, &frame.end);
        step.publish_at_end(&self.shared);
        let reply_to = ReplyTo(DeferredReply { client: self.id, call: frame.label.call });
        self.begin_trace::<P>(frame.label, frame.end);
        tracing::debug!("{message:?}");
        Ok(Some(Request { client: self.id, message, descriptors, reply_to }))
    }

    /// Only a service is believed when it says that its request follows from another.
    fn begin_trace<P: Protocol>(&self, Label { trace, .. }: Label, position: u64) {
        let from = self.badge.service.as_deref();
        let is_sequel = from.is_some() && trace != Trace::NONE;
        let trace = if is_sequel { trace } else { Trace::of_request(self.serial, position) };
        let (host, pid) = from.is_none().then_some((self.badge.host, self.badge.pid)).unzip();
        trace.enter(|| tracing::debug_span!("request", %trace, to = P::SERVICE, from, host, pid));
    }
}
