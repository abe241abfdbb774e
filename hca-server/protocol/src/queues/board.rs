//! The board on which clients tell the engines that they have work.
//!
//! Every client can write it, so it holds only hints: an engine also looks at each client's own
//! doorbell page from time to time.

use std::iter;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use rustix::thread::{CpuSet, sched_getaffinity};
use softib_ipc::memory::futex;
use softib_ipc::shared_struct;

const BITS: usize = u64::BITS as usize;

shared_struct! {
    /// A set of numbers, as a tree of bit maps, that many add to and many drain.
    pub struct Pending {
        root: AtomicU64,
        branches: [AtomicU64; BITS],
        leaves: [AtomicU64; BITS * BITS],
    }

    /// One engine's part of the board.
    #[repr(align(128))]
    pub struct Desk {
        /// A futex: 1 while the engine sleeps.
        pub asleep: AtomicU32,
        /// 1 while the engine has work in hand.
        pub busy: AtomicU32,
        /// A futex: 1 while a client sleeps until the engine has had its turn.
        pub awaited: AtomicU32,
        /// Nonzero if a client would rather that the engine slept than stayed runnable.
        pub sleep_soon: AtomicU32,
        /// The clients that have rung.
        pub clients: Pending,
    }

    pub struct Board {
        desk_of_processor: [AtomicU8; Board::PROCESSORS],
        pub desks: [Desk; Board::DESKS],
    }
}

impl Pending {
    pub const CAPACITY: usize = BITS * BITS * BITS;

    /// Adds a number, and tells whether the set was empty. It is also a full memory barrier.
    #[inline]
    pub fn insert(&self, number: u32) -> bool {
        let number = number as usize % Self::CAPACITY;
        let set = |word: &AtomicU64, bit: usize| word.fetch_or(1 << (bit % BITS), SeqCst) == 0;
        let mark = |word: &AtomicU64, bit: usize| {
            word.load(SeqCst) >> (bit % BITS) & 1 == 0 && set(word, bit)
        };
        // Each level is marked even if the one below was: its marker may have died in between.
        self.leaves[number / BITS].fetch_or(1 << (number % BITS), SeqCst);
        mark(&self.branches[number / (BITS * BITS)], number / BITS);
        mark(&self.root, number / (BITS * BITS))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.root.load(SeqCst) == 0
    }

    /// Removes every number, and hands it to `visit`.
    #[inline]
    pub fn drain(&self, mut visit: impl FnMut(u32)) {
        if self.is_empty() {
            return;
        }
        for branch in take_bits(&self.root, 0) {
            for leaf in take_bits(&self.branches[branch], branch) {
                take_bits(&self.leaves[leaf], leaf).for_each(|number| visit(number as u32));
            }
        }
    }
}

/// Clears a word, and yields the positions of its bits among those of its level.
#[inline]
fn take_bits(word: &AtomicU64, index: usize) -> impl Iterator<Item = usize> {
    let mut bits = word.swap(0, SeqCst);
    iter::from_fn(move || {
        let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(index * BITS + bit)
    })
}

impl Desk {
    /// Wakes the engine if it sleeps. Whatever it is to find must be published with a barrier.
    #[inline]
    pub fn wake(&self) {
        if self.asleep.load(SeqCst) != 0 && self.asleep.swap(0, SeqCst) != 0 {
            futex::wake_one(&self.asleep);
        }
    }

    /// Whether the engine has work that it needs the processor for.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.busy.load(Relaxed) != 0 || !self.clients.is_empty()
    }
}

impl Board {
    pub const DESKS: usize = 64;
    pub const PROCESSORS: usize = 1024;

    /// Gives each desk the processors that its engine may run on: one, unless there are very many.
    pub fn share_out_processors(&self) -> rustix::io::Result<Vec<CpuSet>> {
        let allowed = sched_getaffinity(None)?;
        let mut desks = vec![CpuSet::new(); (allowed.count() as usize).clamp(1, Self::DESKS)];
        for (index, processor) in
            (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)).enumerate()
        {
            let desk = index % desks.len();
            desks[desk].set(processor);
            self.desk_of_processor[processor % Self::PROCESSORS].store(desk as u8, Relaxed);
        }
        Ok(desks)
    }

    /// The desk of the engine that shares the calling thread's processor, and its number.
    #[inline]
    pub fn local_desk(&self) -> (u8, &Desk) {
        let number =
            self.desk_of_processor[rustix::thread::sched_getcpu() % Self::PROCESSORS].load(Relaxed);
        (number, &self.desks[usize::from(number) % Self::DESKS])
    }
}
