//! The stored connections to the CM and HCA servers, and their events.
//!
//! A call here outlives a refusal of the request that made it, and is repeated byte for byte when
//! an interrupted turn runs again. So none may hold the time, or depend on the order of a hash map.

use std::error::Error;
use std::os::fd::{AsFd, OwnedFd};

use softib_cm_protocol::{self as cm, ChannelHandle, ConnectionManager};
use softib_hca_protocol::{self as hca, Hca};
use softib_ipc::broker::Vault;
use softib_ipc::channel::{CALL_TIMEOUT, ConnectionPosition, StoredConnection};
use softib_ipc::event::StoredEventReceiver;
use softib_ipc::store::{Layout, Step, Value};

use crate::Deposit;

/// What the connections keep in the store.
pub struct Positions {
    cm: Value<ConnectionPosition>,
    hca: Value<ConnectionPosition>,
    hca_events: Value<u64>,
    /// Zero until both queues of events exist.
    channel: Value<ChannelHandle>,
}

impl Positions {
    pub fn new(layout: &mut Layout) -> Self {
        Self {
            cm: layout.value(),
            hca: layout.value(),
            hca_events: layout.value(),
            channel: layout.value(),
        }
    }
}

pub struct Neighbours<'a> {
    step: &'a Step<'a>,
    cm: StoredConnection<ConnectionManager>,
    hca: StoredConnection<Hca>,
    /// The one channel of all the server's identifiers.
    pub channel: ChannelHandle,
    /// Readable while the channel has events.
    pub cm_events: OwnedFd,
    pub hca_events: StoredEventReceiver<hca::Event>,
}

impl<'a> Neighbours<'a> {
    pub fn open(
        step: &'a Step<'a>,
        vault: &Vault,
        stored: Positions,
    ) -> Result<Self, Box<dyn Error>> {
        let cm = StoredConnection::open(vault, Deposit::CmServer.key(0), 0, stored.cm)?;
        let hca = StoredConnection::<Hca>::open(vault, Deposit::HcaServer.key(0), 0, stored.hca)?;
        let (cm_key, hca_key) = (Deposit::CmEvents.key(0), Deposit::HcaEvents.key(0));
        let (cm_events, hca_events) = if stored.channel.get() == ChannelHandle::default() {
            let (channel, descriptor) = create_channel(step, &cm)?;
            stored.channel.set(step, &channel);
            vault.deposit(cm_key, &[descriptor.as_fd()])?;
            let answer = hca.call_with(step, &hca::Subscribe.into(), &[], Some(CALL_TIMEOUT))?;
            answer.reply.decode()?;
            let (head, descriptors) = (stored.hca_events, answer.descriptors);
            (descriptor, StoredEventReceiver::create(step, vault, hca_key, head, descriptors)?)
        } else {
            let [descriptor] = vault.claim_array(cm_key).ok_or("the event channel is lost")?;
            (descriptor, StoredEventReceiver::recover(vault, hca_key, stored.hca_events)?)
        };
        Ok(Self { step, cm, hca, channel: stored.channel.get(), cm_events, hca_events })
    }

    pub fn cm<C: cm::Call>(&self, call: C) -> Result<C::Output, cm::Refusal> {
        let answer = self.cm.call(self.step, &call.into()).map_err(cm::Refusal::invalid)?;
        C::output(answer.decode()?).ok_or(cm::Refusal::Malformed)
    }

    pub fn hca<C: hca::Call>(&self, call: C) -> Result<C::Output, Box<dyn Error>> {
        let answer = self.hca.call(self.step, &call.into())?;
        Ok(C::output(answer.decode()?).ok_or(hca::Refusal::Malformed)?)
    }

    /// Ends an identifier's connection, or rejects its request.
    pub fn destroy(&self, id: cm::IdHandle) {
        if id != cm::IdHandle::default() {
            // This fails only once the CM server is gone for good, and the identifier with it.
            let _ = self.cm(cm::DestroyId { id });
        }
    }
}

fn create_channel(
    step: &Step<'_>,
    cm: &StoredConnection<ConnectionManager>,
) -> Result<(ChannelHandle, OwnedFd), Box<dyn Error>> {
    let request = cm::CreateChannel::default().into();
    let mut answer = cm.call_with(step, &request, &[], Some(CALL_TIMEOUT))?;
    let channel = <cm::CreateChannel as cm::Call>::output(answer.reply.decode()?);
    Ok(channel.zip(answer.descriptors.pop()).ok_or(cm::Refusal::Malformed)?)
}
