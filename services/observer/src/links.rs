//! Nodes, links and the traffic on them.

use std::collections::HashMap;
use std::time::Instant;

use serde::Serialize;
use softib_subnet::{Counter, Port, PortId, PortState};

use crate::Observer;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Node {
    pub id: u32,
    /// A switch's description, or an adapter's host and device.
    pub name: String,
    /// `None` for a switch.
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Link {
    pub id: u32,
    pub ends: [LinkEnd; 2],
    pub rate: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct LinkEnd {
    pub node: u32,
    pub port: u8,
}

/// What has left one port since the last reading.
#[derive(Clone, Debug, Serialize)]
pub struct Traffic {
    pub link: u32,
    pub from: String,
    pub to: String,
    pub bytes_per_second: f64,
    pub packets_per_second: f64,
}

/// A link is known by the lower of its ports' identifiers.
pub(crate) fn link_id(port: Port<'_>) -> u32 {
    port.peer().map_or(port.id(), |peer| peer.id().min(port.id())).0
}

pub(crate) fn node_name(node: softib_subnet::Node<'_>) -> String {
    match node.description() {
        description if node.is_switch() && !description.is_empty() => description,
        _ => node.to_string(),
    }
}

impl Observer {
    pub fn nodes(&self) -> Vec<Node> {
        let host = |node: softib_subnet::Node<'_>| node.host().map(|host| host.name());
        self.subnet
            .nodes()
            .map(|node| Node { id: node.id().0, name: node_name(node), host: host(node) })
            .collect()
    }

    pub fn links(&self) -> Vec<Link> {
        let end = |port: Port<'_>| LinkEnd { node: port.node().id().0, port: port.number() };
        let link = |(near, far): (Port<'_>, _)| Link {
            id: near.id().0,
            ends: [end(near), end(far)],
            rate: near.rate().to_string(),
        };
        self.cables().map(link).collect()
    }

    /// The links that are not active, each with the state of the end that is further behind.
    pub fn inactive_links(&self) -> Vec<(u32, String)> {
        let states = self.cables().map(|(near, far)| (near.id().0, near.state().min(far.state())));
        states
            .filter(|(_, state)| *state != PortState::Active)
            .map(|(id, state)| (id, state.to_string()))
            .collect()
    }

    /// Cuts a link's cable or mends it, and says whether there is such a link.
    pub fn set_cut(&self, link: u32, cut: bool) -> bool {
        let port = self.subnet.port(PortId(link)).filter(|port| port.peer().is_some());
        port.map(|port| port.set_cable_cut(cut)).is_some()
    }

    /// Every port that has a cable, with its peer.
    pub(crate) fn cabled_ports(&self) -> impl Iterator<Item = (Port<'_>, Port<'_>)> {
        let ports = self.subnet.nodes().flat_map(|node| node.ports());
        ports.filter_map(|port| Some((port, port.peer().filter(|peer| peer.node().is_present())?)))
    }

    fn cables(&self) -> impl Iterator<Item = (Port<'_>, Port<'_>)> {
        self.cabled_ports().filter(|(near, far)| near.id() < far.id())
    }
}

/// Turns the ports' counters into rates.
pub struct Meter {
    read_at: Instant,
    sent: HashMap<PortId, [u64; 2]>,
}

impl Meter {
    pub fn start(observer: &Observer) -> Self {
        let sent = observer.cabled_ports().map(|(port, _)| (port.id(), sent_by(port))).collect();
        Self { read_at: Instant::now(), sent }
    }

    /// The ports that have sent something since the last reading, busiest first.
    pub fn read(&mut self, observer: &Observer) -> Vec<Traffic> {
        let earlier = std::mem::replace(self, Self::start(observer));
        let seconds = (self.read_at - earlier.read_at).as_secs_f64();
        let measure = |(port, peer): (Port<'_>, Port<'_>)| {
            let (now, before) = (self.sent.get(&port.id())?, earlier.sent.get(&port.id())?);
            // A counter that has been reset shows nothing for one reading.
            let [bytes, packets] = [0, 1].map(|index| now[index].saturating_sub(before[index]));
            (packets > 0).then(|| Traffic {
                link: link_id(port),
                from: port.to_string(),
                to: peer.to_string(),
                bytes_per_second: bytes as f64 / seconds,
                packets_per_second: packets as f64 / seconds,
            })
        };
        let mut traffic: Vec<_> = observer.cabled_ports().filter_map(measure).collect();
        traffic.sort_by(|one, other| other.bytes_per_second.total_cmp(&one.bytes_per_second));
        traffic
    }
}

fn sent_by(port: Port<'_>) -> [u64; 2] {
    [Counter::TransmittedBytes, Counter::TransmittedPackets].map(|counter| port.counter(counter))
}
