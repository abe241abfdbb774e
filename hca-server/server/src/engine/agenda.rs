//! What one engine has to do: queue pairs in the order of their turns, and timers.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use softib_hca_protocol::queues::SLOTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// Do what the queue pair in this slot has to do.
    Serve(u32),
    /// Raise the event that this completion queue has held back.
    Announce(u32),
    /// Deliver the packets that are due.
    Deliver,
    ReportOverruns,
}

pub struct Agenda {
    ready: VecDeque<u32>,
    /// A bit for each slot in `ready`.
    is_ready: Vec<u64>,
    /// A slot that goes behind those that are added before the next turn.
    unfinished: Option<u32>,
    timers: BinaryHeap<Reverse<(u64, Task)>>,
}

impl Default for Agenda {
    fn default() -> Self {
        Self {
            ready: VecDeque::new(),
            is_ready: vec![0; SLOTS / 64],
            unfinished: None,
            timers: BinaryHeap::new(),
        }
    }
}

impl Agenda {
    #[inline]
    pub fn add(&mut self, slot: u32) {
        let (word, bit) = (&mut self.is_ready[slot as usize / 64], 1 << (slot % 64));
        if *word & bit == 0 {
            *word |= bit;
            self.ready.push_back(slot);
        }
    }

    /// Adds the slot that has just had its turn.
    #[inline]
    pub fn add_unfinished(&mut self, slot: u32) {
        self.unfinished.replace(slot).inspect(|&earlier| self.add(earlier));
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty() || self.unfinished.is_some()
    }

    #[inline]
    pub fn next_ready(&mut self) -> Option<u32> {
        self.unfinished.take().inspect(|&slot| self.add(slot));
        self.ready
            .pop_front()
            .inspect(|slot| self.is_ready[*slot as usize / 64] &= !(1 << (slot % 64)))
    }

    pub fn later(&mut self, task: Task, time: u64) {
        self.timers.push(Reverse((time, task)));
    }

    #[inline]
    pub fn next_timer(&self) -> Option<u64> {
        self.timers.peek().map(|Reverse((time, _))| *time)
    }

    #[inline]
    pub fn next_due(&mut self, now: u64) -> Option<Task> {
        self.next_timer().filter(|&time| time <= now)?;
        self.timers.pop().map(|Reverse((_, task))| task)
    }
}
