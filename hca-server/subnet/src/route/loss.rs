//! Why a packet does not arrive.

use std::fmt;

use softib_wire::{Gid, Lid, PKey};

use crate::{Counter, Hop, PhysicalState, Port, PortId, PortState, Subnet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossCause {
    LinkDown,
    NotActive(PortState),
    /// The switch's forwarding table has no port for the LID.
    NoEntry(Lid),
    /// A table or a directed route names a port that the node does not have or cannot send by.
    NoSuchPort(u8),
    /// The tables lead to a port that does not have the LID.
    WrongPort(Lid),
    Loop(Lid),
    PartitionInbound(PKey),
    PartitionOutbound(PKey),
    NoLane {
        service_level: u8,
    },
    UnknownGid(Gid),
    /// A packet for another machine is not between two addresses of the real network.
    NoWayOut {
        from: Gid,
        to: Gid,
    },
}

/// A packet's end. Its `Display` names the link or the hop, and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The port that drops the packet.
    pub at: PortId,
    pub cause: LossCause,
    /// The links that the packet crossed before.
    pub hops: Vec<Hop>,
    explanation: String,
}

impl Loss {
    pub(super) fn new(at: Port<'_>, cause: LossCause, hops: Vec<Hop>) -> Self {
        Self { at: at.id(), cause, hops, explanation: explain(at, cause) }
    }

    /// Counts the packets on the links that they crossed, and as errors where they end.
    pub fn count(&self, subnet: &Subnet, packets: u64, bytes: u64) {
        subnet.count_traffic(&self.hops, packets, bytes);
        let counter = match self.cause {
            LossCause::PartitionInbound(_) => Counter::ReceiveConstraintErrors,
            LossCause::PartitionOutbound(_) => Counter::TransmitConstraintErrors,
            LossCause::WrongPort(_) => Counter::ReceiveErrors,
            LossCause::NoEntry(_) | LossCause::NoSuchPort(_) | LossCause::Loop(_) => {
                Counter::ReceiveSwitchRelayErrors
            }
            LossCause::LinkDown
            | LossCause::NotActive(_)
            | LossCause::NoLane { .. }
            | LossCause::UnknownGid(_)
            | LossCause::NoWayOut { .. } => Counter::TransmitDiscards,
        };
        Port::new(subnet, self.at).count(counter, packets);
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.explanation)
    }
}

impl std::error::Error for Loss {}

fn explain(at: Port<'_>, cause: LossCause) -> String {
    let node = at.node();
    match cause {
        LossCause::LinkDown => explain_link_down(at),
        LossCause::NotActive(state) => {
            format!("{at} is in state {state}: no subnet manager has made it active")
        }
        LossCause::NoEntry(lid) => match at.subnet.port_with_lid(lid) {
            Some(owner) if owner.state() == PortState::Down => {
                format!(
                    "{node} has no forwarding entry for LID {lid}: {}",
                    explain_link_down(owner)
                )
            }
            Some(owner) => format!("{node} has no forwarding entry for LID {lid} ({owner})"),
            None => format!("{node} has no forwarding entry for LID {lid}, which no port has"),
        },
        LossCause::NoSuchPort(number) => format!("{node} cannot forward by port {number}"),
        LossCause::WrongPort(lid) => {
            format!("packets to LID {lid} are led to {at}, which has LID {}", at.lid())
        }
        LossCause::Loop(lid) => {
            format!("the forwarding tables send LID {lid} in a loop through {node}")
        }
        LossCause::PartitionInbound(pkey) | LossCause::PartitionOutbound(pkey) => {
            format!("{at} enforces partitions, and its table does not admit P_Key {pkey}")
        }
        LossCause::NoLane { service_level } => {
            format!("{at} maps service level {service_level} to lane 15, which drops data")
        }
        LossCause::UnknownGid(gid) => format!("no port that {at} can reach has GID {gid}"),
        LossCause::NoWayOut { from, to } => format!(
            "{at} cannot send from {} to {}: between machines both ends need GID 1, the address \
             that `--bind` gives, and one version of IP",
            from.address(),
            to.address()
        ),
    }
}

fn explain_link_down(at: Port<'_>) -> String {
    let Some(peer) = at.peer() else { return format!("{at} has no cable") };
    let disabled =
        [at, peer].into_iter().find(|end| end.physical_state() == PhysicalState::Disabled);
    let why = disabled.map(|end| format!(" ({end} is disabled)")).unwrap_or_default();
    format!("the link between {at} and {peer} is down{why}")
}
