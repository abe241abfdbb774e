//! The ring and the bell under `loom`, which tries every interleaving and weak ordering.
//!
//! A lost wake-up shows as a deadlock, and a missing acquire or release as a race on a byte.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use loom::cell::Cell;
use loom::sync::atomic::{AtomicU32, AtomicU64};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;

use super::{Label, Ring, RingMemory, bell, frame_size};

/// Room for two frames of one byte, and a third that wraps.
const SIZE: usize = 64;

struct Memory {
    head: AtomicU64,
    tail: AtomicU64,
    bytes: Vec<Cell<u8>>,
}

impl RingMemory for Memory {
    type Cursor = AtomicU64;

    fn head(&self) -> &AtomicU64 {
        &self.head
    }

    fn tail(&self) -> &AtomicU64 {
        &self.tail
    }

    fn size(&self) -> u64 {
        SIZE as u64
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        bytes.iter_mut().zip(&self.bytes[offset..]).for_each(|(byte, cell)| *byte = cell.get());
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        bytes.iter().zip(&self.bytes[offset..]).for_each(|(byte, cell)| cell.set(*byte));
    }
}

fn ring() -> Ring<Memory> {
    let bytes = (0..SIZE).map(|_| Cell::new(0)).collect();
    Ring(Memory { head: AtomicU64::new(0), tail: AtomicU64::new(0), bytes })
}

/// A bell, and the kernel's part of a futex on it.
#[derive(Default)]
struct Futex {
    word: AtomicU32,
    queue: Mutex<()>,
    woken: Condvar,
}

impl Futex {
    fn wait_for<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            let armed = bell::arm(&self.word);
            if let Some(value) = attempt() {
                return value;
            }
            let queue = self.queue.lock().unwrap();
            if self.word.load(Relaxed) == armed {
                drop(self.woken.wait(queue));
            }
        }
    }

    fn notify(&self) {
        if bell::ring(&self.word) {
            let _queue = self.queue.lock().unwrap();
            self.woken.notify_all();
        }
    }
}

fn model(body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(body);
}

#[test]
fn frames_arrive_whole_and_in_order_while_both_sides_sleep() {
    model(|| {
        let shared = Arc::new((ring(), Futex::default(), Futex::default()));
        let theirs = shared.clone();
        let producer = thread::spawn(move || {
            let (ring, filled, drained) = &*theirs;
            let mut tail = 0;
            for byte in 1..=3 {
                drained.wait_for(|| (ring.room(tail).unwrap() >= frame_size(1)).then_some(()));
                tail = ring.write(tail, Label::default(), &[byte]);
                ring.publish(tail);
                filled.notify();
            }
        });
        let (ring, filled, drained) = &*shared;
        let mut head = 0;
        for byte in 1..=3 {
            let frame = filled.wait_for(|| ring.read(head).unwrap());
            assert_eq!(*frame.payload, [byte]);
            head = frame.end;
            ring.release(head);
            drained.notify();
        }
        producer.join().unwrap();
    });
}

#[test]
fn a_second_sleeper_cannot_hide_a_ring_from_the_first() {
    model(|| {
        let shared = Arc::new((Futex::default(), AtomicU32::new(0)));
        let (first, second) = (shared.clone(), shared.clone());
        let sleeper = thread::spawn(move || {
            first.0.wait_for(|| Some(first.1.load(Acquire)).filter(|&it| it != 0))
        });
        let latecomer = thread::spawn(move || bell::arm(&second.0.word));
        shared.1.store(7, Release);
        shared.0.notify();
        assert_eq!(sleeper.join().unwrap(), 7);
        latecomer.join().unwrap();
    });
}

#[test]
fn one_byte_is_owed_exactly_while_events_wait() {
    model(|| {
        let ring = Arc::new(ring());
        let theirs = ring.clone();
        let sender = thread::spawn(move || {
            let first = theirs.write(0, Label::default(), &[1]);
            let written = u32::from(theirs.raise(first));
            written + u32::from(theirs.raise(theirs.write(first, Label::default(), &[2])))
        });
        let (mut head, mut taken) = (0, 0);
        for byte in 1..=2 {
            let Some(frame) = ring.read(head).unwrap() else { break };
            assert_eq!(*frame.payload, [byte]);
            head = frame.end;
            taken += u32::from(ring.lower(head));
        }
        let written = sender.join().unwrap();
        assert_eq!(written - taken, u32::from(ring.tail() != head));
    });
}
