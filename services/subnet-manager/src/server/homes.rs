//! Where the managers run.
//!
//! This is the one thing that is taken from the subnet's shared memory, as an operator would take
//! it from the machine room. Parts of a topology that no cable joins are separate subnets, and
//! each gets a manager. It runs inside the switch of the subnet's first host, so that a fault of a
//! host does not take it away, and every host is free for a manager of the user's.

use softib_subnet::{Port, PortId, Subnet};

pub const MOST_SUBNETS: usize = 256;

pub fn homes(subnet: &Subnet) -> Vec<PortId> {
    let mut reached = vec![false; subnet.port_capacity()];
    let mut homes = Vec::new();
    for port in subnet.hosts().flat_map(|host| host.ports()) {
        if let Some(peer) = port.peer().filter(|_| !reached[port.id().0 as usize]) {
            let home = if peer.node().is_switch() { peer.end_port() } else { port };
            mark_subnet(home, &mut reached);
            homes.push(home.id());
        }
    }
    homes.truncate(MOST_SUBNETS);
    homes
}

fn mark_subnet(start: Port<'_>, reached: &mut [bool]) {
    let mut end_ports = vec![start];
    while let Some(end_port) = end_ports.pop() {
        if !std::mem::replace(&mut reached[end_port.id().0 as usize], true) {
            let exits =
                end_port.node().ports().filter(|exit| exit.end_port().id() == end_port.id());
            end_ports.extend(exits.filter_map(Port::peer).map(Port::end_port));
        }
    }
}
