//! The CM server's own interface: librdmacm's calls and events, one for one.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
pub use softib_cm_protocol::*;
use softib_ipc::channel::{CALL_TIMEOUT, CallError, Connection, Garbage};

use crate::{Host, Result};

#[derive(Debug)]
struct Shared {
    connection: Connection<ConnectionManager>,
    /// After `connection`: it may be what keeps a private fabric running.
    host: Host,
}

/// A connection to the CM server. Clones share it; all that it holds ends with the last.
#[derive(Clone, Debug)]
pub struct Client(Arc<Shared>);

impl Client {
    pub fn new(host: &Host) -> Result<Self> {
        Ok(Self(Arc::new(Shared { connection: host.connect()?, host: host.clone() })))
    }

    pub fn host(&self) -> &Host {
        &self.0.host
    }

    pub fn call<C: Call>(&self, call: C) -> Result<C::Output> {
        Ok(self.exchange(call)?.0)
    }

    pub fn create_channel(&self) -> Result<EventChannel> {
        let (handle, mut descriptors) = self.exchange(CreateChannel::default())?;
        let Some(descriptor) = descriptors.pop() else {
            self.call(DestroyChannel { channel: handle })?;
            return Err(Errno::MFILE.into());
        };
        Ok(EventChannel { client: self.clone(), handle, descriptor })
    }

    fn exchange<C: Call>(&self, call: C) -> Result<(C::Output, Vec<OwnedFd>)> {
        let answer = self.0.connection.call_with(&call.into(), &[], Some(CALL_TIMEOUT))?;
        let output = C::output(answer.reply.decode()?).ok_or(CallError::from(Garbage::Archive))?;
        Ok((output, answer.descriptors))
    }
}

/// Where identifiers' events arrive. Its descriptor is readable while events wait. Dropping it
/// destroys its identifiers.
#[derive(Debug)]
pub struct EventChannel {
    client: Client,
    handle: ChannelHandle,
    descriptor: OwnedFd,
}

impl EventChannel {
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn handle(&self) -> ChannelHandle {
        self.handle
    }

    pub fn create_id(&self, space: PortSpace, user_data: u64) -> Result<IdHandle> {
        let (channel, transport) = (self.handle, Transport::Reliable);
        self.client.call(CreateId { channel, user_data, space, transport, on_behalf_of: None })
    }

    pub fn try_next(&self) -> Result<Option<Event>> {
        self.next(Some(Duration::ZERO))
    }

    /// `None` once `timeout` has passed.
    pub fn next(&self, timeout: Option<Duration>) -> Result<Option<Event>> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            match poll(&mut [PollFd::new(self, PollFlags::IN)], left.as_ref()) {
                Ok(0) => return Ok(None),
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if let Some(event) = self.client.call(TakeEvent { channel: self.handle })? {
                return Ok(Some(event));
            }
        }
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // Without a server there is nothing left to destroy.
        let _ = self.client.call(DestroyChannel { channel: self.handle });
    }
}
