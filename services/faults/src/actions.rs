//! What faults do to a fabric.

use std::collections::HashMap;
use std::error::Error;

use rustix::process::Signal;
use softib_hca_protocol::{Call, FailAdapter, FailQueuePairs, Hca, RemoveAdapter};
use softib_ipc::channel::Connection;
use softib_runtime::{Location, Logbook};
use softib_subnet::{NodeId, Port, PortId, Subnet};
use softib_tap::{Rule, Tap};
use softib_wire::Qpn;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Sends a signal to the process of the service with this name.
pub type Signaller = Box<dyn Fn(&str, Signal) + Send>;

/// The parts of a fabric that faults act on.
pub struct Surroundings {
    pub subnet: Subnet,
    pub tap: Tap,
    pub logbook: Logbook,
    pub location: Location,
    pub seed: u64,
    pub services: Vec<&'static str>,
    pub signal: Signaller,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Rule { rule: Rule, hosts: Vec<u32> },
    Down(Vec<Outage>),
    Up(Vec<Outage>),
    Fatal { host: u32, device: String },
    Remove { host: u32, device: String },
    FailQueuePairs { host: Option<u32>, number: Option<Qpn> },
    Kill(String),
    Stall(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outage {
    /// By the lower of its two ports.
    Cable(PortId),
    Port(PortId),
    Node(NodeId),
}

impl Outage {
    pub fn cable_at(port: Port<'_>) -> Self {
        Self::Cable(port.peer().map_or(port.id(), |peer| peer.id().min(port.id())))
    }

    fn set(self, subnet: &Subnet, down: bool) {
        match self {
            Self::Cable(port) => subnet.port(port).map(|port| port.set_cable_cut(down)),
            Self::Port(port) => subnet.port(port).map(|port| port.set_disabled(down)),
            Self::Node(node) => subnet.node(node).map(|node| node.set_powered_off(down)),
        };
    }
}

pub struct Actor {
    pub fabric: Surroundings,
    /// How many faults hold each outage: it lasts until the last of them is lifted.
    outages: HashMap<Outage, u32>,
}

impl Actor {
    pub fn new(fabric: Surroundings) -> Self {
        Self { fabric, outages: HashMap::new() }
    }

    pub fn apply(&mut self, id: u32, action: &Action) -> Outcome {
        match action.clone() {
            Action::Rule { rule, hosts } => {
                self.fabric
                    .tap
                    .add(id, &rule, hosts)
                    .then_some(())
                    .ok_or("there is no room for another rule")?;
            }
            Action::Down(outages) => outages.into_iter().for_each(|outage| self.hold(outage, true)),
            Action::Up(outages) => {
                outages.into_iter().for_each(|it| it.set(&self.fabric.subnet, false))
            }
            Action::Fatal { host, device } => self.call(FailAdapter { host, name: device })?,
            Action::Remove { host, device } => {
                self.call(RemoveAdapter { host, name: device, force: true })?
            }
            Action::FailQueuePairs { host, number } => self.fail_queue_pairs(host, number)?,
            Action::Kill(service) => (self.fabric.signal)(&service, Signal::KILL),
            Action::Stall(service) => (self.fabric.signal)(&service, Signal::STOP),
        }
        Ok(())
    }

    pub fn lift(&mut self, id: u32, action: &Action) {
        match action {
            Action::Rule { .. } => self.fabric.tap.remove(id),
            Action::Down(outages) => outages.iter().for_each(|&outage| self.hold(outage, false)),
            Action::Stall(service) => (self.fabric.signal)(service, Signal::CONT),
            _ => {}
        }
    }

    fn hold(&mut self, outage: Outage, down: bool) {
        let holders = self.outages.entry(outage).or_default();
        *holders = if down { *holders + 1 } else { *holders - 1 };
        outage.set(&self.fabric.subnet, *holders != 0);
    }

    fn fail_queue_pairs(&self, host: Option<u32>, number: Option<Qpn>) -> Outcome {
        let (mut next, mut failed) = (Some(0), 0);
        while let Some(from) = next {
            let page = self.call(FailQueuePairs { host, number, from })?;
            (next, failed) = (page.next, failed + page.items.len());
        }
        match number {
            Some(number) if failed == 0 => {
                Err(format!("there is no queue pair {number} at work there").into())
            }
            _ => Ok(()),
        }
    }

    fn call<C: Call>(&self, call: C) -> Outcome<C::Output> {
        let server = Connection::<Hca>::connect(&self.fabric.location.broker_socket(), 0)?;
        Ok(C::output(server.call(&call.into())?.decode()?)
            .ok_or("the HCA server answered another call")?)
    }
}
