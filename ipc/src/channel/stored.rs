//! A server's end of a channel to another server.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::RecvFlags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::caller::{Caller, answer, call_at};
use super::{Answer, CALL_TIMEOUT, CallError, ConnectError, Protocol};
use crate::broker::{DepositKey, Vault};
use crate::ring::{Frame, frame_size};
use crate::store::{Publish, Step, Value};
use crate::{Received, lock, socket};

/// What a [`StoredConnection`] keeps in the store: 16 bytes, aligned to 8.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ConnectionPosition {
    request_tail: u64,
    reply_head: u64,
}

struct State {
    /// The end of the requests that have been written, those of `orphans` included.
    written: u64,
    /// Requests from here on must stay in the ring, for a successor to recognise.
    committed: u64,
    /// The requests that an interrupted step had sent.
    orphans: VecDeque<Frame>,
    /// Parcels that have been looked at, and leave the socket when the step commits.
    peeked_parcels: usize,
}

struct Shared {
    caller: Caller,
    position: Value<ConnectionPosition>,
    state: Mutex<State>,
}

/// A connection that outlives the restart of its own process, as well as the other server's.
///
/// Its place in the rings commits with the step. When an interrupted step runs again and makes the
/// same calls, they are not sent a second time: it gets the replies of the first run. Calls of the
/// first run that the second does not repeat, byte for byte, keep their effect.
///
/// The rings are that record, so one step's requests must fit in a ring, and its replies in three
/// quarters of one. A long run of calls needs a [`Step::checkpoint`] now and then.
pub struct StoredConnection<P> {
    shared: Arc<Shared>,
    vault: Vault,
    key: DepositKey,
    protocol: PhantomData<fn() -> P>,
}

impl<P: Protocol> StoredConnection<P> {
    /// Resumes the connection that is deposited under `key`, or else makes one as `host`.
    ///
    /// A new connection needs `position` to be all zero. Nothing else may write it.
    pub fn open(
        vault: &Vault,
        key: DepositKey,
        host: u32,
        position: Value<ConnectionPosition>,
    ) -> Result<Self, ConnectError> {
        let descriptors = match vault.claim_array(key) {
            Some(descriptors) => descriptors,
            None => vault.connect(key, P::SERVICE, host, P::RING_SIZE)?,
        };
        let caller = Caller::open::<P>(descriptors, Some(vault.heartbeat()))?;
        socket::peek_from_start(&caller.wires.socket)?;
        let committed = position.get().request_tail;
        let mut state =
            State { written: committed, committed, orphans: VecDeque::new(), peeked_parcels: 0 };
        while let Ok(Some(frame)) = caller.wires.requests.read(state.written) {
            state.written = frame.end;
            state.orphans.push_back(frame);
        }
        let shared = Arc::new(Shared { caller, position, state: Mutex::new(state) });
        shared.publish();
        shared.caller.wires.wake_server();
        Ok(Self { shared, vault: vault.clone(), key, protocol: PhantomData })
    }

    /// Sends a request and waits for its reply, for at most [`CALL_TIMEOUT`].
    pub fn call(
        &self,
        step: &Step<'_>,
        request: &P::Request,
    ) -> Result<Received<P::Reply>, CallError> {
        Ok(self.call_with(step, request, &[], Some(CALL_TIMEOUT))?.reply)
    }

    /// A call with descriptors in either direction, and a timeout of its own, or none.
    pub fn call_with(
        &self,
        step: &Step<'_>,
        request: &P::Request,
        descriptors: &[BorrowedFd<'_>],
        timeout: Option<Duration>,
    ) -> Result<Answer<P::Reply>, CallError> {
        let Shared { caller, position, state } = &*self.shared;
        let mut state = lock(state);
        let call = self.write(step, &mut state, request, descriptors, true)?;
        caller.publish(state.written);
        let frame = caller.wait(timeout, || {
            while let Some(frame) = caller.wires.replies.read(position.get().reply_head)? {
                position.set_lasting(
                    step,
                    &ConnectionPosition { reply_head: frame.end, ..position.get() },
                );
                if { frame.label.call } == call {
                    return Ok(Some(frame));
                }
            }
            Ok(None)
        })?;
        // The reply may hand over work that began elsewhere, such as an event that was waiting.
        frame.label.trace.resume();
        let mut descriptors = Vec::new();
        if frame.label.parcel != 0 {
            descriptors = caller
                .wires
                .find_parcel(frame.label.parcel, RecvFlags::PEEK, || state.peeked_parcels += 1)?;
            state.peeked_parcels += 1;
        }
        answer(frame.payload, descriptors)
    }

    /// Sends a request that has no reply, when the step ends or ahead of its next call.
    pub fn post(&self, step: &Step<'_>, request: &P::Request) -> Result<(), CallError> {
        self.write(step, &mut lock(&self.shared.state), request, &[], false).map(drop)
    }

    /// Whether the other service has ended the connection, or is gone for good.
    pub fn is_closed(&self) -> bool {
        self.shared.caller.is_closed()
    }

    /// Ends the connection when the step commits. Merely dropping it leaves it deposited.
    pub fn close(self, step: &Step<'_>) {
        self.vault.withdraw(step, self.key);
    }

    /// Writes the request unless an interrupted step has sent it, and returns its call ID.
    fn write(
        &self,
        step: &Step<'_>,
        state: &mut State,
        request: &P::Request,
        descriptors: &[BorrowedFd<'_>],
        wants_reply: bool,
    ) -> Result<u64, CallError> {
        let Shared { caller, position, .. } = &*self.shared;
        let payload = caller.encode(request)?;
        let is_same =
            |orphan: &Frame| *orphan.payload == *payload && (orphan.label.call != 0) == wants_reply;
        let (call, request_tail) =
            match std::iter::from_fn(|| state.orphans.pop_front()).find(is_same) {
                Some(orphan) => (orphan.label.call, orphan.end),
                None => {
                    let call = if wants_reply { call_at(state.written) } else { 0 };
                    state.written = self.append(state, call, &payload, descriptors)?;
                    (call, state.written)
                }
            };
        position.set_lasting(step, &ConnectionPosition { request_tail, ..position.get() });
        step.publish_at_end(&self.shared);
        Ok(call)
    }

    fn append(
        &self,
        state: &State,
        call: u64,
        payload: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<u64, CallError> {
        let caller = &self.shared.caller;
        let (requests, size) = (&caller.wires.requests, frame_size(payload.len()));
        let uncommitted = state.written - state.committed + size;
        if uncommitted > requests.size() {
            return Err(CallError::TooLarge {
                size: uncommitted as usize,
                max: requests.size() as usize,
            });
        }
        caller.wait(Some(CALL_TIMEOUT), || match requests.room(state.written)? >= size {
            true => caller.write(state.written, call, payload, descriptors),
            false => Ok(None),
        })
    }
}

impl Publish for Shared {
    fn publish(&self) {
        let mut state = lock(&self.state);
        let position = self.position.get();
        state.committed = position.request_tail;
        for _ in 0..std::mem::take(&mut state.peeked_parcels) {
            self.caller.wires.discard_parcel();
        }
        let requests = &self.caller.wires.requests;
        requests.publish(state.written);
        self.caller
            .release(position.reply_head, requests.room(state.written) != Ok(requests.size()));
    }
}
