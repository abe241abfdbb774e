//! What both kinds of client do: wait for the server, and notice that it is gone.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rkyv::util::AlignedVec;
use rustix::io::Errno;

use super::wires::Wires;
use super::{Answer, CallError, Garbage, Protocol};
use crate::broker::Heartbeat;
use crate::memory::futex::{self, Wakeup};
use crate::memory::{MemoryError, clock};
use crate::ring::{Label, Spinner, bell};
use crate::{Message, Received, Trace, message, socket};

/// A futex does not report a dead supervisor, so a waiting client looks at its socket this often.
const PATROL: Duration = Duration::from_millis(100);

pub(super) struct Caller {
    pub wires: Wires,
    service: &'static str,
    spinner: Spinner,
    /// A server that waits for another is not itself stalled.
    heartbeat: Option<Arc<Heartbeat>>,
}

/// The call ID of the request at `position`.
pub(super) fn call_at(position: u64) -> u64 {
    position + 1
}

pub(super) fn answer<R: Message>(
    payload: AlignedVec,
    descriptors: Vec<OwnedFd>,
) -> Result<Answer<R>, CallError> {
    Ok(Answer { reply: Received::check(payload).ok_or(Garbage::Archive)?, descriptors })
}

impl Caller {
    pub fn open<P: Protocol>(
        descriptors: [OwnedFd; 3],
        heartbeat: Option<Arc<Heartbeat>>,
    ) -> Result<Self, MemoryError> {
        let wires = Wires::open(descriptors, P::RING_SIZE)?;
        Ok(Self { wires, service: P::SERVICE, spinner: Spinner::default(), heartbeat })
    }

    pub fn encode(&self, request: &impl Message) -> Result<AlignedVec, CallError> {
        let payload = message::encode(request);
        let (size, max) = (payload.len(), self.wires.requests.max_payload());
        if size > max { Err(CallError::TooLarge { size, max }) } else { Ok(payload) }
    }

    /// Sends the descriptors and writes the frame, for which the ring has room, without publishing
    /// it. Returns its end, or nothing while the socket is full.
    pub fn write(
        &self,
        tail: u64,
        call: u64,
        payload: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Option<u64>, CallError> {
        match self.wires.send_parcel(descriptors) {
            Ok(parcel) => {
                let label = Label { call, parcel, trace: Trace::current() };
                Ok(Some(self.wires.requests.write(tail, label, payload)))
            }
            Err(Errno::AGAIN) => Ok(None),
            Err(Errno::PIPE | Errno::CONNRESET) => Err(self.closed()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn publish(&self, tail: u64) {
        self.wires.requests.publish(tail);
        self.wires.notify_server();
    }

    /// Frees the replies before `head`. The server may have held requests back for lack of room.
    pub fn release(&self, head: u64, requests_may_wait: bool) {
        self.wires.replies.release(head);
        if requests_may_wait {
            self.wires.notify_server();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.wires.is_closed() || socket::is_hung_up(&self.wires.socket)
    }

    pub fn closed(&self) -> CallError {
        CallError::Closed { service: self.service }
    }

    /// Repeats `attempt`, sleeping while the server does nothing, until it yields a value.
    pub fn wait<T>(
        &self,
        timeout: Option<Duration>,
        mut attempt: impl FnMut() -> Result<Option<T>, CallError>,
    ) -> Result<T, CallError> {
        let mut outcome = attempt().transpose();
        if outcome.is_none() {
            self.spinner.spin(|| {
                outcome = attempt().transpose();
                outcome.is_some()
            });
        }
        outcome.unwrap_or_else(|| self.sleep(timeout.map_or(u64::MAX, clock::after), attempt))
    }

    fn sleep<T>(
        &self,
        deadline: u64,
        mut attempt: impl FnMut() -> Result<Option<T>, CallError>,
    ) -> Result<T, CallError> {
        let client_bell = &self.wires.control.client_bell;
        let mut hung_up = false;
        loop {
            let armed = bell::arm(client_bell);
            // Read before the attempt, so that a last reply is not missed.
            let closed = hung_up || self.wires.is_closed();
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            let left = clock::until(deadline);
            if closed {
                return Err(self.closed());
            } else if left.is_zero() {
                return Err(CallError::TimedOut { service: self.service });
            }
            if futex::wait(client_bell, armed, Some(left.min(PATROL))) != Wakeup::Woken {
                hung_up = socket::is_hung_up(&self.wires.socket);
                self.heartbeat.iter().for_each(|heartbeat| heartbeat.keep_beating());
            } else if let Some(value) = attempt()? {
                return Ok(value);
            }
        }
    }
}
