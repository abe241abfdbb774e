//! The MAD server: it owns QP0 and QP1 of every port, and is every node's management agents.
//!
//! | module | its job |
//! |---|---|
//! | `server` | clients, their agents and transactions, and who gets which MAD |
//! | `link` | carrying one MAD across the subnet, past faults and capture |
//! | `gateway` | QP1 in the HCA server, for applications' datagrams and other machines |
//! | `rmpp` | the two ends of a multi-packet transfer, without I/O |
//! | `agents` | subnet and performance management, as each node answers them |
//! | `state` | all that outlives the process |
//!
//! One thread does it all. A MAD is sent, carried and received within one step, so a kill loses
//! none and doubles none.

mod agents;
mod gateway;
mod link;
mod rmpp;
mod server;
mod state;

use std::os::fd::AsFd;

use softib_ipc::channel::{Endpoint, Incoming, Roster};
use softib_ipc::store::Store;
use softib_mad_protocol::MadService;
use softib_runtime::{Outcome, Startup};
use softib_subnet::{Subnet, Watch, Watcher};

use crate::gateway::Gateway;
use crate::link::Link;
use crate::server::{Server, Surroundings};
use crate::state::State;

// The tokens under which the endpoint watches descriptors.
const SUBNET_CHANGED: u64 = 0;
const DATAGRAMS_CAME: u64 = 1;

/// The kinds of descriptor that the supervisor keeps for this server.
enum Deposit {
    EventQueue,
    HcaServer,
    GatewaySegment,
    GatewayGrants,
}

pub fn serve(startup: Startup) -> Outcome {
    let Startup { tap, subnet, logbook, link, restarts, readiness, .. } = startup;
    let subnet = Subnet::open(subnet)?;
    let (store, (roster, state)) = Store::open(link.store_file(), 1, |layout| {
        (Roster::new(layout), State::new(layout, subnet.port_capacity() as u32))
    })?;
    let mut journal = store.journal(0);
    let step = journal.step();
    let watch = Watch::start(&subnet, Watcher::MadServer)?;
    if restarts > 0 {
        subnet.recover();
    }
    let vault = link.vault().clone();
    let gateway = Gateway::open(&step, &vault, &state.gateway)?;
    step.checkpoint();
    let datagrams = gateway.as_fd().try_clone_to_owned()?;
    let mut endpoint = Endpoint::<MadService>::new(link, roster)?;
    endpoint.watch(&datagrams, DATAGRAMS_CAME)?;
    endpoint.watch(&watch, SUBNET_CHANGED)?;
    let surroundings = Surroundings {
        subnet: &subnet,
        logbook,
        vault,
        link: Link::new(&subnet, tap, restarts),
        gateway,
    };
    let mut server = Server::recover(&step, &state, surroundings, endpoint.clients())?;
    server.receive_from_gateway();
    readiness.announce();
    loop {
        match endpoint.next(&step, server.next_deadline()) {
            Incoming::Request(request) => server.serve(&mut endpoint, request),
            Incoming::Disconnected(client, _) => server.release_client(client),
            Incoming::Ready(SUBNET_CHANGED) => server.observe_ports(watch.take_changed()),
            Incoming::Ready(_) => {
                if !server.receive_from_gateway() {
                    endpoint.unwatch(&datagrams);
                }
            }
            Incoming::Timeout => server.expire_timers(),
            Incoming::Connected(_) => {}
            Incoming::Shutdown => return Ok(()),
        }
    }
}
