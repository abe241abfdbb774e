//! Where a packet goes. These functions only read; the caller counts the traffic or the loss.

mod ethernet;
mod loss;
mod multicast;
mod unicast;

use softib_wire::{Lid, Mtu, PKey};

pub use self::loss::{Loss, LossCause};
use crate::{Port, PortId, PortSettings, PortState, limits};

const MANAGEMENT_LANE: u8 = 15;

/// What a switch looks at in a packet, besides its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Subnet management packets need only a link that is up.
    SubnetManagement,
    /// All other packets need active ports, a data lane and, where that is enforced, a P_Key.
    Data { pkey: PKey, service_level: u8 },
}

/// One crossing of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub from: PortId,
    pub to: PortId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// An adapter's port, or a switch's port 0.
    pub destination: PortId,
    /// Empty if the packet never leaves its node.
    pub hops: Vec<Hop>,
    /// The smallest MTU on the way.
    pub mtu: Mtu,
}

impl Route {
    /// The port by which the packet enters its last node.
    pub fn entry(&self) -> PortId {
        self.hops.last().map_or(self.destination, |hop| hop.to)
    }
}

/// The copies of a multicast packet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    /// The adapters' ports that get a copy. The source is not among them: an adapter loops its
    /// own packets back by itself.
    pub destinations: Vec<PortId>,
    pub hops: Vec<Hop>,
}

/// A packet is dropped at this port for this cause.
type Dropped<'a> = (Port<'a>, LossCause);

/// Sends a packet, which came into its node by port number `entry`, across the link at `exit`.
fn cross(exit: Port<'_>, entry: u8, flow: Flow) -> Result<Port<'_>, Dropped<'_>> {
    let peer = exit.linked_peer().ok_or((exit, LossCause::LinkDown))?;
    let Flow::Data { pkey, service_level } = flow else { return Ok(peer) };
    require_state(exit, PortState::Active)?;
    if exit.lane(entry, service_level) == MANAGEMENT_LANE {
        return Err((exit, LossCause::NoLane { service_level }));
    }
    if bars(exit, PortSettings::ENFORCE_OUTBOUND, pkey) {
        return Err((exit, LossCause::PartitionOutbound(pkey)));
    }
    require_state(peer, PortState::Armed)?;
    if bars(peer, PortSettings::ENFORCE_INBOUND, pkey) {
        return Err((peer, LossCause::PartitionInbound(pkey)));
    }
    Ok(peer)
}

fn require_state(port: Port<'_>, least: PortState) -> Result<(), Dropped<'_>> {
    match port.state() {
        PortState::Down => Err((port, LossCause::LinkDown)),
        state if state < least => Err((port, LossCause::NotActive(state))),
        _ => Ok(()),
    }
}

/// A switch's port stands for the adapter behind it: that may send the keys in the table, or
/// limited forms of them, and may receive what the table admits.
fn bars(port: Port<'_>, direction: u8, pkey: PKey) -> bool {
    let passes = |own: PKey| match direction {
        PortSettings::ENFORCE_INBOUND => own == pkey || (own.is_full_member() && own.admits(pkey)),
        _ => own == pkey || own.admits(pkey),
    };
    port.settings().enforcement & direction != 0 && !port.is_end_port() && !port.pkeys().any(passes)
}

/// A packet on its way.
struct Walk<'a> {
    /// The port where it started, or by which it last came into a node.
    at: Port<'a>,
    flow: Flow,
    hops: Vec<Hop>,
    mtu: Mtu,
}

impl<'a> Walk<'a> {
    fn new(source: Port<'a>, flow: Flow) -> Self {
        Self { at: source, flow, hops: Vec::new(), mtu: limits::MTU }
    }

    fn leave_by(&mut self, exit: Port<'a>) -> Result<(), Dropped<'a>> {
        self.at = cross(exit, self.at.number(), self.flow)?;
        self.hops.push(Hop { from: exit.id(), to: self.at.id() });
        self.mtu = self.mtu.min(exit.mtu());
        Ok(())
    }

    fn end(self, outcome: Result<(), Dropped<'a>>) -> Result<Route, Loss> {
        match outcome {
            Ok(()) => {
                Ok(Route { destination: self.at.end_port().id(), hops: self.hops, mtu: self.mtu })
            }
            Err((port, cause)) => Err(Loss::new(port, cause, self.hops)),
        }
    }

    fn check_hop_limit(&self, lid: Lid) -> Result<(), Dropped<'a>> {
        if self.hops.len() < limits::HOPS { Ok(()) } else { Err((self.at, LossCause::Loop(lid))) }
    }
}
