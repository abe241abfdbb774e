//! The loop that gives clients, events and timers their turns.
//!
//! Each kind of work has a kind of turn to itself. The turn that a crash interrupts is the first
//! to run again, and so repeats the same calls to the other servers, which then take effect once.

use std::os::fd::AsFd;

use softib_cm_protocol::{Process, TakeEvent};
use softib_dapl_protocol::Dapl;
use softib_ipc::channel::{Endpoint, Incoming, Request, Roster};
use softib_ipc::store::{Step, Store};
use softib_runtime::{Outcome, Startup};

use crate::manager::{BATCH, Manager};
use crate::neighbours::{Neighbours, Positions};
use crate::tables::Tables;

const CM_EVENTS: u64 = 0;
const HCA_EVENTS: u64 = 1;

pub fn serve(startup: Startup) -> Outcome {
    let Startup { logbook, link, readiness, .. } = startup;
    let (store, (roster, positions, tables)) = Store::open(link.store_file(), 1, |layout| {
        (Roster::new(layout), Positions::new(layout), Tables::new(layout))
    })?;
    let vault = &link.vault().clone();
    let mut journal = store.journal(0);
    let step = &journal.step();
    let neighbours = &Neighbours::open(step, vault, positions)?;
    let mut endpoint = Endpoint::<Dapl>::new(link, roster)?;
    let mut manager = Manager::new(step, &tables, neighbours, vault, &logbook);
    manager.recover(endpoint.clients().map(|(client, _)| client))?;
    endpoint.watch(&neighbours.cm_events, CM_EVENTS)?;
    endpoint.watch(&neighbours.hca_events, HCA_EVENTS)?;
    readiness.announce();
    loop {
        match endpoint.next(step, manager.deadline()) {
            Incoming::Connected(_) => {}
            Incoming::Request(request) => answer(step, &mut endpoint, &mut manager, request),
            Incoming::Disconnected(client, _) => {
                if !manager.client_left(client) {
                    endpoint.repeat_disconnected();
                }
            }
            Incoming::Ready(CM_EVENTS) => {
                for _ in 0..BATCH {
                    let channel = neighbours.channel;
                    let Some(event) = neighbours.cm(TakeEvent { channel })? else { break };
                    manager.handle_cm_event(&event);
                    // A replay that goes another way must not take later events with it.
                    step.checkpoint();
                }
            }
            Incoming::Ready(_) => {
                for _ in 0..BATCH {
                    let Some(event) = neighbours.hca_events.pop(step)? else { break };
                    manager.handle_hca_event(&event.decode());
                }
            }
            Incoming::Timeout => manager.handle_deadlines(),
            Incoming::Shutdown => return Ok(()),
        }
    }
}

fn answer(
    step: &Step<'_>,
    endpoint: &mut Endpoint<Dapl>,
    manager: &mut Manager<'_>,
    request: Request<Dapl>,
) {
    let Some(badge) = endpoint.badge(request.client) else { return };
    let process = Process { host: badge.host, pid: badge.pid };
    let (answer, descriptors) = manager.serve(request.client, process, request.message.decode());
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    endpoint.reply_with(step, request.reply_to, &answer, &descriptors);
}
