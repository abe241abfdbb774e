//! The server's store.

mod packets;
mod rows;

use softib_ipc::capability::Capabilities;
use softib_ipc::channel::{ClientId, MAX_CLIENTS};
use softib_ipc::field;
use softib_ipc::store::{Array, Key, Layout, List, ListHead, Table, Value};
use softib_mad_protocol::{Statistics, limits};

pub use packets::{Chain, Packets};
pub use rows::*;

use crate::gateway::GatewayState;

/// An agent's index is half of its tag, and of its alternate queue pair's number.
const AGENTS: u32 = 1 << 16;
const TRANSACTIONS: u32 = 1 << 20;
const RECEPTIONS: u32 = 1 << 16;
const TRAPS: u32 = 1 << 18;
const PARCELS: u32 = 1 << 16;
const PACKETS: u32 = 1 << 21;

pub struct State {
    pub capabilities: Capabilities,
    /// By the client's index.
    pub clients: Array<ClientRow>,
    pub client_statistics: Array<Statistics>,
    /// By port.
    pub ports: Array<PortRow>,
    pub port_statistics: Array<Statistics>,
    pub agents: Table<AgentRow>,
    pub transactions: Table<Transaction>,
    pub receptions: Table<Reception>,
    terminating: Value<ListHead>,
    pub traps: Table<Trap>,
    pub packets: Packets,
    pub parcels: Table<Parcel>,
    pub lines: Table<Line>,
    pub gateway: GatewayState,
}

impl State {
    pub fn new(layout: &mut Layout, ports: u32) -> Self {
        Self {
            capabilities: Capabilities::new(layout, AGENTS, limits::AGENTS),
            clients: layout.array(MAX_CLIENTS),
            client_statistics: layout.array(MAX_CLIENTS),
            ports: layout.array(ports),
            port_statistics: layout.array(ports),
            agents: layout.table(AGENTS),
            transactions: layout.table(TRANSACTIONS),
            receptions: layout.table(RECEPTIONS),
            terminating: layout.value(),
            traps: layout.table(TRAPS),
            packets: Packets::new(layout, PACKETS),
            parcels: layout.table(PARCELS),
            lines: layout.table(MAX_CLIENTS),
            gateway: GatewayState::new(layout),
        }
    }

    pub fn transactions_of(&self, agent: Key<AgentRow>) -> List<'_, Transaction> {
        let head = self.agents.rows().value(agent.index(), field!(AgentRow, transactions));
        List::new(head, &self.transactions, field!(Transaction, links))
    }

    pub fn responses_of(&self, client: ClientId) -> List<'_, Transaction> {
        let head = self.clients.value(client.index(), field!(ClientRow, responses));
        List::new(head, &self.transactions, field!(Transaction, among_responses))
    }

    pub fn lines_of(&self, receiver: ClientId) -> List<'_, Line> {
        let head = self.clients.value(receiver.index(), field!(ClientRow, lines));
        List::new(head, &self.lines, field!(Line, links))
    }

    /// The agent's unfinished receptions.
    pub fn receptions_of(&self, agent: Key<AgentRow>) -> List<'_, Reception> {
        let head = self.agents.rows().value(agent.index(), field!(AgentRow, receptions));
        List::new(head, &self.receptions, field!(Reception, links))
    }

    /// The finished receptions, oldest first. They linger to answer late duplicates.
    pub fn terminating(&self) -> List<'_, Reception> {
        List::new(self.terminating.clone(), &self.receptions, field!(Reception, links))
    }
}
