//! Who is registered for what.

use softib_ipc::capability::Rights;
use softib_ipc::channel::{Badge, ClientId};
use softib_ipc::field;
use softib_ipc::store::Key;
use softib_mad_protocol::{
    AlternateQueuePair, Methods, PortId, Ports, Refusal, Registered, Registration, Role,
};
use softib_subnet::LinkLayer;
use softib_wire::Qpn;
use softib_wire::mad::{Class, Mad, VendorHeader};
use zerocopy::FromZeros;

use super::routing::role_for;
use super::{Agent, Server};
use crate::link::QueuePair;
use crate::state::AgentRow;

/// An alternate queue pair's number is this plus its agent's index. No adapter gives these out.
const FIRST_ALTERNATE: u32 = 0xfe_0000;

pub fn is_alternate(qpn: Qpn) -> bool {
    qpn.0 >> 16 == FIRST_ALTERNATE >> 16
}

impl Agent {
    /// Never zero, and not soon the same again.
    pub(super) fn tag(&self) -> u32 {
        self.key.generation() << 16 | self.key.index()
    }

    fn is_listener(&self) -> bool {
        self.role != Role::REQUESTER && self.queue_pair.qpn <= Qpn::GENERAL_SERVICES
    }

    /// Whether the agent is registered for an unsolicited MAD that came to its queue pair.
    pub(super) fn takes(&self, mad: &Mad) -> bool {
        let header = mad.header();
        (self.class, self.class_version) == (header.class, header.class_version)
            && (!self.class.has_oui() || self.oui == mad.get::<VendorHeader>().oui)
            && self.role.overlaps(role_for(&header))
            && self.methods().overlaps(Methods::of(&[header.method]))
    }
}

/// Whether some MAD would be for both. One who starts an agent on demand yields to it.
fn compete(one: &AgentRow, other: &AgentRow) -> bool {
    let kind = |agent: &AgentRow| (agent.class, agent.class_version, agent.oui, agent.on_demand);
    kind(one) == kind(other)
        && (one.is_on(other.port) || other.is_on(one.port))
        && one.role.overlaps(other.role)
        && one.methods().overlaps(other.methods())
}

impl Server<'_> {
    pub(super) fn register(
        &mut self,
        client: ClientId,
        badge: &Badge,
        registration: &Registration,
    ) -> Result<Registered, Refusal> {
        let row = AgentRow { client, ..self.row_for(badge, registration)? };
        if registration.alternate.is_none() {
            self.check_competition(&row)?;
        }
        let (step, agents) = (self.step, &self.state.agents);
        let agent = step.attempt(|| {
            let full =
                |_| Refusal::Limit { what: "agents in the fabric".into(), max: agents.capacity() };
            let key = agents.insert(step, &row).map_err(full)?;
            let handle = self.state.capabilities.create(step, client, key, Rights::ALL)?;
            let own = |AlternateQueuePair { pkey, qkey }| {
                QueuePair::new(Qpn(FIRST_ALTERNATE + key.index()), qkey, pkey)
            };
            let queue_pair = registration.alternate.map_or(row.queue_pair, own);
            agents.set_field(step, key, field!(AgentRow, handle), &handle);
            agents.set_field(step, key, field!(AgentRow, queue_pair), &queue_pair);
            Ok::<_, Refusal>(Agent { key, row: AgentRow { handle, queue_pair, ..row } })
        })?;
        self.listen(&agent);
        Ok(Registered { agent: agent.handle, qpn: agent.queue_pair.qpn, tag: agent.tag() })
    }

    fn row_for(&self, badge: &Badge, registration: &Registration) -> Result<AgentRow, Refusal> {
        let Registration { class, class_version, role, .. } = *registration;
        let port = match registration.ports {
            Ports::One(port) => self.port_for(badge, port)?.id(),
            Ports::All if badge.service.is_some() => AgentRow::ALL_PORTS,
            Ports::All => return Err(Refusal::AllPorts),
        };
        self.check_class(registration)?;
        if let Some(AlternateQueuePair { pkey, .. }) = registration.alternate {
            let has_pkey =
                self.subnet.port(port).is_some_and(|port| port.pkeys().any(|own| own == pkey));
            if !has_pkey || pkey.partition() == 0 {
                return Err(Refusal::UnknownPKey(pkey));
            }
        }
        let is_built_in_administrator =
            badge.service.is_some() && class == Class::SUBNET_ADMINISTRATION && role == Role::AGENT;
        Ok(AgentRow {
            port,
            class,
            class_version,
            role,
            oui: if class.has_oui() { registration.oui } else { 0 },
            methods: registration.methods.0.to_ne_bytes(),
            queue_pair: if class.is_subnet_management() {
                QueuePair::SUBNET_MANAGEMENT
            } else {
                QueuePair::GENERAL_SERVICES
            },
            rmpp: registration.rmpp.into(),
            on_demand: registration.on_demand.into(),
            senders_take_turns: is_built_in_administrator.into(),
            ..AgentRow::new_zeroed()
        })
    }

    fn check_class(&self, registration: &Registration) -> Result<(), Refusal> {
        let Registration { class, oui, role, .. } = *registration;
        if !class.is_valid() {
            Err(Refusal::InvalidClass(class))
        } else if registration.rmpp && !class.has_rmpp() {
            Err(Refusal::NoRmpp(class))
        } else if class.has_oui() && (oui >> 24 != 0 || oui == 0 && role != Role::REQUESTER) {
            Err(Refusal::InvalidOui { class, oui })
        } else if class.is_subnet_management() && self.subnet.link_layer() != LinkLayer::InfiniBand
        {
            Err(Refusal::NoSubnetManagement)
        } else if class.is_subnet_management() && registration.alternate.is_some() {
            Err(Refusal::WrongQueuePair(class))
        } else {
            Ok(())
        }
    }

    fn check_competition(&self, row: &AgentRow) -> Result<(), Refusal> {
        let is_taken = match row.port {
            AgentRow::ALL_PORTS => self
                .listeners
                .values()
                .flatten()
                .filter_map(|key| self.agent(*key))
                .any(|other| compete(row, &other)),
            port => self.listeners_on(port, row.class).any(|other| compete(row, &other)),
        };
        if is_taken {
            Err(Refusal::MethodsInUse { class: row.class, version: row.class_version })
        } else {
            Ok(())
        }
    }

    pub(super) fn listen(&mut self, agent: &Agent) {
        if agent.is_listener() {
            self.listeners.entry((agent.port, agent.class)).or_default().push(agent.key);
        }
    }

    /// Ends the agent's transactions without a word to anyone. Its capability is gone already.
    pub(super) fn remove_agent(&mut self, key: Key<AgentRow>) {
        let Some(agent) = self.agent(key) else { return };
        while let Some(reception) = self.state.receptions_of(key).first() {
            self.remove_reception(reception);
        }
        while let Some(transaction) = self.state.transactions_of(key).first() {
            self.remove_transaction(transaction);
        }
        if let Some(listeners) = self.listeners.get_mut(&(agent.port, agent.class)) {
            listeners.retain(|listener| *listener != key);
        }
        self.state.agents.remove(self.step, key);
    }

    pub(super) fn listeners_on(&self, port: PortId, class: Class) -> impl Iterator<Item = Agent> {
        let keys = [port, AgentRow::ALL_PORTS]
            .into_iter()
            .filter_map(move |port| self.listeners.get(&(port, class)));
        keys.flatten().filter_map(|key| self.agent(*key))
    }

    /// The agent whose requests have this transaction ID.
    pub(super) fn tagged_agent(&self, transaction: u64) -> Option<Agent> {
        let tag = (transaction >> 32) as u32;
        self.agent(self.state.agents.key_at(tag & 0xffff)?).filter(|agent| agent.tag() == tag)
    }

    /// The agent that has this alternate queue pair.
    pub(super) fn alternate_agent(&self, port: PortId, qpn: Qpn) -> Option<Agent> {
        let key = self.state.agents.key_at(qpn.0.checked_sub(FIRST_ALTERNATE)?)?;
        self.agent(key).filter(|agent| agent.queue_pair.qpn == qpn && agent.is_on(port))
    }
}
