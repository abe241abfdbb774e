//! How much each process holds, and may hold. This is a cache of the tables.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use softib_cm_protocol::{Process, Refusal};
use softib_ipc::store::TableFull;
use softib_runtime::Settings;

use super::Result;
use super::events::MOST_WAITING;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Resource {
    Channel,
    Identifier,
    /// With those that linger after their identifiers.
    Connection,
    Membership,
    Event,
    /// It stays open until it is answered, whatever becomes of the identifier that asked.
    Question,
}

impl Resource {
    fn name(self) -> &'static str {
        match self {
            Self::Channel => "event channel",
            Self::Identifier => "identifier",
            Self::Membership => "multicast membership",
            Self::Connection => "connection",
            Self::Event => "waiting event",
            Self::Question => "open question to the subnet administrator",
        }
    }

    pub fn exhausted(self, limit: u32) -> Refusal {
        Refusal::Exhausted { kind: self.name().into(), limit }
    }

    pub fn table_full(self) -> impl Fn(TableFull) -> Refusal {
        move |full| self.exhausted(full.capacity)
    }

    pub fn not_held(self, handle: u64) -> Refusal {
        Refusal::NotHeld { kind: self.name().into(), handle }
    }
}

#[derive(Default)]
pub struct Usage(FxHashMap<(Process, Resource), u32>);

impl Usage {
    pub fn check(&self, process: Process, resource: Resource, settings: &Settings) -> Result<()> {
        let limit = match resource {
            Resource::Identifier | Resource::Connection => settings.quotas.connections,
            Resource::Channel | Resource::Membership | Resource::Question => 4096,
            Resource::Event => settings.quotas.connections.saturating_add(MOST_WAITING),
        };
        let used = self.0.get(&(process, resource)).copied().unwrap_or(0);
        if used < limit { Ok(()) } else { Err(resource.exhausted(limit)) }
    }

    pub fn add(&mut self, process: Process, resource: Resource) {
        self.add_many(process, resource, 1);
    }

    pub fn add_many(&mut self, process: Process, resource: Resource, count: u32) {
        if count != 0 {
            *self.0.entry((process, resource)).or_default() += count;
        }
    }

    pub fn remove(&mut self, process: Process, resource: Resource) {
        if let Entry::Occupied(mut used) = self.0.entry((process, resource)) {
            *used.get_mut() -= 1;
            if *used.get() == 0 {
                used.remove();
            }
        }
    }
}
