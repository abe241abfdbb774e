//! The thread to which the clients on one processor hand it, after a post or an empty poll.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use rustix::thread::{CpuSet, sched_setaffinity};
use softib_hca_protocol::queues::{Board, Desk};
use softib_ipc::lock;
use softib_ipc::memory::{View, clock, futex};

use super::Relay;

/// For how many nanoseconds after its last work an engine goes on polling the adapter, yielding to
/// all others. That outlasts a round trip, so an exchange costs no interrupt.
const LINGER: u64 = 200_000;

struct Engine<'a> {
    relay: &'a Mutex<Relay>,
    desk: &'a Desk,
    number: u8,
}

pub fn start(
    relay: Arc<Mutex<Relay>>,
    board: View<Board>,
    number: u8,
    processors: CpuSet,
) -> io::Result<()> {
    let run = move || {
        // Unpinned, an engine is slower and still right.
        let _ = sched_setaffinity(None, &processors);
        Engine { relay: &relay, desk: &board.desks[usize::from(number)], number }.run();
    };
    thread::Builder::new().name(format!("engine {number}")).spawn(run).map(drop)
}

impl Engine<'_> {
    fn run(&self) {
        let mut last_work = 0;
        loop {
            let has_worked = self.work();
            let now = clock::now();
            last_work = if has_worked { now } else { last_work };
            let sleeps_soon = self.desk.sleep_soon.load(Relaxed) != 0
                && self.desk.sleep_soon.swap(0, Relaxed) != 0;
            if sleeps_soon || now - last_work > LINGER {
                self.sleep();
            } else {
                self.release_sleepers();
                thread::yield_now();
            }
        }
    }

    /// Unless a client waits for this engine, whoever has the relay polls for it too.
    fn work(&self) -> bool {
        let relay = if self.desk.clients.is_empty() {
            self.relay.try_lock().ok()
        } else {
            self.desk.busy.store(1, Relaxed);
            Some(lock(self.relay))
        };
        let has_worked = relay.is_some_and(|mut relay| {
            relay.is_polled = true;
            relay.work(self.number)
        });
        self.desk.busy.store(0, Relaxed);
        has_worked
    }

    fn release_sleepers(&self) {
        if self.desk.awaited.load(SeqCst) != 0 && self.desk.awaited.swap(0, SeqCst) != 0 {
            futex::wake_all(&self.desk.awaited);
        }
    }

    fn sleep(&self) {
        // Pairs with `Desk::wake`: either it sees this, or the round below sees its work.
        self.desk.asleep.store(1, SeqCst);
        let is_done = {
            let mut relay = lock(self.relay);
            relay.is_polled = false;
            relay.pool.arm();
            relay.work(self.number);
            relay.rung.is_empty()
        };
        self.release_sleepers();
        if is_done {
            futex::wait(&self.desk.asleep, 1, None);
        }
        self.desk.asleep.store(0, Relaxed);
    }
}
