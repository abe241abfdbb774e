//! Who holds which queue pair, in what state, connected to whom.

use std::collections::HashMap;

use serde::Serialize;
use softib_sdk::protocol::{ListQueuePairs, QueuePairKind, QueuePairSummary};
use softib_subnet::{Flow, Node, PortId};
use softib_wire::{Guid, PKey};

use crate::links::link_id;
use crate::{Error, Observer};

#[derive(Clone, Debug, Serialize)]
pub struct QueuePair {
    pub host: String,
    pub device: String,
    pub process: u32,
    /// The name that the process gives itself.
    pub program: String,
    pub number: u32,
    pub kind: String,
    pub state: String,
    pub peer: Option<Peer>,
    /// Work requests that are posted and not yet complete.
    pub sends: u32,
    pub receives: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Peer {
    /// The host that the packets are sent to, or their address if no host has it.
    pub name: String,
    pub number: u32,
    pub path: Path,
}

/// The way that a queue pair's packets take now.
#[derive(Clone, Debug, Serialize)]
pub struct Path {
    pub links: Vec<u32>,
    /// Why they go no further, if they do not arrive. The last link is then the one at fault.
    pub loss: Option<String>,
}

impl Observer {
    /// The programs' queue pairs, at most `limit` of them.
    pub fn queue_pairs(&self, limit: usize) -> Result<Vec<QueuePair>, Error> {
        let connection = self.connect()?;
        let (mut summaries, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next.filter(|_| summaries.len() < limit) {
            let page = connection.call(ListQueuePairs { from })?;
            summaries.extend(page.items.into_iter().filter(belongs_to_a_program));
            next = page.next;
        }
        let nodes: HashMap<Guid, Node<'_>> =
            self.subnet.nodes().map(|node| (node.guid(), node)).collect();
        let mut programs = HashMap::new();
        let describe = |summary: &QueuePairSummary| {
            let adapter = nodes.get(&summary.adapter).copied();
            QueuePair {
                host: self
                    .hosts
                    .get(summary.host)
                    .map(|host| host.name.clone())
                    .unwrap_or_default(),
                device: adapter.map(Node::device_name).unwrap_or_default(),
                process: summary.process,
                program: programs
                    .entry(summary.process)
                    .or_insert_with(|| program(summary.process))
                    .clone(),
                number: summary.number.0,
                kind: summary.kind.to_string(),
                state: summary.state.to_string(),
                peer: adapter.and_then(|adapter| self.peer(adapter, summary)),
                sends: summary.sends,
                receives: summary.receives,
            }
        };
        Ok(summaries.iter().take(limit).map(describe).collect())
    }

    fn peer(&self, adapter: Node<'_>, summary: &QueuePairSummary) -> Option<Peer> {
        let (route, number) = summary.peer?;
        let (lid, gid) = (route.destination_lid, route.destination_gid);
        let flow = Flow::Data { pkey: PKey::DEFAULT, service_level: route.service_level };
        let link = |port: PortId| self.subnet.port(port).map(link_id);
        let (destination, hops, loss) = match adapter.port(summary.port)?.route(lid, gid, flow) {
            Ok(way) => (self.subnet.port(way.destination), way.hops, None),
            Err(loss) if lid.is_unicast() => {
                (self.subnet.port_with_lid(lid), loss.hops.clone(), Some(loss))
            }
            Err(loss) => (self.subnet.port_with_gid(gid), loss.hops.clone(), Some(loss)),
        };
        let host = destination.and_then(|port| port.node().host());
        let ports = hops.iter().map(|hop| hop.from).chain(loss.as_ref().map(|loss| loss.at));
        let path = Path {
            links: ports.filter_map(link).collect(),
            loss: loss.map(|loss| loss.to_string()),
        };
        let address = || if lid.0 == 0 { gid.address().to_string() } else { format!("LID {lid}") };
        Some(Peer { name: host.map_or_else(address, |host| host.name()), number: number.0, path })
    }
}

fn belongs_to_a_program(summary: &QueuePairSummary) -> bool {
    !matches!(summary.kind, QueuePairKind::SubnetManagement | QueuePairKind::GeneralServices)
}

fn program(pid: u32) -> String {
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(&name).trim_end_matches('\n').to_owned()
}
