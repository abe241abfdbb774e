//! Event channels: making them, and closing them a few identifiers at a time.

use std::os::fd::BorrowedFd;

use softib_cm_protocol::{ChannelHandle, Process};
use softib_ipc::broker::DepositKey;
use softib_ipc::channel::{ClientId, DeferredReply};
use softib_ipc::event::Readiness;
use softib_ipc::field;
use zerocopy::FromZeros;

use super::{Manager, Resource, Result};
use crate::Deposit;
use crate::tables::{Channel, ChannelKey, Phase};

/// How many identifiers of closing channels one turn destroys.
const DESTROYED_PER_TURN: usize = 32;

fn deposit(channel: ChannelKey) -> DepositKey {
    DepositKey::new(Deposit::Channel as u32, channel.to_bits())
}

impl Manager<'_> {
    pub(super) fn recover_channels(&mut self) {
        for (key, channel) in self.around.tables.channels.iter() {
            self.usage.add(channel.process, Resource::Channel);
            let readiness = Readiness::recover(self.vault, deposit(key));
            self.readiness.extend(readiness.map(|readiness| (key, readiness)));
            self.stirred.push(key);
        }
    }

    pub(super) fn held_channel(
        &self,
        client: ClientId,
        handle: ChannelHandle,
    ) -> Result<ChannelKey> {
        let key = ChannelKey::from_bits(handle.0);
        if self.owns(client, key) { Ok(key) } else { Err(Resource::Channel.not_held(handle.0)) }
    }

    pub(super) fn owns(&self, client: ClientId, channel: ChannelKey) -> bool {
        self.tables.channels.get_field(channel, field!(Channel, owner)) == Some(client)
    }

    pub(super) fn create_channel(
        &mut self,
        owner: ClientId,
        process: Process,
    ) -> Result<ChannelHandle> {
        self.usage.check(process, Resource::Channel, self.settings)?;
        let channel = Channel { owner, process, ..Channel::new_zeroed() };
        let key = self.tables.channels.insert(self.step, &channel);
        let key = key.map_err(Resource::Channel.table_full())?;
        let out_of_descriptors = |_| Resource::Channel.exhausted(self.readiness.len() as u32);
        let readiness = Readiness::create(self.vault, deposit(key)).map_err(out_of_descriptors)?;
        self.tables.channels_of(owner).push_back(self.step, key);
        self.readiness.insert(key, readiness);
        self.usage.add(process, Resource::Channel);
        Ok(ChannelHandle(key.to_bits()))
    }

    pub fn descriptor_of(&self, channel: ChannelHandle) -> Option<BorrowedFd<'_>> {
        self.readiness.get(&ChannelKey::from_bits(channel.0)).map(Readiness::for_client)
    }

    /// `closer` is answered once the channel is gone.
    pub(super) fn begin_closing(
        &mut self,
        owner: ClientId,
        key: ChannelKey,
        closer: DeferredReply,
    ) {
        self.tables.channels_of(owner).remove(self.step, key);
        self.tables.channels.update(self.step, key, |channel| {
            (channel.owner, channel.closer) = (ClientId::NONE, closer);
        });
        self.tables.closing_channels().push_back(self.step, key);
    }

    pub fn client_left(&mut self, client: ClientId) {
        while let Some(key) = self.tables.channels_of(client).first() {
            self.begin_closing(client, key, DeferredReply::default());
        }
    }

    pub fn has_closing_channels(&self) -> bool {
        self.tables.closing_channels().first().is_some()
    }

    /// Goes on closing the oldest such channel. If that ends it, returns who waits for that.
    pub fn close_some(&mut self) -> Option<DeferredReply> {
        let key = self.tables.closing_channels().first()?;
        for _ in 0..DESTROYED_PER_TURN {
            let Some(id) = self.tables.ids_on(key).first() else { return self.remove_channel(key) };
            // A listener takes its whole backlog along, which is work enough for a turn.
            let is_listener = self.tables.id(id).is_some_and(|id| id.phase == Phase::LISTENING);
            self.destroy_id(id);
            if is_listener {
                break;
            }
        }
        None
    }

    fn remove_channel(&mut self, key: ChannelKey) -> Option<DeferredReply> {
        self.tables.closing_channels().remove(self.step, key);
        let channel = self.tables.channels.remove(self.step, key)?;
        self.vault.withdraw(self.step, deposit(key));
        self.readiness.remove(&key);
        self.usage.remove(channel.process, Resource::Channel);
        Some(channel.closer)
    }

    /// Makes each channel's descriptor readable exactly if events wait. This comes before the
    /// commit, so that a caller who has its reply finds the descriptor right.
    pub fn show_events(&mut self) {
        let tables = self.around.tables;
        for key in self.stirred.drain(..) {
            if let Some(readiness) = self.readiness.get_mut(&key) {
                readiness.set(tables.events_on(key).first().is_some());
            }
        }
    }
}
