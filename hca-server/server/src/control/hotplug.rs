//! Adapters that come and go.
//!
//! The subnet changes at once, outside any step. The ledger then catches up with it, and that is
//! when users are told; so they are told once, even if the server dies in between.

use softib_hca_protocol::{AdapterInfo, AddAdapter, Event, EventKind, Refusal, RemoveAdapter};
use softib_runtime::Explanation;
use softib_subnet::{DEVICE_PREFIX, Host, Node, NodeId};
use softib_wire::Guid;

use super::Chore;
use super::faults::is_at_work;
use super::turn::Turn;

const SLOTS_PER_TURN: u32 = 4096;

impl<'a> Turn<'a> {
    pub fn add_adapter(&mut self, call: &AddAdapter) -> Result<AdapterInfo, Refusal> {
        let host = self.host(call.host)?;
        let node = match host.adapters().find(|node| self.fabric.plugged(node.id().0).is_none()) {
            Some(plugged_before_a_crash) => plugged_before_a_crash,
            None => {
                let prefix =
                    self.fabric.settings.profile.device_prefix.as_deref().unwrap_or(DEVICE_PREFIX);
                let name = call.name.clone().unwrap_or_else(|| host.unused_device_name(prefix));
                host.plug_adapter(&name, call.ports)
                    .map_err(|error| Refusal::CannotAddAdapter { reason: error.to_string() })?
            }
        };
        self.catch_up_with(node);
        Ok(self.fabric.info(node))
    }

    pub fn remove_adapter(&mut self, call: &RemoveAdapter) -> Result<(), Refusal> {
        let (host, subnet) = (self.host(call.host)?, &self.fabric.subnet);
        let is_it = |node: &Node<'_>| {
            node.host().is_some_and(|its| its.index() == host.index())
                && self.ledger.adapters.get(node.id().0).guid == node.guid()
                && node.device_name() == call.name
        };
        let mut nodes = (0..subnet.node_capacity() as u32).filter_map(|id| subnet.node(NodeId(id)));
        let node = nodes
            .find(is_it)
            .ok_or_else(|| Refusal::NoSuchAdapter { adapter: call.name.clone() })?;
        let contexts = self.ledger.adapters.get(node.id().0).contexts;
        if contexts != 0 && !call.force {
            return Err(Refusal::AdapterInUse { name: call.name.clone(), contexts });
        }
        node.unplug();
        self.catch_up_with(node);
        Ok(())
    }

    /// Takes note of the adapters that the fabric starts with.
    pub fn meet_adapters(&mut self) {
        for node in self.fabric.subnet.hosts().flat_map(Host::adapters) {
            self.catch_up_with(node);
            self.commit_if_long();
        }
    }

    /// Tells an adapter's users if it has come or gone.
    pub fn catch_up_with(&mut self, node: Node<'_>) {
        let Some(host) = node.host() else { return };
        let known = self.ledger.adapters.get(node.id().0).guid;
        let actual = if node.is_present() { node.guid() } else { Guid(0) };
        if known != actual && known != Guid(0) {
            self.note_removal(node, host, known);
        }
        if known != actual && actual != Guid(0) {
            self.note_arrival(node, host);
        }
    }

    fn note_arrival(&mut self, node: Node<'_>, host: Host<'_>) {
        let others = host.adapters().map(|other| self.ledger.adapters.get(other.id().0));
        let taken: Vec<_> = others.filter(|it| it.guid != Guid(0)).map(|it| it.index).collect();
        let index = (0..).find(|index| !taken.contains(index)).unwrap_or_default();
        self.ledger.adapters.update(self.step, node.id().0, |adapter| {
            (adapter.guid, adapter.index) = (node.guid(), index);
        });
        for port in node.ports() {
            self.ledger.ports.set(self.step, port.id().0, &port.status());
        }
        self.broadcast(host.index(), &Event::of_adapter(EventKind::AdapterAdded, node.guid()));
    }

    fn note_removal(&mut self, node: Node<'_>, host: Host<'_>, guid: Guid) {
        let contexts = self.ledger.adapters.update(self.step, node.id().0, |adapter| {
            (adapter.guid, adapter.life) = (Guid(0), adapter.life + 1);
            adapter.contexts
        });
        if contexts != 0 {
            let text = format!("{node} was removed while it was open in {contexts} context(s)");
            let fix = "on IBV_EVENT_DEVICE_FATAL, destroy the context's objects and close it";
            self.fabric
                .logbook
                .record(Explanation::new("adapter-removed", text).host(host.index()).fix(fix));
            self.fail_orphans(0);
        }
        for kind in [EventKind::AdapterFatal, EventKind::AdapterRemoved] {
            self.broadcast(host.index(), &Event::of_adapter(kind, guid));
        }
    }

    /// Flushes the queue pairs that have lost their adapter: some now, the rest in later turns.
    pub fn fail_orphans(&mut self, from: u32) {
        let (table, end) = (&self.state.queue_pairs, from + SLOTS_PER_TURN);
        for key in (from..end).filter_map(|slot| table.key_at(slot)) {
            if is_at_work(&self.queue_pair_row(key)) && self.adapter_of(key).is_err() {
                self.fail(key);
            }
        }
        if end < table.capacity() {
            self.caches.chores.push_back(Chore::FailOrphans(end));
        }
    }

    pub fn host(&self, host: u32) -> Result<Host<'a>, Refusal> {
        self.fabric.subnet.host(host).ok_or(Refusal::NoSuchHost { host })
    }
}
