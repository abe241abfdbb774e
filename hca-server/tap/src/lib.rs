//! What is done to packets on their way: faults and capture.
//!
//! A [`Tap`] is one shared memory that the supervisor holds. Whoever manages faults writes
//! [`Rule`]s to it, and whoever captures drains it. The HCA and MAD servers show it every packet,
//! but only while it [`is_active`](Tap::is_active): otherwise it costs them the load of one word.

mod capture;
mod judge;
mod rule;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

pub use capture::{Captured, Feed};
pub use judge::{Sighting, Verdict};
pub use rule::{Effect, HostAim, Operations, Rule};
use softib_ipc::memory::{self, MemoryError, SharedMemory, View};
use softib_ipc::shared_struct;

/// How many rules can be in force at once.
pub const RULES: usize = 256;
/// Hosts are numbered below this.
const HOSTS: usize = 1 << 16;
const RULE_WORDS: usize = size_of::<Rule>() / 8;

shared_struct! {
    struct Slot {
        /// Zero while the slot is free. It is written last.
        id: AtomicU32,
        rule: [AtomicU64; RULE_WORDS],
        matches: AtomicU64,
        hits: AtomicU64,
        /// A bandwidth cap: when its link is free again.
        free_at: AtomicU64,
        hosts: [AtomicU64; HOSTS / 64],
    }

    struct Shared {
        /// No slot from this one on is in use.
        slots_in_use: AtomicU32,
        /// How many of the rules are about packets or completions.
        data_rules: AtomicU32,
        is_capturing: AtomicU32,
        seed: AtomicU64,
        slots: [Slot; RULES],
    }
}

/// A mapping of the tap. Clones share it.
#[derive(Clone)]
pub struct Tap {
    shared: View<Shared>,
    feeds: SharedMemory,
}

/// What has become of a rule so far.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    /// How many packets or calls it was aimed at, and how many of them it acted on.
    pub matches: u64,
    pub hits: u64,
}

impl Tap {
    const FEEDS_START: usize = size_of::<Shared>().next_multiple_of(4096);

    /// Makes the file of a tap that has no rules.
    pub fn create_file(seed: u64) -> Result<OwnedFd, MemoryError> {
        let file = memory::create_file("softib-tap", Self::FEEDS_START + capture::BYTES)?;
        Self::open(&file)?.shared.seed.store(seed, Relaxed);
        Ok(file)
    }

    pub fn open(file: impl AsFd) -> Result<Self, MemoryError> {
        let memory = SharedMemory::map(file)?;
        Ok(Self {
            shared: memory.owned_view(0)?,
            feeds: memory.range(Self::FEEDS_START, capture::BYTES)?,
        })
    }

    /// Whether packets have to be shown to it.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.shared.data_rules.load(Relaxed) | self.shared.is_capturing.load(Relaxed) != 0
    }

    /// Whether work requests have to be shown to it.
    pub fn fails_requests(&self) -> bool {
        self.rules().any(|(_, rule, _)| rule.effect() == Some(Effect::FailRequest))
    }

    /// Puts a rule in force under a nonzero `id`, unless one with that `id` is. Tells whether there
    /// was room. Rules are added and removed by one process.
    pub fn add(&self, id: u32, rule: &Rule, hosts: impl IntoIterator<Item = u32>) -> bool {
        if self.find(id).is_none() {
            let Some(index) = self.shared.slots.iter().position(|slot| slot.id.load(Acquire) == 0)
            else {
                return false;
            };
            let (slot, words): (_, [u64; RULE_WORDS]) =
                (&self.shared.slots[index], zerocopy::transmute!(*rule));
            slot.rule.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
            slot.hosts
                .iter()
                .chain([&slot.matches, &slot.hits, &slot.free_at])
                .for_each(|word| word.store(0, Relaxed));
            for host in hosts.into_iter().map(|host| host as usize % HOSTS) {
                slot.hosts[host / 64].fetch_or(1 << (host % 64), Relaxed);
            }
            self.shared.slots_in_use.fetch_max(index as u32 + 1, Relaxed);
            slot.id.store(id, Release);
        }
        self.recount();
        true
    }

    pub fn remove(&self, id: u32) {
        self.find(id).inspect(|slot| slot.id.store(0, Release));
        self.recount();
    }

    pub fn tally(&self, id: u32) -> Option<Tally> {
        self.find(id).map(|slot| Tally {
            matches: slot.matches.load(Relaxed),
            hits: slot.hits.load(Relaxed),
        })
    }

    fn find(&self, id: u32) -> Option<&Slot> {
        self.rules().find(|(found, ..)| *found == id).map(|(.., slot)| slot)
    }

    fn recount(&self) {
        let count =
            self.rules().filter(|(_, rule, _)| rule.effect() != Some(Effect::RefuseVerb)).count();
        self.shared.data_rules.store(count as u32, Release);
    }

    fn rules(&self) -> impl Iterator<Item = (u32, Rule, &Slot)> {
        let slots = self.shared.slots.iter().take(self.shared.slots_in_use.load(Acquire) as usize);
        slots.filter_map(|slot| {
            let id = slot.id.load(Acquire);
            (id != 0).then(|| {
                (
                    id,
                    zerocopy::transmute!(slot.rule.each_ref().map(|word| word.load(Relaxed))),
                    slot,
                )
            })
        })
    }
}

#[cfg(test)]
mod tests;
