//! The attributes with which a queue pair follows its connection.

use softib_cm_protocol::{EventKind, Path, Refusal, Transition, Transport};
use softib_connection::{Connection, State};
use softib_hca_protocol::queues::{Access, Route};
use softib_hca_protocol::{
    AlternatePath, AttributeMask as Mask, MigrationState, QueuePairAttributes, QueuePairState,
};
use softib_ipc::field;
use softib_subnet::{Port, PortId};
use softib_wire::{Mtu, PKey};

use super::{Manager, Result};
use crate::tables::{ConnectionRow, Flags, Id};

impl<'a> Manager<'a> {
    /// The port that has the path's local GID: `usual`, or another of its adapter.
    pub(super) fn port_along(&self, usual: PortId, path: &Path) -> Result<Port<'a>> {
        let usual = self.around.subnet.port(usual);
        let mut ports = usual.into_iter().chain(usual.into_iter().flat_map(|it| it.node().ports()));
        let foreign = || Refusal::invalid(format!("the adapter has no GID {}", path.local_gid));
        ports.find(|port| port.gid_index(path.local_gid).is_some()).ok_or_else(foreign)
    }

    pub(super) fn route_along(&self, usual: PortId, path: &Path) -> Result<Route> {
        let port = self.port_along(usual, path)?;
        let mut route = Route {
            destination_lid: path.remote_lid,
            port: port.number(),
            service_level: path.service_level,
            source_path_bits: path_bits(port, path),
            static_rate: path.rate,
            ..Route::default()
        };
        if path.is_global() {
            route.global = 1;
            route.destination_gid = path.remote_gid;
            route.source_gid_index = port.gid_index(path.local_gid).unwrap_or(0) as u8;
            route.flow_label = path.flow_label;
            route.hop_limit = path.hop_limit;
            route.traffic_class = path.traffic_class;
        }
        Ok(route)
    }

    pub(super) fn connection(&self, id: &Id) -> Option<Connection> {
        self.tables.connections.get_field(id.connection, field!(ConnectionRow, connection))
    }

    /// The transitions that a client is about to ask for.
    pub(super) fn plans_after(&self, id: &Id, event: EventKind) -> Vec<Transition> {
        use QueuePairState::{Init, ReadyToReceive, ReadyToSend};
        let states: &[_] = match event {
            EventKind::ADDRESS_RESOLVED | EventKind::ROUTE_RESOLVED => &[Init],
            EventKind::CONNECT_REQUEST | EventKind::CONNECT_RESPONSE => {
                &[Init, ReadyToReceive, ReadyToSend]
            }
            _ => return Vec::new(),
        };
        let connection = self.connection(id);
        states.iter().filter_map(|&state| self.plan(id, connection.as_ref(), state).ok()).collect()
    }

    pub(super) fn plan(
        &self,
        id: &Id,
        connection: Option<&Connection>,
        state: QueuePairState,
    ) -> Result<Transition> {
        let cannot = || id.cannot(&format!("tell the attributes for {state}"));
        let port = self.subnet.port(id.port).filter(|_| id.is_tied()).ok_or_else(cannot)?;
        let attributes = QueuePairAttributes { state, ..QueuePairAttributes::default() };
        let mut plan = Transition { mask: Mask::STATE, attributes };
        let connection = connection.filter(|_| id.transport() != Transport::Datagram);
        let Some(connection) = connection else {
            plan_initial(&mut plan, id, port, None)?;
            return Ok(plan);
        };
        let progress = connection.state();
        match state {
            QueuePairState::Init if progress == State::RequestSent => {
                plan_initial(&mut plan, id, port, Some(connection))?;
            }
            _ if !progress.holds_queue_pairs() => {
                let action = format!("tell the attributes for {state}");
                let state = format!("in the connection state {progress:?}");
                return Err(Refusal::WrongState { action, state });
            }
            QueuePairState::Init => plan_initial(&mut plan, id, port, Some(connection))?,
            QueuePairState::ReadyToReceive => self.plan_receiving(&mut plan, id, connection)?,
            QueuePairState::ReadyToSend if connection.alternate_path_is_new() => {
                self.plan_alternate(&mut plan, id, connection)?;
                plan.mask = Mask::ALT_PATH | Mask::PATH_MIG_STATE;
                plan.attributes.migration = MigrationState::Rearm;
            }
            QueuePairState::ReadyToSend => plan_sending(&mut plan, id, connection),
            _ => return Err(cannot()),
        }
        Ok(plan)
    }

    fn plan_receiving(
        &self,
        plan: &mut Transition,
        id: &Id,
        connection: &Connection,
    ) -> Result<()> {
        let (Transition { mask, attributes }, Connection { path, terms, .. }) =
            (&mut *plan, connection);
        *mask |= Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN;
        attributes.route = self.route_along(id.port, path)?;
        attributes.path_mtu = Mtu::try_from(path.mtu).map_err(Refusal::invalid)?;
        attributes.destination = terms.remote_queue_pair;
        attributes.receive_psn = terms.receive_psn;
        if matches!(connection.transport(), Transport::Reliable | Transport::XrcReceive) {
            *mask |= Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
            attributes.responder_depth = terms.responder_resources;
        }
        self.plan_alternate(plan, id, connection)
    }

    fn plan_alternate(
        &self,
        plan: &mut Transition,
        id: &Id,
        connection: &Connection,
    ) -> Result<()> {
        if let Some(path) = connection.alternate_path() {
            let port = self.port_along(id.port, path)?;
            plan.mask |= Mask::ALT_PATH;
            plan.attributes.alternate = AlternatePath {
                route: self.route_along(port.id(), path)?,
                pkey_index: pkey_index(port, path.pkey)?,
                port: port.number(),
                timeout: path.ack_timeout(),
            };
        }
        Ok(())
    }
}

/// Which of the port's LIDs the path starts from.
pub fn path_bits(port: Port<'_>, path: &Path) -> u8 {
    (path.local_lid.0 & ((1 << port.settings().lmc) - 1)) as u8
}

/// A full member's entry is preferred to a limited one's.
pub fn pkey_index(port: Port<'_>, pkey: PKey) -> Result<u16> {
    let position = |wanted: u16| port.pkeys().position(|entry| entry.0 == wanted);
    let index = position(pkey.0 | 0x8000).or_else(|| position(pkey.partition()));
    let missing = || Refusal::invalid(format!("{port} is not in the partition {pkey}"));
    index.filter(|_| pkey.partition() != 0).map(|index| index as u16).ok_or_else(missing)
}

fn plan_initial(
    Transition { mask, attributes }: &mut Transition,
    id: &Id,
    port: Port<'_>,
    connection: Option<&Connection>,
) -> Result<()> {
    *mask |= Mask::PKEY_INDEX | Mask::PORT;
    attributes.pkey_index = pkey_index(port, id.pkey)?;
    attributes.port = port.number();
    if id.transport() == Transport::Datagram {
        *mask |= Mask::QKEY;
        attributes.qkey = id.qkey;
    } else {
        *mask |= Mask::ACCESS_FLAGS;
        attributes.access = connection.map_or(Access::empty(), access);
    }
    Ok(())
}

pub fn access(connection: &Connection) -> Access {
    match connection.terms.responder_resources {
        _ if connection.transport() == Transport::Unreliable => Access::REMOTE_WRITE,
        0 => Access::REMOTE_WRITE,
        _ => Access::REMOTE,
    }
}

fn plan_sending(
    Transition { mask, attributes }: &mut Transition,
    id: &Id,
    connection: &Connection,
) {
    let (terms, transport) = (connection.terms, connection.transport());
    *mask |= Mask::SQ_PSN;
    attributes.send_psn = terms.send_psn;
    if matches!(transport, Transport::Reliable | Transport::XrcSend) {
        *mask |= Mask::RETRY_CNT | Mask::RNR_RETRY | Mask::MAX_QP_RD_ATOMIC;
        attributes.retry_count = terms.retry_count;
        attributes.rnr_retry = terms.rnr_retry_count;
        attributes.initiator_depth = terms.initiator_depth;
    }
    if transport != Transport::Unreliable {
        *mask |= Mask::TIMEOUT;
        let chosen = id.has(Flags::ACK_TIMEOUT).then_some(id.ack_timeout);
        attributes.timeout = chosen.unwrap_or(connection.path.ack_timeout());
    }
    if connection.alternate_path().is_some() {
        *mask |= Mask::PATH_MIG_STATE;
        attributes.migration = MigrationState::Rearm;
    }
}
