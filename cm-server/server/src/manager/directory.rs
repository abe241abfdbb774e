//! Finds stored connections by name, by deadline, and by whether they only linger.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use softib_cm_protocol::{Path, Process};
use softib_connection::{Connection, Instant};
use softib_subnet::NodeId;
use softib_wire::{Gid, Guid, Qpn};

use crate::tables::{ConnectionKey, ConnectionRow};

/// The ways in which a packet can name a connection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Name {
    Local(u32),
    /// At a node: the peer's adapter, and its communication ID.
    Remote(NodeId, Peer, u32),
    /// At a node: the peer's adapter, and the queue pair that it has connected.
    RemoteQueuePair(NodeId, Peer, Qpn),
}

/// A remote adapter. Those of different fabrics have the same GUIDs, so beyond a router the GID
/// counts too.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Peer(Guid, Option<Gid>);

impl Peer {
    pub fn along(path: &Path, adapter: Guid) -> Self {
        Self(adapter, path.is_global().then_some(path.remote_gid))
    }
}

impl ConnectionRow {
    fn names(&self) -> [Option<Name>; 3] {
        let Connection { local_id, remote_id, remote_adapter, terms, .. } = self.connection;
        let peer = Peer::along(&self.connection.path, remote_adapter);
        let queue_pair = Name::RemoteQueuePair(self.node, peer, terms.remote_queue_pair);
        [
            Some(Name::Local(local_id)),
            (remote_id != 0).then_some(Name::Remote(self.node, peer, remote_id)),
            self.connection.state().holds_queue_pairs().then_some(queue_pair),
        ]
    }

    /// Its place among those that have outlived their identifiers, if it has.
    fn lingering(&self) -> Option<(u32, u32, u32)> {
        let Process { host, pid } = self.process;
        self.id.is_none().then_some((host, pid, self.connection.local_id))
    }
}

/// A cache of the table of connections.
#[derive(Default)]
pub struct Directory {
    names: FxHashMap<Name, ConnectionKey>,
    deadlines: BTreeSet<(Instant, ConnectionKey)>,
    /// By host, process and communication ID, and so by age.
    lingering: BTreeMap<(u32, u32, u32), ConnectionKey>,
    concerning_peers: usize,
}

impl Directory {
    pub fn update(
        &mut self,
        key: ConnectionKey,
        old: Option<&ConnectionRow>,
        new: Option<&ConnectionRow>,
    ) {
        let names = |row: Option<&ConnectionRow>| row.map(ConnectionRow::names).unwrap_or_default();
        for (old, new) in names(old).into_iter().zip(names(new)).filter(|(old, new)| old != new) {
            if let Some(name) = old.filter(|name| self.names.get(name) == Some(&key)) {
                self.names.remove(&name);
            }
            self.names.extend(new.map(|name| (name, key)));
        }
        let deadline = |row: Option<&ConnectionRow>| Some((row?.connection.deadline()?, key));
        if let Some(deadline) = deadline(old) {
            self.deadlines.remove(&deadline);
        }
        self.deadlines.extend(deadline(new));
        if let Some(place) = old.and_then(ConnectionRow::lingering) {
            self.lingering.remove(&place);
        }
        self.lingering.extend(new.and_then(ConnectionRow::lingering).map(|place| (place, key)));
        let count = |row: Option<&ConnectionRow>| {
            usize::from(row.is_some_and(|row| row.connection.state().concerns_peer()))
        };
        self.concerning_peers = (self.concerning_peers + count(new)).saturating_sub(count(old));
    }

    pub fn any_concerns_its_peer(&self) -> bool {
        self.concerning_peers > 0
    }

    pub fn find(&self, name: Name) -> Option<ConnectionKey> {
        self.names.get(&name).copied()
    }

    pub fn oldest_lingering(&self, Process { host, pid }: Process) -> Option<ConnectionKey> {
        self.lingering.range((host, pid, 0)..=(host, pid, u32::MAX)).next().map(|(_, &key)| key)
    }

    pub fn any_lingering(&self) -> Option<ConnectionKey> {
        self.lingering.values().next().copied()
    }

    pub fn first_due(&self, now: Instant) -> Option<ConnectionKey> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|&(_, key)| key)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }
}
