//! Identifiers: making, describing, moving and destroying them, and their options.

use softib_cm_protocol::{
    CreateId, Details, IdHandle, IdOption, PortSpace, Process, Refusal, Transport,
};
use softib_ipc::channel::ClientId;
use softib_ipc::field;
use softib_wire::QKey;
use zerocopy::FromZeros;

use super::{Manager, Resource, Result};
use crate::port_spaces::Binding;
use crate::tables::{ChannelKey, Flags, Id, IdKey, IdRow, Phase};

/// librdmacm's `RDMA_UDP_QKEY`.
const DATAGRAM_QKEY: QKey = QKey(0x0123_4567);
/// That of IPoIB's broadcast group.
const IPOIB_QKEY: QKey = QKey(0x0b1b);

impl Id {
    pub fn expect(&self, action: &str, allowed: &[Phase]) -> Result<()> {
        if allowed.contains(&self.phase) { Ok(()) } else { Err(self.cannot(action)) }
    }

    pub fn cannot(&self, action: &str) -> Refusal {
        let state = match self.phase {
            Phase::IDLE => "not bound",
            Phase::BOUND if self.is_tied() => "bound",
            Phase::BOUND => "bound to the wildcard",
            Phase::LISTENING => "listening",
            Phase::ADDRESS_RESOLVED => "without a route",
            Phase::RESOLVING_ROUTE => "waiting for its route",
            Phase::ROUTE_RESOLVED => "ready to connect",
            Phase::CONNECTING => "in use for a connection",
            _ => "on an adapter that was removed",
        };
        Refusal::WrongState { action: action.into(), state: state.into() }
    }
}

impl Manager<'_> {
    pub(super) fn held_id(&self, client: ClientId, handle: IdHandle) -> Result<(IdKey, Id)> {
        let key = IdKey::from_bits(handle.0);
        let id = self.tables.id(key).filter(|id| self.owns(client, id.channel));
        Ok((key, id.ok_or_else(|| Resource::Identifier.not_held(handle.0))?))
    }

    pub(super) fn save(&mut self, key: IdKey, id: &Id) {
        self.tables.ids.set_field(self.step, key, field!(IdRow, id), id);
    }

    pub(super) fn create_id(
        &mut self,
        channel: ChannelKey,
        process: Process,
        request: CreateId,
    ) -> Result<IdHandle> {
        let CreateId { user_data, space, .. } = request;
        let transport = match space {
            PortSpace::TCP => Transport::Reliable,
            PortSpace::UDP | PortSpace::IPOIB => Transport::Datagram,
            PortSpace::IB => request.transport,
            _ => return Err(Refusal::invalid(format!("there is no port space {space}"))),
        };
        let key = self.insert_id(Id {
            user_data,
            channel,
            process,
            space,
            transport: transport as u8,
            qkey: if space == PortSpace::IPOIB { IPOIB_QKEY } else { DATAGRAM_QKEY },
            flags: Flags::ADOPTED,
            ..Id::new_zeroed()
        })?;
        self.tables.ids_on(channel).push_back(self.step, key);
        Ok(IdHandle(key.to_bits()))
    }

    pub(super) fn insert_id(&mut self, id: Id) -> Result<IdKey> {
        self.usage.check(id.process, Resource::Identifier, self.settings)?;
        let key = self.tables.ids.insert(self.step, &IdRow { id, ..IdRow::new_zeroed() });
        let key = key.map_err(Resource::Identifier.table_full())?;
        self.usage.add(id.process, Resource::Identifier);
        Ok(key)
    }

    /// Returns how many of its events the client has taken.
    pub(super) fn destroy_id(&mut self, key: IdKey) -> u32 {
        let Some(mut id) = self.tables.id(key) else { return 0 };
        while let Some(membership) = self.tables.memberships_of(key).first() {
            self.leave_multicast(membership);
        }
        self.discard_events(key, id.channel, |_| true);
        self.give_back(&mut id);
        self.explain_if_unanswered(&id);
        self.abandon_connection(id.connection);
        self.release_port(key, &mut id);
        if !id.channel.is_none() {
            self.tables.ids_on(id.channel).remove(self.step, key);
        }
        self.usage.remove(id.process, Resource::Identifier);
        self.tables.ids.remove(self.step, key).map_or(0, |row| row.events_taken)
    }

    pub(super) fn release_port(&mut self, key: IdKey, id: &mut Id) {
        if id.has(Flags::HOLDS_PORT) {
            self.ports.remove(&Binding::of(key, id));
            self.listeners.remove(key, id);
            id.flags.remove(Flags::HOLDS_PORT);
        }
    }

    pub(super) fn migrate(&mut self, key: IdKey, id: Id, channel: ChannelKey) -> u32 {
        if channel != id.channel {
            self.tables.ids_on(id.channel).remove(self.step, key);
            self.tables.ids_on(channel).push_back(self.step, key);
            self.move_events(key, id.channel, channel);
            self.save(key, &Id { channel, ..id });
        }
        self.tables.ids.rows().get_field(key.index(), field!(IdRow, events_taken))
    }

    pub(super) fn details(&self, id: &Id) -> Details {
        let number = self.subnet.port(id.port).map_or(0, |port| port.number());
        Details {
            space: id.space,
            transport: id.transport(),
            local: id.local,
            remote: id.remote,
            port: id.is_tied().then_some((id.adapter, number)),
            pkey: id.pkey,
            path: id.path,
            routed: id.has(Flags::ROUTED),
            alternate_path: id.has(Flags::ALTERNATE_PATH).then_some(id.alternate_path),
        }
    }

    pub(super) fn set_option(&mut self, key: IdKey, mut id: Id, option: IdOption) -> Result<()> {
        match option {
            IdOption::TypeOfService(value) => id.type_of_service = value,
            IdOption::ReuseAddress(reuse) => {
                if id.phase == Phase::LISTENING || !reuse && id.phase != Phase::IDLE {
                    return Err(id.cannot("change whether its address is reused"));
                }
                id.flags.set(Flags::REUSE_ADDRESS, reuse);
            }
            IdOption::OwnFamilyOnly(only) => {
                id.expect("choose its families", &[Phase::IDLE, Phase::BOUND])?;
                id.flags.set(Flags::OWN_FAMILY_ONLY, only);
                id.flags.insert(Flags::FAMILY_CHOSEN);
            }
            IdOption::AckTimeout(value) => {
                if !matches!(id.transport(), Transport::Reliable | Transport::XrcSend) {
                    return Err(Refusal::invalid("only a reliable connection has an ACK timeout"));
                }
                id.ack_timeout = value;
                id.flags.insert(Flags::ACK_TIMEOUT);
            }
            IdOption::Path(path) => return self.set_path(key, id, path),
            IdOption::AlternatePath(path) => return self.set_alternate_path(key, id, path),
        }
        if id.has(Flags::HOLDS_PORT) {
            self.ports.set(Binding::of(key, &id));
        }
        self.save(key, &id);
        Ok(())
    }
}
