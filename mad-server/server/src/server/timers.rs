//! Deadlines. Each is stored in its row; this is the order among them.

use std::collections::BTreeSet;

use softib_ipc::memory::clock;
use softib_ipc::store::Key;

use super::Server;
use crate::state::State;

/// So many timers expire in one turn, after which clients have theirs.
const TIMERS_PER_TURN: usize = 16;

/// What has a deadline, by the bits of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Transaction(u64),
    Reception(u64),
    Trap(u64),
    Parcel(u64),
}

#[derive(Default)]
pub struct Timers(BTreeSet<(u64, Timer)>);

impl Timers {
    pub fn of(state: &State) -> Self {
        let transactions = state
            .transactions
            .iter()
            .map(|(key, row)| (row.standing.deadline, Timer::Transaction(key.to_bits())));
        let receptions = state
            .receptions
            .iter()
            .map(|(key, row)| (row.deadline, Timer::Reception(key.to_bits())));
        let parcels =
            state.parcels.iter().map(|(key, row)| (row.deadline, Timer::Parcel(key.to_bits())));
        let traps = state.traps.iter().map(|(key, row)| (row.deadline, Timer::Trap(key.to_bits())));
        Self(
            transactions
                .chain(receptions)
                .chain(traps)
                .chain(parcels)
                .filter(|(deadline, _)| *deadline != 0)
                .collect(),
        )
    }

    /// Moves a timer from one deadline to another. Zero stands for none.
    pub fn change(&mut self, timer: Timer, old: u64, new: u64) {
        if old != new {
            self.0.remove(&(old, timer));
            self.0.extend((new != 0).then_some((new, timer)));
        }
    }
}

impl Server<'_> {
    pub fn next_deadline(&self) -> Option<u64> {
        self.timers.0.first().map(|(deadline, _)| *deadline)
    }

    /// Each handler moves its timer on, or removes it.
    pub fn expire_timers(&mut self) {
        let now = clock::now();
        for _ in 0..TIMERS_PER_TURN {
            match self.timers.0.first().filter(|(deadline, _)| *deadline <= now) {
                Some(&(_, Timer::Transaction(key))) => {
                    self.handle_transaction_timer(Key::from_bits(key))
                }
                Some(&(_, Timer::Reception(key))) => {
                    self.handle_reception_timer(Key::from_bits(key))
                }
                Some(&(_, Timer::Trap(key))) => self.send_trap(Key::from_bits(key)),
                Some(&(_, Timer::Parcel(key))) => self.deliver_parcel(Key::from_bits(key)),
                None => return,
            }
        }
    }
}
