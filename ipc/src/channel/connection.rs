//! An application's end of a channel.

use std::marker::PhantomData;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rkyv::util::AlignedVec;
use rustix::net::RecvFlags;

use super::caller::{Caller, answer, call_at};
use super::{CallError, ConnectError, Protocol};
use crate::ring::frame_size;
use crate::{Received, broker, lock, socket};

/// How long a call waits unless told otherwise. It spans many restarts of a server.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// A reply, and the descriptors that came with it.
pub struct Answer<R> {
    pub reply: Received<R>,
    pub descriptors: Vec<OwnedFd>,
}

type Delivery = (AlignedVec, Vec<OwnedFd>);

#[derive(Default)]
struct State {
    request_tail: u64,
    reply_head: u64,
    /// The calls that threads wait for. Whichever thread reads a reply leaves it here.
    calls: Vec<(u64, Option<Delivery>)>,
}

/// A connection to a service, which any number of threads may use at once.
///
/// A restart of the server only delays a call. The connection ends when it is dropped, or when its
/// process ends or calls `exec`. It starts no thread and handles no signal.
pub struct Connection<P> {
    caller: Caller,
    owner: u32,
    state: Mutex<State>,
    protocol: PhantomData<fn() -> P>,
}

fn this_process() -> u32 {
    rustix::process::getpid().as_raw_nonzero().get() as u32
}

impl<P: Protocol> Connection<P> {
    /// Asks the broker that listens at `broker` for a channel, as a program on `host`.
    pub fn connect(broker: &Path, host: u32) -> Result<Self, ConnectError> {
        let descriptors = broker::introduce(broker, P::SERVICE, host, P::RING_SIZE)?;
        let caller = Caller::open::<P>(descriptors, None)?;
        Ok(Self { caller, owner: this_process(), state: Mutex::default(), protocol: PhantomData })
    }

    /// Sends a request and waits for its reply, for at most [`CALL_TIMEOUT`].
    pub fn call(&self, request: &P::Request) -> Result<Received<P::Reply>, CallError> {
        Ok(self.call_with(request, &[], Some(CALL_TIMEOUT))?.reply)
    }

    /// A call with descriptors in either direction, and a timeout of its own, or none.
    pub fn call_with(
        &self,
        request: &P::Request,
        descriptors: &[BorrowedFd<'_>],
        timeout: Option<Duration>,
    ) -> Result<Answer<P::Reply>, CallError> {
        self.check_usable()?;
        let payload = self.caller.encode(request)?;
        let mut sent = None;
        let delivery = self.caller.wait(timeout, || {
            let mut state = lock(&self.state);
            self.collect_replies(&mut state)?;
            let Some(call) = sent else {
                sent = self.try_call(&mut state, &payload, descriptors)?;
                return Ok(None);
            };
            let answered =
                state.calls.iter().position(|(id, reply)| *id == call && reply.is_some());
            Ok(answered.and_then(|index| state.calls.swap_remove(index).1))
        });
        let (payload, descriptors) = delivery
            .inspect_err(|_| lock(&self.state).calls.retain(|(id, _)| Some(*id) != sent))?;
        answer(payload, descriptors)
    }

    /// Sends a request that has no reply. It waits only while the ring is full.
    pub fn post(&self, request: &P::Request) -> Result<(), CallError> {
        self.post_all([request])
    }

    /// Posts requests in order, and wakes the server once for all of them.
    pub fn post_all<R: std::borrow::Borrow<P::Request>>(
        &self,
        requests: impl IntoIterator<Item = R>,
    ) -> Result<(), CallError> {
        self.check_usable()?;
        let posted = requests.into_iter().try_for_each(|request| {
            let payload = self.caller.encode(request.borrow())?;
            self.caller.wait(Some(CALL_TIMEOUT), || {
                let mut state = lock(&self.state);
                if self.try_write(&mut state, 0, &payload, &[])? {
                    return Ok(Some(()));
                }
                self.caller.publish(state.request_tail);
                self.collect_replies(&mut state).map(|()| None)
            })
        });
        self.caller.publish(lock(&self.state).request_tail);
        posted
    }

    fn check_usable(&self) -> Result<(), CallError> {
        if self.is_inherited() {
            Err(CallError::Forked { owner: self.owner })
        } else if self.caller.wires.is_closed() {
            Err(self.caller.closed())
        } else {
            Ok(())
        }
    }

    fn try_call(
        &self,
        state: &mut State,
        payload: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<Option<u64>, CallError> {
        let call = call_at(state.request_tail);
        let written = self.try_write(state, call, payload, descriptors)?;
        if written {
            state.calls.push((call, None));
        }
        self.caller.publish(state.request_tail);
        Ok(written.then_some(call))
    }

    fn try_write(
        &self,
        state: &mut State,
        call: u64,
        payload: &[u8],
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<bool, CallError> {
        if self.caller.wires.requests.room(state.request_tail)? < frame_size(payload.len()) {
            return Ok(false);
        }
        let end = self.caller.write(state.request_tail, call, payload, descriptors)?;
        Ok(end.map(|end| state.request_tail = end).is_some())
    }

    /// Hands each waiting reply to its call. Replies to calls that timed out are dropped.
    fn collect_replies(&self, state: &mut State) -> Result<(), CallError> {
        let wires = &self.caller.wires;
        while let Some(frame) = wires.replies.read(state.reply_head)? {
            state.reply_head = frame.end;
            let call = frame.label.call;
            let was_last_request =
                wires.requests.room(state.request_tail)? == wires.requests.size();
            self.caller.release(frame.end, !was_last_request);
            let descriptors = match frame.label.parcel {
                0 => Vec::new(),
                parcel => wires.find_parcel(parcel, RecvFlags::empty(), || {})?,
            };
            if let Some((_, slot @ None)) = state.calls.iter_mut().find(|(id, _)| *id == call) {
                *slot = Some((frame.payload, descriptors));
            }
        }
        Ok(())
    }
}

impl<P> Connection<P> {
    /// Whether this is a forked child's copy, which it can only drop.
    pub fn is_inherited(&self) -> bool {
        self.owner != this_process()
    }

    /// Whether the service has ended the connection, or it or its supervisor is gone for good.
    pub fn is_closed(&self) -> bool {
        self.caller.is_closed()
    }

    /// The process that made the channel, unless it is outside this one's PID namespace.
    pub fn supervisor(&self) -> Option<rustix::process::Pid> {
        rustix::process::Pid::from_raw(socket::peer(&self.caller.wires.socket).ok()?.pid)
    }

    /// Ends the connection now, and fails the calls that wait. A forked child ends nothing.
    pub fn close(&self) {
        if !self.is_inherited() {
            socket::hang_up(&self.caller.wires.socket);
        }
    }
}

impl<P> Drop for Connection<P> {
    fn drop(&mut self) {
        // Closing would not do: a forked child may hold a copy of the socket.
        self.close();
    }
}

impl<P: Protocol> std::fmt::Debug for Connection<P> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Connection").field(&P::SERVICE).finish()
    }
}
