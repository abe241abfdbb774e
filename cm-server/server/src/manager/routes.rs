//! From two GIDs to a path.

use std::time::Duration;

use rustc_hash::FxHashMap;
use softib_cm_protocol::{EventKind, Family, Path, Refusal};
use softib_runtime::{Explanation, LinkLayer};
use softib_subnet::{Port, PortId};
use softib_wire::mad::Method;
use softib_wire::sa::{self, PathComponents, PathRecord, Rate};
use softib_wire::{Gid, Mtu, PKey};

use super::administrator::{Failure, Question};
use super::{Manager, Resource, Result};
use crate::tables::{Flags, Id, IdKey, Phase, WaitingEvent};

const MOST_CACHED: usize = 1 << 16;
/// Linux's choices on RoCEv2.
const ETHERNET_PACKET_LIFETIME: u8 = 16;
pub const ETHERNET_HOP_LIMIT: u8 = 64;

/// All that the administrator's answer, or its failure to give one, can depend on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ends {
    generation: u64,
    port: PortId,
    local: Gid,
    remote: Gid,
    pkey: PKey,
    service: u64,
    family: Family,
    type_of_service: u8,
    timeout_milliseconds: u32,
}

impl Ends {
    fn question(&self) -> softib_wire::mad::Mad {
        use PathComponents as Part;
        let mut record = PathRecord {
            service_id: self.service,
            source_gid: self.local,
            destination_gid: self.remote,
            pkey: self.pkey,
            reversible: true,
            path_count: 1,
            ..PathRecord::default()
        };
        let mut given = Part::SERVICE_ID | Part::SOURCE_GID | Part::DESTINATION_GID | Part::PKEY;
        given |= Part::REVERSIBLE | Part::PATH_COUNT;
        if self.type_of_service != 0 && self.family == Family::IPV4 {
            record.qos_class = self.type_of_service.into();
            given |= Part::QOS_CLASS;
        }
        sa::request(Method::GET, &record, given.bits(), 0)
    }
}

/// The administrator's answers, which hold until the subnet changes.
#[derive(Default)]
pub struct Routes {
    generation: u64,
    known: FxHashMap<Ends, Path>,
    /// Identifiers that ask the same share one question.
    waiting: FxHashMap<Ends, Vec<IdKey>>,
}

impl Routes {
    fn remember(&mut self, ends: Ends, path: Path) {
        if self.generation != ends.generation || self.known.len() >= MOST_CACHED {
            self.generation = ends.generation;
            self.known.clear();
        }
        self.known.insert(ends, path);
    }
}

impl Manager<'_> {
    pub(super) fn resolve_route(&mut self, key: IdKey, id: Id, timeout: u32) -> Result<()> {
        id.expect("resolve a route", &[Phase::ADDRESS_RESOLVED])?;
        self.check_room_for_event(key, &id)?;
        if self.subnet.link_layer() == LinkLayer::InfiniBand {
            self.usage.check(id.process, Resource::Question, self.settings)?;
            self.find_path(key, Id { route_timeout_milliseconds: timeout, ..id });
        } else {
            let path = ethernet_path(self.port_along(id.port, &id.path)?, &id);
            self.route_resolved(key, id, path);
        }
        Ok(())
    }

    pub(super) fn set_path(&mut self, key: IdKey, id: Id, path: Path) -> Result<()> {
        id.expect("take a path", &[Phase::ADDRESS_RESOLVED])?;
        self.port_along(id.port, &path)?;
        Mtu::try_from(path.mtu).map_err(|_| Refusal::invalid("the path has no valid MTU"))?;
        self.route_resolved(key, id, path);
        Ok(())
    }

    pub(super) fn ask_again_for_routes(&mut self) {
        for (key, row) in self.around.tables.ids.iter() {
            if row.id.phase == Phase::RESOLVING_ROUTE {
                self.find_path(key, row.id);
                self.step.checkpoint();
            }
        }
    }

    fn find_path(&mut self, key: IdKey, id: Id) {
        let ends = Ends {
            generation: self.subnet.generation(),
            port: id.port,
            local: id.path.local_gid,
            remote: id.path.remote_gid,
            pkey: id.pkey,
            service: id.remote_service(),
            family: id.local.family,
            type_of_service: id.type_of_service,
            timeout_milliseconds: id.route_timeout_milliseconds,
        };
        if let Some(&path) = self.routes.known.get(&ends) {
            return self.route_resolved(key, id, path);
        }
        self.save(key, &Id { phase: Phase::RESOLVING_ROUTE, ..id });
        let waiting = self.routes.waiting.entry(ends).or_default();
        waiting.push(key);
        if waiting.len() == 1 {
            let patience = Duration::from_millis(ends.timeout_milliseconds.into());
            self.ask(id.process, id.port, Question::Path(ends), ends.question(), patience);
        }
    }

    pub(super) fn path_answered(&mut self, ends: Ends, answer: Result<PathRecord, Failure>) {
        let answer = answer.map(|record| Path::from(&record));
        if let Ok(path) = answer {
            self.routes.remember(ends, path);
        }
        let waiting = self.routes.waiting.remove(&ends).unwrap_or_default();
        let is_crowd = waiting.len() > 1;
        for key in waiting {
            let id = self.tables.id(key).filter(|id| id.phase == Phase::RESOLVING_ROUTE);
            match (id, &answer) {
                (Some(id), Ok(path)) => self.route_resolved(key, id, *path),
                (Some(id), Err(failure)) => self.route_failed(key, id, failure),
                (None, _) => {}
            }
            // A crowd might overflow one step. Those whom a crash leaves waiting ask again.
            if is_crowd {
                self.step.checkpoint();
            }
        }
    }

    fn route_resolved(&mut self, key: IdKey, id: Id, path: Path) {
        let flags = id.flags | Flags::ROUTED;
        self.save(key, &Id { path, flags, phase: Phase::ROUTE_RESOLVED, ..id });
        self.post(WaitingEvent::new(key, EventKind::ROUTE_RESOLVED));
    }

    fn route_failed(&mut self, key: IdKey, id: Id, Failure { errno, cause }: &Failure) {
        let text =
            format!("there is no path to {} (GID {}): {cause}", id.remote, id.path.remote_gid);
        let fix = "check that both ports are active and share a partition, and that a manager runs";
        self.explain(id.process, Explanation::new("no-path", text).fix(fix));
        self.save(key, &Id { phase: Phase::ADDRESS_RESOLVED, ..id });
        self.post(WaitingEvent::failed(key, EventKind::ROUTE_ERROR, *errno));
    }
}

/// Ethernet has no administrator: the local port decides everything.
fn ethernet_path(port: Port<'_>, id: &Id) -> Path {
    let from_timeout = id.has(Flags::ACK_TIMEOUT).then(|| id.ack_timeout.saturating_sub(1));
    Path {
        // It spreads the connections of two hosts over the ways between them.
        flow_label: (u32::from(id.local.port()) * 31 + u32::from(id.remote.port())) & 0xf_ffff,
        pkey: PKey::DEFAULT,
        traffic_class: id.type_of_service,
        hop_limit: ETHERNET_HOP_LIMIT,
        mtu: port.mtu() as u8,
        rate: Rate::at_most(port.rate().megabits()).0,
        packet_lifetime: from_timeout.unwrap_or(ETHERNET_PACKET_LIFETIME),
        ..id.path
    }
}
