//! Opening and closing interface adapters.

use std::os::fd::OwnedFd;

use softib_cm_protocol::Process;
use softib_dapl_protocol::{Close, Closing, EndpointState, Kind, ObjectId, Open, Refusal, Streams};
use softib_hca_protocol::QueryAdapter;
use softib_ipc::channel::ClientId;
use softib_ipc::event::EventSender;
use softib_ipc::field;
use zerocopy::FromZeros;

use super::disconnecting::Manner;
use super::{BATCH, Manager, exhausted};
use crate::tables::{Adapter, Object, ObjectKey, id_of};
use crate::{Deposit, Result};

/// Room for some 30,000 notices. Only the pages that notices have passed through cost memory.
pub const NOTICE_BYTES: usize = 8 << 20;

impl Manager<'_> {
    pub(super) fn open(
        &mut self,
        client: ClientId,
        process: Process,
        Open { adapter }: Open,
        descriptors: &mut Vec<OwnedFd>,
    ) -> Result<ObjectId> {
        if self.tables.adapter(client).has_notices != 0 {
            return Err(Refusal::argument(1, "the connection has opened an adapter already"));
        }
        let found = self.neighbours.hca(QueryAdapter { adapter });
        let found = found.map_err(|error| Refusal::argument(1, error))?;
        if found.info.host != process.host {
            return Err(Refusal::argument(1, format!("adapter {adapter} is on another host")));
        }
        let (adapters, limits) = (&self.tables.adapters, (&found.limits).into());
        let row = Adapter { has_notices: 1, is_open: 1, process, limits, ..Adapter::new_zeroed() };
        adapters.set(self.step, client.index(), &row);
        // The adapter is a user of this dispatcher, so that it cannot be freed.
        let dispatcher = Object {
            streams: Streams::ASYNCHRONOUS,
            users: 1,
            ..Object::new(client, Kind::DISPATCHER)
        };
        let dispatcher = self.insert(dispatcher)?;
        adapters.set_field(self.step, client.index(), field!(Adapter, asynchronous), &dispatcher);

        let (key, tail) = (Deposit::Notices.key(client.to_bits()), self.tables.notice_tail(client));
        let (notices, ends) = EventSender::create(self.step, self.vault, key, tail, NOTICE_BYTES)
            .map_err(|error| exhausted(Kind::ADAPTER, error))?;
        self.notices.insert(client, notices);
        descriptors.extend(ends);
        Ok(id_of(dispatcher))
    }

    pub(super) fn close(&mut self, client: ClientId, Close { graceful }: Close) -> Result<Closing> {
        if graceful {
            let objects = self.tables.objects_of(client);
            let users = objects.keys().filter(|&key| self.is_consumers(key)).count() as u32;
            if users != 0 {
                return Err(Refusal::InUse { kind: Kind::ADAPTER, users });
            }
        }
        let is_complete = self.release_some(client, Manner::Orderly);
        Ok(if is_complete { Closing::Complete } else { Closing::Partial })
    }

    /// Frees some of what a departed client held, and tells whether that was all.
    pub fn client_left(&mut self, client: ClientId) -> bool {
        if !self.release_some(client, Manner::Sudden) {
            return false;
        }
        self.notices.remove(&client).inspect(|notices| notices.close(self.step));
        self.tables.adapters.set_field(self.step, client.index(), field!(Adapter, has_notices), &0);
        true
    }

    fn release_some(&mut self, client: ClientId, manner: Manner) -> bool {
        for _ in 0..BATCH {
            let Some(key) = self.tables.objects_of(client).last() else {
                self.tables.adapters.set_field(
                    self.step,
                    client.index(),
                    field!(Adapter, is_open),
                    &0,
                );
                return true;
            };
            self.release(key, manner);
        }
        false
    }

    /// Whether the client has asked for the object, and so is the one to free it.
    fn is_consumers(&self, key: ObjectKey) -> bool {
        let is_tentative =
            self.endpoint(key).is_some_and(|it| it.row.state == EndpointState::TENTATIVE_PENDING);
        self.tables.objects.get(key).is_some_and(|object| {
            let is_own = key == self.tables.adapter(object.owner).asynchronous;
            !is_own && !is_tentative && object.kind != Kind::REQUEST
        })
    }
}
