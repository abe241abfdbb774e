//! The results of recent atomics, so that a repeated request is answered and not executed.

use softib_wire::Psn;
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Replays {
    recorded: u64,
    psns: [Psn; Self::DEPTH],
    results: [u64; Self::DEPTH],
}

impl Replays {
    /// No requester may have more reads and atomics outstanding than this.
    pub const DEPTH: usize = 16;

    pub fn record(&mut self, psn: Psn, result: u64) {
        let index = self.recorded as usize % Self::DEPTH;
        (self.psns[index], self.results[index]) = (psn, result);
        self.recorded += 1;
    }

    pub fn find(&self, psn: Psn) -> Option<u64> {
        let newest_first = (0..self.recorded).rev().take(Self::DEPTH);
        let mut indices = newest_first.map(|count| count as usize % Self::DEPTH);
        indices.find(|&index| self.psns[index] == psn).map(|index| self.results[index])
    }
}
