//! Directed routes (IBA vol. 1, 14.2.2). Each way has up to three legs: by LID, by the path in the
//! packet, and by LID again.

use softib_mad_protocol::{Address, PortId};
use softib_subnet::{Flow, Port, Route};
use softib_wire::Lid;
use softib_wire::mad::Mad;
use softib_wire::mad::smp::{DirectedRoute, MAX_HOPS};

use super::{Arrival, Dropped, Link, PACKET_BYTES, QueuePair};

/// How far a packet has come.
struct Position<'a> {
    end_port: Port<'a>,
    entry: PortId,
}

impl<'a> Link<'a> {
    /// `lid` is where the first leg leads, if there is one.
    pub(super) fn carry_directed(
        &mut self,
        source: Port<'a>,
        lid: Lid,
        mad: &mut Mad,
    ) -> Result<Arrival, Dropped> {
        let mut route = DirectedRoute::of(mad);
        check_hops(&route)?;
        let (near, far) = match route.returning {
            false => (route.lids.source, route.lids.destination),
            true => (route.lids.destination, route.lids.source),
        };
        let mut position = Position { end_port: source, entry: source.id() };
        let mut source_lid = Lid::PERMISSIVE;
        if near != Lid::PERMISSIVE && lid != Lid::PERMISSIVE {
            source_lid = source.lid();
            self.follow_lid(&mut position, lid)?;
        }
        if route.hop_count > 0 {
            source_lid = Lid::PERMISSIVE;
        }
        self.follow_path(&mut position, &mut route)?;
        if far != Lid::PERMISSIVE && !position.end_port.has_lid(far) {
            if route.hop_count > 0 && !position.end_port.node().is_switch() {
                return Err(Dropped::NotASwitch);
            }
            source_lid = position.end_port.lid();
            self.follow_lid(&mut position, far)?;
        }
        route.emit(mad);
        Ok(Arrival::new(
            Address::subnet_management(position.end_port.id(), source_lid),
            position.entry,
            QueuePair::SUBNET_MANAGEMENT,
        ))
    }

    fn follow_lid(&mut self, position: &mut Position<'a>, lid: Lid) -> Result<(), Dropped> {
        let leg =
            self.travel(position.end_port.route_to_lid(lid, Flow::SubnetManagement), PACKET_BYTES)?;
        self.advance(position, &leg)
    }

    fn follow_path(
        &mut self,
        position: &mut Position<'a>,
        route: &mut DirectedRoute,
    ) -> Result<(), Dropped> {
        let count = usize::from(route.hop_count);
        let mut exits = if route.returning { route.return_path } else { route.initial_path };
        let exits = &mut exits[1..=count];
        if route.returning {
            exits.reverse();
        }
        let leg = self.travel(position.end_port.route_directed(exits), PACKET_BYTES)?;
        route.hop_pointer = if route.returning { 0 } else { route.hop_count + 1 };
        if !route.returning {
            for (entry, hop) in route.return_path[1..].iter_mut().zip(&leg.hops) {
                *entry = self.subnet.port(hop.to).ok_or(Dropped::NoPort)?.number();
            }
        }
        self.advance(position, &leg)
    }

    fn advance(&self, position: &mut Position<'a>, leg: &Route) -> Result<(), Dropped> {
        if !leg.hops.is_empty() {
            *position = Position { end_port: self.destination(leg)?, entry: leg.entry() };
        }
        Ok(())
    }
}

fn check_hops(route: &DirectedRoute) -> Result<(), Dropped> {
    let (pointer, count) = (route.hop_pointer, route.hop_count);
    let start = if route.returning { count.wrapping_add(1) } else { 0 };
    let is_sound =
        usize::from(count) <= MAX_HOPS && (pointer == start || count == 0 && pointer <= 1);
    if is_sound { Ok(()) } else { Err(Dropped::Hops { pointer, count }) }
}
