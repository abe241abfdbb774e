//! Tells how far the start of a large subnet has come.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use softib_subnet::{PortState, Subnet};

use crate::text::say;

/// A smaller subnet is up before there is anything to tell.
const FEWEST_HOSTS: usize = 1000;
const INTERVAL: Duration = Duration::from_secs(1);

/// Writes a line for each second that `start` takes.
pub fn during<T>(subnet: &Subnet, start: impl FnOnce() -> T) -> T {
    if subnet.hosts().len() < FEWEST_HOSTS {
        return start();
    }
    let (starting, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                say(progress(subnet));
            }
        });
        let outcome = start();
        drop(starting);
        outcome
    })
}

fn progress(subnet: &Subnet) -> String {
    let switches = || subnet.nodes().filter(|node| node.is_switch());
    let linked = || {
        subnet.hosts().flat_map(|host| host.ports()).filter(|port| port.state() != PortState::Down)
    };
    let addressed = linked().filter(|port| port.lid().is_unicast()).count();
    let routed =
        switches().filter(|switch| switch.switch_settings().linear_top.is_unicast()).count();
    let (ports, switches) = (linked().count(), switches().count());
    format!(
        "starting: {addressed} of {ports} ports have a LID, {routed} of {switches} switches have routes"
    )
}
