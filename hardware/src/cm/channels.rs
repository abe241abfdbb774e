//! The lives of channels and identifiers.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use rustc_hash::FxHashSet;
use softib_cm_protocol::{ChannelHandle, CreateId, IdHandle, PortSpace, Process, Transport};
use softib_ipc::channel::ClientId;
use softib_ipc::event::Readiness;

use super::dispatch::unsupported;
use super::{Channel, Identifier, Manager, Result, Waiting};
use crate::{Id, system};

impl Manager<'_> {
    pub fn channel(&mut self, id: Id) -> &mut Channel {
        self.channels.get_mut(&id).expect("a channel outlives its handle and its members")
    }

    pub fn identifier(&mut self, id: Id) -> &mut Identifier {
        self.identifiers.get_mut(&id).expect("an identifier outlives its handle and its events")
    }

    pub fn system_of(&mut self, id: Id) -> &mut system::Identifier {
        &mut self.identifier(id).system
    }

    pub fn create_channel(&mut self, holder: ClientId, process: Process) -> Result<ChannelHandle> {
        let readiness = Readiness::transient()
            .map_err(|errno| system::Failure { call: "socketpair", errno })?;
        let (id, handle) = self.admit::<Channel>(holder)?;
        let (events, members) = Default::default();
        self.channels.insert(id, Channel { holder, process, readiness, events, members });
        Ok(ChannelHandle(handle))
    }

    pub fn descriptor_of(
        &self,
        client: ClientId,
        channel: ChannelHandle,
    ) -> Option<BorrowedFd<'_>> {
        Some(
            self.channels
                .get(&self.held::<Channel>(client, channel.0).ok()?)?
                .readiness
                .for_client(),
        )
    }

    pub fn destroy_channel(&mut self, client: ClientId, channel: ChannelHandle) -> Result<()> {
        self.free_channel(self.held::<Channel>(client, channel.0)?);
        self.revoke::<Channel>(client, channel.0);
        Ok(())
    }

    pub fn create_id(&mut self, channel: Id, call: &CreateId) -> Result<IdHandle> {
        if call.space == PortSpace::IB && call.transport != Transport::Reliable {
            return Err(unsupported("transport but RC in the IB port space"));
        }
        let id = self.adopt(
            system::Identifier::new(&self.system, call.space)?,
            channel,
            call.user_data,
        )?;
        Ok(self.identifier(id).handle)
    }

    /// Gives one of the system's identifiers to the holder of a channel.
    pub fn adopt(
        &mut self,
        mut system: system::Identifier,
        channel: Id,
        user_data: u64,
    ) -> Result<Id> {
        let (id, handle) = self.admit::<Identifier>(self.channels[&channel].holder)?;
        system.name(id);
        let (handle, backlog, loan) = (IdHandle(handle), None, None);
        self.identifiers.insert(
            id,
            Identifier { system, handle, channel, user_data, backlog, loan, events_taken: 0 },
        );
        self.channel(channel).members.insert(id);
        Ok(id)
    }

    /// Returns the number of its events that were taken.
    pub fn destroy_id(&mut self, id: Id) -> u32 {
        if !self.identifiers.contains_key(&id) {
            return 0;
        }
        for request in self.withdraw_events(id).iter().filter(|it| it.listener == Some(id)) {
            self.destroy_id(request.subject);
        }
        self.give_back(id);
        let &mut Identifier { handle, channel, events_taken, .. } = self.identifier(id);
        self.channel(channel).members.remove(&id);
        self.revoke::<Identifier>(self.channels[&channel].holder, handle.0);
        self.identifiers.remove(&id);
        events_taken
    }

    /// Answers as [`destroy_id`](Self::destroy_id) does.
    pub fn migrate(&mut self, id: Id, to: Id) -> u32 {
        let events = self.withdraw_events(id);
        for member in events.iter().map(|it| it.subject).chain([id]) {
            let from = std::mem::replace(&mut self.identifier(member).channel, to);
            self.channel(from).members.remove(&member);
            self.channel(to).members.insert(member);
        }
        self.channel(to).change_events(|waiting| waiting.extend(events));
        self.identifier(id).events_taken
    }

    pub fn forget_client(&mut self, client: ClientId) {
        let own: Vec<_> =
            self.channels.iter().filter(|(_, it)| it.holder == client).map(|(&id, _)| id).collect();
        own.into_iter().for_each(|channel| self.free_channel(channel));
        self.void_handles(client);
    }

    fn free_channel(&mut self, id: Id) {
        self.channel(id).events.clear();
        for member in self.channel(id).members.clone() {
            self.destroy_id(member);
            // Each may have made calls, of which one step holds only so many.
            self.step.checkpoint();
        }
        self.channels.remove(&id);
    }

    /// Takes an identifier's events out of its channel, and all those of a listener's waiting requests.
    fn withdraw_events(&mut self, id: Id) -> VecDeque<Waiting> {
        let channel = self.identifier(id).channel;
        self.channel(channel).change_events(|events| {
            let requests = events.iter().filter(|it| it.listener == Some(id));
            let subjects: FxHashSet<_> = requests.map(|it| it.subject).chain([id]).collect();
            let (its, others) = events.drain(..).partition(|it| subjects.contains(&it.subject));
            *events = others;
            its
        })
    }
}

impl Channel {
    /// Keeps the descriptor readable exactly while events wait.
    pub fn change_events<T>(&mut self, change: impl FnOnce(&mut VecDeque<Waiting>) -> T) -> T {
        let outcome = change(&mut self.events);
        self.readiness.set(!self.events.is_empty());
        outcome
    }
}
