//! The rules of connection management, on the stored tables.
//!
//! A refusal undoes a request's changes to the tables but not to the caches, so every request
//! makes all its checks before it changes a cache or queues a packet.

mod adapters;
mod addresses;
mod administrator;
mod arrivals;
mod channels;
mod commands;
mod connections;
mod directory;
mod events;
mod explanations;
mod identifiers;
mod lending;
mod multicast;
mod quotas;
mod requests;
mod routes;
mod transitions;

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;
use softib_cm_protocol::{Path, Refusal};
use softib_hca_protocol::Hca;
use softib_ipc::Trace;
use softib_ipc::broker::Vault;
use softib_ipc::channel::StoredConnection;
use softib_ipc::event::Readiness;
use softib_ipc::memory::clock;
use softib_ipc::store::Step;
use softib_runtime::{Logbook, Settings};
use softib_subnet::{PortId, Subnet};
use softib_wire::mad::Mad;

use self::administrator::Questions;
use self::directory::Directory;
use self::quotas::{Resource, Usage};
use self::routes::Routes;
pub use self::transitions::{path_bits, pkey_index};
use crate::listeners::Listeners;
use crate::port_spaces::{Binding, PortSpaces};
use crate::tables::{ChannelKey, Flags, Phase, Tables};

type Result<T, E = Refusal> = std::result::Result<T, E>;

/// The port by which a MAD leaves or came, and the path between it and the other end.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub port: PortId,
    pub path: Path,
}

pub struct Outgoing {
    pub way: Way,
    pub mad: Mad,
    /// For a question to the subnet administrator: how long to wait for its answer in all.
    pub patience: Option<Duration>,
    pub trace: Trace,
}

/// What the manager works with and does not own.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub step: &'a Step<'a>,
    pub tables: &'a Tables,
    pub subnet: &'a Subnet,
    pub settings: &'a Settings,
    pub logbook: &'a Logbook,
    pub vault: &'a Vault,
    pub hca: &'a StoredConnection<Hca>,
}

pub struct Manager<'a> {
    around: Surroundings<'a>,
    /// Packets for the MAD server. Those that a crash loses, the protocol makes up for.
    pub outbox: VecDeque<Outgoing>,
    readiness: FxHashMap<ChannelKey, Readiness>,
    /// The channels whose events have changed in this step.
    stirred: Vec<ChannelKey>,
    usage: Usage,
    ports: PortSpaces,
    listeners: Listeners,
    directory: Directory,
    routes: Routes,
    groups: multicast::Groups,
    questions: Questions,
}

impl<'a> std::ops::Deref for Manager<'a> {
    type Target = Surroundings<'a>;

    fn deref(&self) -> &Self::Target {
        &self.around
    }
}

impl<'a> Manager<'a> {
    /// Rebuilds the caches from the tables. It changes nothing that is stored.
    pub fn recover(around: Surroundings<'a>) -> Self {
        let mut manager = Self {
            around,
            outbox: VecDeque::new(),
            readiness: FxHashMap::default(),
            stirred: Vec::new(),
            usage: Usage::default(),
            ports: PortSpaces::default(),
            listeners: Listeners::default(),
            directory: Directory::default(),
            routes: Routes::default(),
            groups: multicast::Groups::default(),
            questions: Questions::new(),
        };
        manager.recover_channels();
        for (key, row) in around.tables.ids.iter() {
            manager.usage.add(row.id.process, Resource::Identifier);
            manager.usage.add_many(row.id.process, Resource::Event, row.events_waiting);
            if row.id.has(Flags::HOLDS_PORT) {
                manager.ports.set(Binding::of(key, &row.id));
            }
            if row.id.phase == Phase::LISTENING {
                manager.listeners.insert(key, &row.id);
            }
        }
        for (key, row) in around.tables.connections.iter() {
            manager.directory.update(key, None, Some(&row));
            manager.usage.add(row.process, Resource::Connection);
        }
        manager.recover_groups();
        manager
    }

    /// Takes up what a predecessor left under way, and what it may have missed.
    pub fn resume(&mut self) {
        // Other machines may remember the IDs of an earlier fabric at this address.
        let last_id = &self.tables.last_communication_id;
        if last_id.get() == 0 && self.subnet.bound_address().is_some() {
            last_id.set(self.step, &(clock::now() as u32));
        }
        self.review_identifiers();
        self.ask_again_for_routes();
        self.rejoin_groups(None);
    }

    /// When [`Self::handle_timeouts`] has something to do, by [`clock::now`].
    pub fn deadline(&self) -> Option<u64> {
        self.directory.next_deadline().map(|deadline| deadline.as_nanos() as u64)
    }
}

fn now() -> Duration {
    Duration::from_nanos(clock::now())
}
