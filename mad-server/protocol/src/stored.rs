//! A server's connection to the MAD server.

use std::os::fd::{AsFd, BorrowedFd};

use softib_ipc::broker::{DepositKey, Vault};
use softib_ipc::channel::{CALL_TIMEOUT, ConnectionPosition, StoredConnection};
use softib_ipc::event::StoredEventReceiver;
use softib_ipc::field;
use softib_ipc::store::{Step, Value};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::client::BATCH;
use crate::*;

/// What a [`StoredClient`] keeps in the store. Nothing else may write it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoredPosition {
    connection: ConnectionPosition,
    event_head: u64,
    is_open: u64,
}

/// What it sends and takes belongs to the caller's step, so each MAD is sent once and dealt with
/// once, whichever of the two servers is killed. It receives single MADs, not long messages.
/// Its descriptor is readable while events wait.
pub struct StoredClient {
    connection: StoredConnection<MadService>,
    events: StoredEventReceiver<Event>,
}

impl StoredClient {
    /// Connects, or resumes a predecessor's connection with its agents. It deposits descriptors
    /// under keys of `deposit_kind`.
    pub fn open(
        step: &Step<'_>,
        vault: &Vault,
        deposit_kind: u32,
        position: &Value<StoredPosition>,
    ) -> Result<Self, MadError> {
        let [channel_key, queue_key] = [0, 1].map(|id| DepositKey::new(deposit_kind, id));
        let connection = StoredConnection::open(
            vault,
            channel_key,
            0,
            position.field(field!(StoredPosition, connection)),
        )?;
        let (head, is_open) = (
            position.field(field!(StoredPosition, event_head)),
            position.field(field!(StoredPosition, is_open)),
        );
        if is_open.get() != 0 {
            return Ok(Self {
                connection,
                events: StoredEventReceiver::recover(vault, queue_key, head)?,
            });
        }
        let answer = connection.call_with(step, &Request::Open, &[], Some(CALL_TIMEOUT))?;
        let reply: Result<Reply, Refusal> = answer.reply.decode();
        reply?;
        let events = StoredEventReceiver::create(step, vault, queue_key, head, answer.descriptors)?;
        is_open.set(step, &1);
        Ok(Self { connection, events })
    }

    /// The caller stores the handle in the same step.
    pub fn register(
        &self,
        step: &Step<'_>,
        registration: &Registration,
    ) -> Result<Registered, MadError> {
        match self.connection.call(step, &Request::Register(*registration))?.decode()? {
            Reply::Registered(registered) => Ok(registered),
            _ => Err(MadError::UnexpectedReply),
        }
    }

    pub fn send(&self, step: &Step<'_>, outgoing: Outgoing) -> Result<(), MadError> {
        Ok(self.connection.post(step, &Request::Send(vec![outgoing]))?)
    }

    /// Sends MADs in order and in batches. One step's requests must fit in the channel, so it
    /// commits the step between two batches.
    pub fn send_all(
        &self,
        step: &Step<'_>,
        mads: impl IntoIterator<Item = Outgoing>,
    ) -> Result<(), MadError> {
        let mut mads = mads.into_iter().peekable();
        while mads.peek().is_some() {
            self.connection.post(step, &Request::Send(mads.by_ref().take(BATCH).collect()))?;
            if mads.peek().is_some() {
                step.checkpoint();
            }
        }
        Ok(())
    }

    /// Takes back the part of a long message that an interrupted [`Self::send_all`] has sent.
    pub fn abandon_message(&self, step: &Step<'_>) -> Result<(), MadError> {
        Ok(self.connection.post(step, &Request::AbandonMessage)?)
    }

    /// Announces a subnet manager on `port`, for as long as the service lives.
    pub fn claim_manager_port(&self, step: &Step<'_>, port: PortId) -> Result<(), MadError> {
        self.connection.call(step, &Request::ClaimManagerPort(port))?.decode()?;
        Ok(())
    }

    /// The next event, if one waits.
    pub fn receive(&self, step: &Step<'_>) -> Result<Option<Event>, MadError> {
        let Some(event) = self.events.pop(step)?.map(|event| event.decode()) else {
            return Ok(None);
        };
        if event.pauses != 0 {
            self.connection.post(step, &Request::Resume)?;
        }
        Ok(Some(event))
    }

    /// Whether no event waits. It makes no system call.
    pub fn is_idle(&self) -> bool {
        self.events.is_empty()
    }
}

impl AsFd for StoredClient {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
