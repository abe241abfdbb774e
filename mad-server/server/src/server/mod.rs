//! Clients, their agents and their transactions.
//!
//! A MAD goes from `sending` through `passage` to `receiving`, and then to the node's own agents
//! (`nodes`), to one end of a transfer (`transfers`, `receptions`), or to a client (`delivery`,
//! and for the built-in administrator `turns`).
//!
//! Nothing here undoes a step: a request is checked in full before it changes anything.

mod delivery;
mod nodes;
mod passage;
mod receiving;
mod receptions;
mod registry;
mod requests;
mod routing;
mod sending;
mod timers;
mod transfers;
mod turns;

use rustc_hash::FxHashMap;
use softib_ipc::broker::Vault;
use softib_ipc::channel::{Badge, ClientId};
use softib_ipc::event::{EventError, EventSender};
use softib_ipc::store::{Key, Step};
use softib_mad_protocol::{Event, PortId, Statistics};
use softib_runtime::{Explanation, Logbook};
use softib_subnet::Subnet;
use softib_wire::mad::{Class, TrapNumber};

use self::timers::{Timer, Timers};
use crate::gateway::Gateway;
use crate::link::Link;
use crate::state::{AgentRow, Identity, Line, Reception, State, Transaction, Trap};

/// What the server works with, besides its store.
pub struct Surroundings<'a> {
    pub subnet: &'a Subnet,
    pub logbook: Logbook,
    pub vault: Vault,
    pub link: Link<'a>,
    pub gateway: Gateway,
}

pub struct Server<'a> {
    step: &'a Step<'a>,
    state: &'a State,
    subnet: &'a Subnet,
    link: Link<'a>,
    gateway: Gateway,
    logbook: Logbook,
    vault: Vault,
    // The rest are caches of the store.
    queues: FxHashMap<ClientId, EventSender<Event>>,
    /// The agents on QP0 and QP1 that take unsolicited MADs.
    listeners: FxHashMap<(PortId, Class), Vec<Key<AgentRow>>>,
    transactions: FxHashMap<Identity, Key<Transaction>>,
    receptions: FxHashMap<Identity, Key<Reception>>,
    traps: FxHashMap<(PortId, TrapNumber), Key<Trap>>,
    /// By receiver and sender.
    lines: FxHashMap<(ClientId, ClientId), Key<Line>>,
    timers: Timers,
}

/// An agent's row, with its key.
#[derive(Clone, Copy)]
struct Agent {
    key: Key<AgentRow>,
    row: AgentRow,
}

impl std::ops::Deref for Agent {
    type Target = AgentRow;

    fn deref(&self) -> &AgentRow {
        &self.row
    }
}

impl<'a> Server<'a> {
    /// Carries on from whatever the store holds, which at first is nothing.
    pub fn recover<'b>(
        step: &'a Step<'a>,
        state: &'a State,
        Surroundings { subnet, logbook, vault, link, gateway }: Surroundings<'a>,
        clients: impl Iterator<Item = (ClientId, &'b Badge)>,
    ) -> Result<Self, EventError> {
        let mut server = Self {
            step,
            state,
            subnet,
            link,
            gateway,
            logbook,
            vault,
            queues: FxHashMap::default(),
            listeners: FxHashMap::default(),
            transactions: state.transactions.iter().map(|(key, row)| (row.identity, key)).collect(),
            receptions: state.receptions.iter().map(|(key, row)| (row.identity, key)).collect(),
            traps: state.traps.iter().map(|(key, row)| ((row.port, row.number), key)).collect(),
            lines: state.lines.iter().map(|(key, row)| ((row.receiver, row.sender), key)).collect(),
            timers: Timers::of(state),
        };
        for (client, _) in clients {
            server.recover_queue(client)?;
        }
        for (key, row) in state.agents.iter() {
            server.listen(&Agent { key, row });
        }
        server.observe_ports(subnet.end_ports().map(|port| port.id()).collect());
        Ok(server)
    }

    fn agent(&self, key: Key<AgentRow>) -> Option<Agent> {
        Some(Agent { key, row: self.state.agents.get(key)? })
    }

    /// Adds one to a count of `port` and, if there is one, of `client`.
    fn count(
        &self,
        port: PortId,
        client: Option<ClientId>,
        counter: fn(&mut Statistics) -> &mut u64,
    ) {
        let add = |statistics: &mut Statistics| *counter(statistics) += 1;
        self.state.port_statistics.update(self.step, port.0, add);
        if let Some(client) = client {
            self.state.client_statistics.update(self.step, client.index(), add);
        }
    }

    fn explain(&self, port: PortId, explanation: Explanation) {
        let host = self.subnet.port(port).and_then(|port| port.node().host());
        self.logbook.record(Explanation { host: host.map(|host| host.index()), ..explanation });
    }

    /// For explanations.
    fn port_name(&self, port: PortId) -> String {
        self.subnet.port(port).map_or_else(|| format!("port {}", port.0), |port| port.to_string())
    }
}
