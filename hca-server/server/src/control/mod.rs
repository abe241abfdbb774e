//! The control plane: one thread that answers every call and delivers every event.
//!
//! Whatever happens (a call, a client's death, a change in the subnet) is one [`Turn`], and one
//! step of the store. The [`verbs`] check a request against the protocol's rules and change the
//! engines' rows; [`objects`] keeps track, in the [`ledger`], of who holds what and what depends on
//! what.

mod adapters;
mod attributes;
mod dispatch;
mod events;
mod faults;
mod hotplug;
mod ledger;
mod mappings;
mod model;
mod objects;
mod start;
#[cfg(test)]
mod tests;
mod turn;
mod verbs;

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};

use rustc_hash::FxHashMap;
use softib_hca_protocol::{Answer, Event, Hca, Reply, Request};
use softib_ipc::broker::Vault;
use softib_ipc::channel::{self, ClientId, Departure, Endpoint, Incoming};
use softib_ipc::event::EventSender;
use softib_ipc::store::{Journal, Step};
use softib_runtime::{Explanation, Logbook, Settings};
use softib_subnet::{Subnet, Watch};
use softib_wire::Gid;

use self::ledger::{Client, Ledger};
use self::mappings::Mappings;
use self::model::Model;
use self::turn::Turn;
use crate::engine::Engines;
use crate::state::State;

/// The tokens under which the endpoint watches descriptors.
const NOTICES: u64 = 0;
const PORT_CHANGES: u64 = 1;

/// What every turn works on.
struct Fabric {
    state: State,
    ledger: Ledger,
    subnet: Subnet,
    settings: Settings,
    model: Model,
    logbook: Logbook,
    tap: softib_tap::Tap,
    vault: Vault,
    board: OwnedFd,
}

/// What is rebuilt after a restart.
#[derive(Default)]
struct Caches {
    subscribers: FxHashMap<ClientId, EventSender<Event>>,
    mappings: FxHashMap<ClientId, Mappings>,
    /// How many queue pairs of an adapter, by its node, are attached to each group.
    groups: FxHashMap<u32, FxHashMap<Gid, u32>>,
    chores: VecDeque<Chore>,
}

/// Work that is too long for one turn, and goes on between the calls.
#[derive(Clone, Copy)]
enum Chore {
    Close(ClientId),
    /// Fails the queue pairs of adapters that have failed or gone, from this slot on.
    FailOrphans(u32),
}

pub struct Server {
    fabric: Fabric,
    caches: Caches,
    endpoint: Endpoint<Hca>,
    engines: Engines,
    watch: Watch,
}

impl Server {
    /// Serves until the supervisor says to stop.
    pub fn run(mut self, mut journal: Journal) {
        let step = &journal.step();
        loop {
            let deadline = (!self.caches.chores.is_empty()).then_some(0);
            match self.endpoint.next(step, deadline) {
                Incoming::Connected(client) => self.welcome(step, client),
                Incoming::Request(request) => self.answer(step, request),
                Incoming::Disconnected(client, cause) => self.see_off(step, client, cause),
                Incoming::Ready(NOTICES) => {
                    self.engines.acknowledge_notices();
                    self.take_turn(step, ClientId::NONE, |turn, _| turn.deliver_notices());
                }
                Incoming::Ready(_) => self.follow_ports(step),
                Incoming::Timeout => self.do_chore(step),
                Incoming::Shutdown => return,
            }
        }
    }

    /// Runs `work` and commits it, while the engines stand still.
    fn take_turn<T>(
        &mut self,
        step: &Step<'_>,
        client: ClientId,
        work: impl FnOnce(&mut Turn<'_>, &mut Endpoint<Hca>) -> T,
    ) -> T {
        let mut world = self.engines.pause();
        let mut turn = Turn::new(step, &self.fabric, &mut self.caches, &mut world, client);
        let outcome = work(&mut turn, &mut self.endpoint);
        turn.apply_changes();
        step.checkpoint();
        outcome
    }

    fn welcome(&mut self, step: &Step<'_>, client: ClientId) {
        if let Some(badge) = self.endpoint.badge(client) {
            self.fabric.ledger.clients.set(step, client.index(), &Client::new(badge));
        }
        // The watch may be late. A client is to hear of every change to what it first sees, and of
        // none before.
        self.follow_ports(step);
    }

    fn follow_ports(&mut self, step: &Step<'_>) {
        let ports = self.watch.take_changed();
        if !ports.is_empty() {
            self.take_turn(step, ClientId::NONE, |turn, _| turn.follow_ports(&ports));
        }
    }

    fn answer(&mut self, step: &Step<'_>, request: channel::Request<Hca>) {
        let channel::Request { client, message, descriptors, reply_to } = request;
        let call = message.decode();
        if let Some(answer) = self.fabric.answer_query(client, &call) {
            return self.endpoint.reply(step, reply_to, &answer);
        }
        self.take_turn(step, client, |turn, endpoint| {
            let answer: Answer = turn.answer(&call, descriptors);
            if matches!((&call, &answer), (Request::Close(_), Ok(_))) && !turn.release_some() {
                return turn.close_later(reply_to.defer());
            }
            let enclosures: Vec<_> = turn.enclosures.iter().map(AsFd::as_fd).collect();
            endpoint.reply_with(step, reply_to, &answer, &enclosures);
        });
    }

    fn see_off(&mut self, step: &Step<'_>, client: ClientId, cause: Departure) {
        self.take_turn(step, client, |turn, endpoint| {
            if turn.begin_closing() && !matches!(cause, Departure::Left | Departure::Dismissed) {
                let text = format!("the HCA server dropped a client: {cause}");
                turn.explain(Explanation::new("client-dropped", text));
            }
            if turn.release_some() { turn.forget_client() } else { endpoint.repeat_disconnected() }
        });
    }

    fn do_chore(&mut self, step: &Step<'_>) {
        match self.caches.chores.pop_front() {
            Some(Chore::Close(client)) => self.take_turn(step, client, |turn, endpoint| {
                let caller = turn.client().closer;
                if !turn.release_some() {
                    return turn.close_later(caller);
                }
                endpoint.reply(step, caller, &Ok(Reply::Close(())));
            }),
            Some(Chore::FailOrphans(from)) => {
                self.take_turn(step, ClientId::NONE, |turn, _| turn.fail_orphans(from));
            }
            None => {}
        }
    }
}
