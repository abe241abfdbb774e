//! How fast two processes on this machine can take turns.

use std::hint::spin_loop;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::thread::{futex, sched_yield};

use super::process::{Child, SharedWords, Word};
use crate::bench::{Bench, pin};
use crate::row::{Figure, Unit};
use crate::statistics::quantile;

const ROUND_TRIPS: usize = 50_000;
const PATIENCE: Duration = Duration::from_secs(60);

/// How the third process reaches the receiver's memory.
#[derive(Clone, Copy, Debug)]
pub enum Memory {
    Mapped,
    ProcessVm,
}

/// One way, between two processes that spin on shared words.
pub fn shared_memory_ping_pong() -> Figure {
    Figure::new("bare shared-memory ping-pong", Unit::Seconds, |bench| {
        let words = SharedWords::<2>::new()?;
        let [Word(ping), Word(pong)] = &*words;
        let ends = Ends::start(bench, |end, turn| {
            let (sent, awaited) = if end == 0 { (ping, pong) } else { (pong, ping) };
            in_order(end, || sent.store(turn, Release), || spin_until(awaited, turn));
        })?;
        Ok(ends.round_trip()? / 2.0)
    })
}

/// There and back, between two processes that sleep on futexes, on two CPUs.
pub fn futex_round_trip() -> Figure {
    Figure::new("bare futex round trip", Unit::Seconds, |bench| {
        let words = SharedWords::<2>::new()?;
        let [Word(ping), Word(pong)] = &*words;
        let ends = Ends::start(bench, |end, turn| {
            let (sent, awaited) = if end == 0 { (ping, pong) } else { (pong, ping) };
            let send = || {
                sent.store(turn, Release);
                let _ = futex::wake(sent, futex::Flags::empty(), 1);
            };
            let receive = || {
                while awaited.load(Acquire) != turn {
                    let _ = futex::wait(awaited, futex::Flags::empty(), turn - 1, None);
                }
            };
            in_order(end, send, receive);
        })?;
        ends.round_trip()
    })
}

/// One way, between two spinning processes, through a third that has a thread on each one's CPU.
/// The sender yields its CPU to that thread, which places the message and yields it back.
pub fn hand_off(memory: Memory) -> Figure {
    let name = match memory {
        Memory::Mapped => "bare hand-off, mapped memory",
        Memory::ProcessVm => "bare hand-off, process_vm",
    };
    Figure::new(name, Unit::Seconds, move |bench| {
        let words = SharedWords::<6>::new()?;
        let (requests, taken, mailboxes) = (&words[0..2], &words[2..4], &words[4..6]);
        let private_mailbox = AtomicU32::new(0); // Each child has its own, at this address.
        let ends = Ends::start(bench, |end, turn| {
            let send = || {
                requests[end].0.store(turn, Release);
                while taken[end].0.load(Acquire) != turn {
                    sched_yield();
                }
            };
            let mailbox = match memory {
                Memory::Mapped => &mailboxes[end].0,
                Memory::ProcessVm => &private_mailbox,
            };
            in_order(end, send, || spin_until(mailbox, turn));
        })?;
        let (children, turns) = (&ends.children, ends.turns);
        let address = private_mailbox.as_ptr().addr();
        let engine = |end: usize| -> Result<()> {
            pin(bench.cpu(end))?;
            let deadline = Instant::now() + PATIENCE;
            for turn in 1..=turns {
                while requests[end].0.load(Acquire) != turn {
                    ensure!(Instant::now() < deadline, "the exchange takes too long");
                    sched_yield();
                }
                match memory {
                    Memory::Mapped => mailboxes[1 - end].0.store(turn, Release),
                    Memory::ProcessVm => children[1 - end].write(address, &turn.to_ne_bytes())?,
                }
                taken[end].0.store(turn, Release);
                sched_yield();
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let engines = [0, 1].map(|end| scope.spawn(move || engine(end)));
            engines.into_iter().try_for_each(|engine| engine.join().expect("engines do not panic"))
        })?;
        Ok(ends.round_trip()? / 2.0)
    })
}

/// The first end sends and then receives; the second answers.
fn in_order(end: usize, send: impl FnOnce(), receive: impl FnOnce()) {
    if end == 0 {
        send();
        receive();
    } else {
        receive();
        send();
    }
}

fn spin_until(word: &AtomicU32, value: u32) {
    while word.load(Acquire) != value {
        spin_loop();
    }
}

/// Two pinned children that take turns. The first times each turn.
struct Ends {
    children: [Child; 2],
    turns: u32,
    median_nanoseconds: SharedWords<1>,
}

impl Ends {
    fn start(bench: &Bench, take_turn: impl Fn(usize, u32)) -> Result<Self> {
        ensure!(bench.cpu_count() >= 2, "this floor needs two CPUs");
        let mut times = vec![0.0; bench.count(ROUND_TRIPS)];
        let turns = times.len() as u32;
        let median_nanoseconds = SharedWords::<1>::new()?;
        let mut start = |end: usize| {
            Child::fork(|| {
                let _ = pin(bench.cpu(end));
                let mut before = Instant::now();
                for (turn, time) in (1..).zip(&mut times) {
                    take_turn(end, turn);
                    if end == 0 {
                        let now = Instant::now();
                        *time = (now - std::mem::replace(&mut before, now)).as_nanos() as f64;
                    }
                }
                if end == 0 {
                    median_nanoseconds[0]
                        .0
                        .store(quantile(&mut times, 0.5).max(1.0) as u32, Release);
                }
            })
        };
        Ok(Self { children: [start(0)?, start(1)?], turns, median_nanoseconds })
    }

    fn round_trip(&self) -> Result<f64> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.median_nanoseconds[0].0.load(Acquire) {
                0 => ensure!(Instant::now() < deadline, "the exchange takes too long"),
                nanoseconds => return Ok(f64::from(nanoseconds) * 1e-9),
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
