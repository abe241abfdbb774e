//! Routes by GID. Ethernet switches learn their own tables, so a packet takes a shortest path.

use std::collections::{HashMap, VecDeque};
use std::iter;

use softib_wire::Gid;

use super::{Dropped, Flow, Loss, LossCause, Route, Walk, require_state};
use crate::{Port, PortState};

impl<'a> Port<'a> {
    /// The route over Ethernet to a port that has `gid`.
    pub fn route_to_gid(self, gid: Gid) -> Result<Route, Loss> {
        let own = self.gid_index(gid).map(|_| self);
        match own.or_else(|| self.subnet.port_with_gid(gid)) {
            Some(destination) => self.route_to_port(destination),
            None => Err(Loss::new(self, LossCause::UnknownGid(gid), Vec::new())),
        }
    }

    /// Whether a port that is bound to a real address would send to `gid` over the real network.
    pub fn leads_outside(self, gid: Gid) -> bool {
        let is_bound = self
            .subnet
            .bound_address()
            .is_some_and(|address| self.gid_index(address.into()).is_some());
        is_bound && self.state() == PortState::Active && self.subnet.port_with_gid(gid).is_none()
    }

    /// Checks the two ends of a packet that [leads outside](Self::leads_outside).
    pub fn check_way_out(self, from: Gid, to: Gid) -> Result<(), Loss> {
        let is_routable = self.subnet.bound_address() == Some(from.address())
            && from.address().is_ipv4() == to.address().is_ipv4()
            && to.prefix() != Gid::DEFAULT_PREFIX;
        if is_routable {
            Ok(())
        } else {
            Err(Loss::new(self, LossCause::NoWayOut { from, to }, Vec::new()))
        }
    }

    /// The route over Ethernet to one particular port, for a GID that several ports share.
    pub fn route_to_port(self, destination: Self) -> Result<Route, Loss> {
        let mut walk = Walk::new(self, Flow::SubnetManagement);
        let outcome = walk.find_way(destination);
        walk.end(outcome)
    }

    /// The exits on a shortest way to `destination`, with `across` to tell where a port leads.
    fn exits_to(
        self,
        destination: Self,
        across: impl Fn(Self) -> Option<Self>,
    ) -> Option<Vec<Self>> {
        let mut reached_by = HashMap::from([(self.id(), None)]);
        let mut exits = VecDeque::from([self]);
        while let Some(exit) = exits.pop_front() {
            let Some(next) = across(exit).map(Self::end_port) else { continue };
            if next.id() == destination.id() {
                let earlier =
                    |exit: &Self| reached_by.get(&exit.end_port().id()).copied().flatten();
                let mut way: Vec<_> = iter::successors(Some(exit), earlier).collect();
                way.reverse();
                return Some(way);
            }
            if next.node().is_switch() && !reached_by.contains_key(&next.id()) {
                reached_by.insert(next.id(), Some(exit));
                exits.extend(next.node().ports());
            }
        }
        None
    }
}

impl<'a> Walk<'a> {
    fn find_way(&mut self, destination: Port<'a>) -> Result<(), Dropped<'a>> {
        let source = self.at;
        require_state(source, PortState::Active)?;
        if source.id() == destination.id() {
            return Ok(());
        }
        // With no way over links that are up, the way over the cables shows which link is to blame.
        let is_destination = |peer: &Port<'_>| peer.id() == destination.id();
        let usable = |exit: Port<'a>| exit.linked_peer().or(exit.peer().filter(is_destination));
        let exits = source
            .exits_to(destination, usable)
            .or_else(|| source.exits_to(destination, Port::peer))
            .ok_or((source, LossCause::UnknownGid(destination.gid(0).unwrap_or_default())))?;
        exits.into_iter().try_for_each(|exit| self.leave_by(exit))
    }
}
