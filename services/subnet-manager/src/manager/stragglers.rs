//! Writes to a switch's tables of which a copy may still be under way.
//!
//! An SMP that had to be repeated, or was never answered, may only have been held up. If it arrives
//! after a newer write to the same block, the switch keeps the stale one, and nothing tells of
//! that. So while such a copy may live, each check writes the block again if it has since changed.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use softib_wire::Guid;
use softib_wire::mad::{Mad, smp};

use super::jobs::{Job, Task};
use super::{Manager, Time};
use crate::model::Place;

/// Twice the longest delay that a fault can have.
const LIFETIME: Duration = Duration::from_secs(120);

/// Until when each may arrive, by its switch, the block and the contents.
#[derive(Default)]
pub struct Stragglers(FxHashMap<(Guid, Task, Vec<u8>), Time>);

impl Stragglers {
    pub fn may_arrive(&self) -> bool {
        !self.0.is_empty()
    }
}

impl Manager {
    /// `mad` is the job's SMP, or the response that echoes it.
    pub(super) fn note_straggler(&mut self, now: Time, Job { place, task }: Job, mad: &Mad) {
        let task = match task {
            Task::AcknowledgeLinks | Task::WriteSwitch => Task::WriteSwitch,
            Task::WriteLinear { .. } | Task::WriteMulticast { .. } => task,
            _ => return,
        };
        let switch = self.model.node(place).info.node_guid;
        self.stragglers.0.insert((switch, task, mad.0[smp::DATA].to_vec()), now + LIFETIME);
    }

    /// Plans the writes that undo what stragglers may have done. The last ones come after each
    /// straggler's lifetime.
    pub(super) fn overwrite_stragglers(&mut self, now: Time) {
        let mut outdated = FxHashSet::default();
        for (switch, task, contents) in self.stragglers.0.keys() {
            let Some(&node) = self.model.nodes_by_guid.get(switch) else { continue };
            let job = Job { place: Place { node, port: 0 }, task: *task };
            if self.request(job).is_some_and(|current| current.0[smp::DATA] != contents[..]) {
                outdated.insert(job);
            }
        }
        self.planned.extend(outdated);
        self.stragglers.0.retain(|_, until| now < *until);
    }
}
