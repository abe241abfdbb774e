//! Routes by LID, and directed routes.

use softib_wire::{Gid, Lid};

use super::{Dropped, Flow, Loss, LossCause, Route, Walk, require_state};
use crate::{LinkLayer, Port, PortState};

impl Port<'_> {
    /// The route of a packet from this end port: by `lid` on InfiniBand, by `gid` on Ethernet.
    pub fn route(self, lid: Lid, gid: Gid, flow: Flow) -> Result<Route, Loss> {
        match self.subnet.link_layer {
            LinkLayer::InfiniBand => self.route_to_lid(lid, flow),
            LinkLayer::Roce => self.route_to_gid(gid),
        }
    }

    /// Follows the forwarding tables, and nothing else.
    pub fn route_to_lid(self, lid: Lid, flow: Flow) -> Result<Route, Loss> {
        let mut walk = Walk::new(self, flow);
        let outcome = walk.follow_tables(lid);
        walk.end(outcome)
    }

    /// Follows a directed route from this port's node: `exits` has the number of the port by which
    /// the packet leaves each node. The entries of the route's hops make the return path.
    pub fn route_directed(self, exits: &[u8]) -> Result<Route, Loss> {
        let mut walk = Walk::new(self, Flow::SubnetManagement);
        walk.hops.reserve(exits.len());
        let outcome = exits.iter().try_for_each(|number| walk.follow_direction(*number));
        walk.end(outcome)
    }
}

impl<'a> Walk<'a> {
    fn follow_tables(&mut self, lid: Lid) -> Result<(), Dropped<'a>> {
        if self.at.has_lid(lid) {
            let is_data = self.flow != Flow::SubnetManagement;
            return if is_data { require_state(self.at, PortState::Active) } else { Ok(()) };
        }
        if !self.at.node().is_switch() {
            self.leave_by(self.at)?;
        }
        while self.at.node().is_switch() {
            let switch = self.at.node();
            let number = switch.unicast_port(lid).ok_or((self.at, LossCause::NoEntry(lid)))?;
            if number == 0 {
                break;
            }
            self.check_hop_limit(lid)?;
            self.leave_by(switch.port(number).ok_or((self.at, LossCause::NoSuchPort(number)))?)?;
        }
        if self.at.has_lid(lid) { Ok(()) } else { Err((self.at, LossCause::WrongPort(lid))) }
    }

    /// An adapter forwards nothing, and sends only by the port on which the packet was posted.
    fn follow_direction(&mut self, number: u8) -> Result<(), Dropped<'a>> {
        let node = self.at.node();
        let allowed = |exit: &Port<'_>| {
            if node.is_switch() {
                number != 0
            } else {
                self.hops.is_empty() && exit.id() == self.at.id()
            }
        };
        let exit = node.port(number).filter(allowed);
        self.leave_by(exit.ok_or((self.at, LossCause::NoSuchPort(number)))?)
    }
}
