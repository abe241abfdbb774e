//! What a reliable connection must do, with no fabric in sight.

use std::ops::Range;

use fastrand::Rng;

use crate::dice;

pub const MEMORY_BYTES: usize = 64 << 10;
pub const COUNTERS: usize = 4;
pub const MOST_STEPS: usize = 12;
pub const MOST_MESSAGE_BYTES: usize = 40 << 10;

/// One request, with what it must bring about.
#[derive(Clone, Debug)]
pub enum Step {
    Send {
        bytes: Vec<u8>,
        serial: u32,
    },
    /// With a serial number, it also completes a receive. A fenced one follows a read.
    Write {
        at: usize,
        bytes: Vec<u8>,
        serial: Option<u32>,
        fenced: bool,
    },
    Read {
        at: usize,
        expected: Vec<u8>,
    },
    Add {
        counter: usize,
        addend: u64,
        old: u64,
    },
    Swap {
        counter: usize,
        compare: u64,
        new: u64,
        old: u64,
    },
}

/// The responder's memory as it must be.
pub struct Model {
    pub memory: Vec<u8>,
    pub counters: [u64; COUNTERS],
    messages: u32,
    salt: u64,
}

impl Model {
    pub fn new() -> Self {
        Self { memory: vec![0; MEMORY_BYTES], counters: [0; COUNTERS], messages: 0, salt: 0 }
    }

    /// Chooses a round's steps, and takes them itself.
    pub fn plan(&mut self, dice: &mut Rng) -> Vec<Step> {
        let mut reads = Vec::new();
        (0..dice.usize(1..=MOST_STEPS)).map(|_| self.step(dice, &mut reads)).collect()
    }

    fn step(&mut self, dice: &mut Rng, reads: &mut Vec<Range<usize>>) -> Step {
        let length = dice::length(dice, MOST_MESSAGE_BYTES);
        let (at, counter) = (dice.usize(..=MEMORY_BYTES - length), dice.usize(..COUNTERS));
        let old = self.counters[counter];
        match dice.u8(..8) {
            0 | 1 => Step::Send { bytes: self.fresh(dice, length), serial: self.serial() },
            choice @ 2..=4 => {
                let bytes = self.fresh(dice, length);
                self.memory[at..at + length].copy_from_slice(&bytes);
                // A read that is repeated may see a later write, unless that is fenced.
                let fenced = reads.iter().any(|read| read.start < at + length && at < read.end);
                Step::Write { at, bytes, serial: (choice == 4).then(|| self.serial()), fenced }
            }
            5 => {
                reads.push(at..at + length);
                Step::Read { at, expected: self.memory[at..at + length].to_vec() }
            }
            6 => {
                let addend = dice.u64(1..);
                self.counters[counter] = old.wrapping_add(addend);
                Step::Add { counter, addend, old }
            }
            _ => {
                let (compare, new) =
                    (old ^ u64::from(dice.bool()), old.wrapping_add(dice.u64(1..)));
                self.counters[counter] = if compare == old { new } else { old };
                Step::Swap { counter, compare, new, old }
            }
        }
    }

    /// Bytes that differ even from those of an earlier round with the same dice.
    fn fresh(&mut self, dice: &mut Rng, length: usize) -> Vec<u8> {
        self.salt += 1;
        dice::bytes(&mut Rng::with_seed(dice.u64(..) ^ self.salt), length)
    }

    fn serial(&mut self) -> u32 {
        self.messages = self.messages.wrapping_add(1);
        self.messages
    }
}

impl Step {
    /// The immediate data of the receive that it completes, if it completes one.
    pub fn serial(&self) -> Option<u32> {
        match *self {
            Self::Send { serial, .. } => Some(serial),
            Self::Write { serial, .. } => serial,
            _ => None,
        }
    }

    /// What it must bring back to the requester.
    pub fn answer(&self) -> Option<Vec<u8>> {
        match self {
            Self::Read { expected, .. } => Some(expected.clone()),
            Self::Add { old, .. } | Self::Swap { old, .. } => Some(old.to_ne_bytes().to_vec()),
            Self::Send { .. } | Self::Write { .. } => None,
        }
    }
}
