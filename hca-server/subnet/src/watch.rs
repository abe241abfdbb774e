//! How a process learns which ports have changed, whoever changed them.
//!
//! A writer sets the port's bit for each watcher and raises the watcher's pending word. A thread
//! of the watcher sleeps on that word and turns it into a readable descriptor.

use std::io;
use std::iter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use softib_ipc::memory::futex;

use crate::{Port, PortId, Subnet};

/// The changes of a sweep come in thousands; they share one wake-up in this time.
const PAUSE_BETWEEN_WAKE_UPS: Duration = Duration::from_millis(1);

/// Each may have one [`Watch`] at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watcher {
    HcaServer,
    MadServer,
    Supervisor,
}

impl Watcher {
    const ALL: [Self; 3] = [Self::HcaServer, Self::MadServer, Self::Supervisor];
    pub(crate) const COUNT: usize = Self::ALL.len();
}

/// A descriptor that becomes readable when ports have changed.
pub struct Watch {
    subnet: Subnet,
    watcher: Watcher,
    ready: Arc<OwnedFd>,
}

impl Watch {
    /// Starts the thread that waits. Changes that an earlier process took and did not act on are
    /// not told again, unless this one calls [`Subnet::recover`].
    pub fn start(subnet: &Subnet, watcher: Watcher) -> io::Result<Self> {
        let ready = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (own_subnet, own_ready) = (subnet.clone(), Arc::downgrade(&ready));
        thread::Builder::new()
            .name("subnet-watch".into())
            .spawn(move || relay(own_subnet.pending(watcher), &own_ready))?;
        Ok(Self { subnet: subnet.clone(), watcher, ready })
    }

    /// The ports that may have changed since the last call. Their [`Port::status`] tells how.
    pub fn take_changed(&self) -> Vec<PortId> {
        let _empty_is_fine = rustix::io::read(&self.ready, &mut [0; 8]);
        // Lowered first: a writer that still finds it raised has set its bit already.
        self.subnet.pending(self.watcher).store(0, SeqCst);
        let words = self.subnet.layout.changed.row(self.subnet.words(), self.watcher as usize);
        let changed = (0..).step_by(64).zip(words).filter(|(_, word)| word.load(SeqCst) != 0);
        changed
            .flat_map(|(first, word)| {
                set_bits(word.swap(0, SeqCst)).map(move |bit| PortId(first + bit))
            })
            .collect()
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        raise(self.subnet.pending(self.watcher));
    }
}

fn relay(pending: &AtomicU32, ready: &Weak<OwnedFd>) {
    loop {
        futex::wait(pending, 0, None);
        let Some(ready) = ready.upgrade() else { return };
        let _already_readable = rustix::io::write(&ready, &1u64.to_ne_bytes());
        drop(ready);
        thread::sleep(PAUSE_BETWEEN_WAKE_UPS);
    }
}

fn raise(pending: &AtomicU32) {
    if pending.swap(1, SeqCst) == 0 {
        futex::wake_all(pending);
    }
}

fn set_bits(word: u64) -> impl Iterator<Item = u32> {
    let rests = iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|rest| *rest != 0).map(u64::trailing_zeros)
}

impl Port<'_> {
    pub(crate) fn announce(self) {
        let (subnet, index) = (self.subnet, self.id().0 as usize);
        for watcher in Watcher::ALL {
            let words = subnet.layout.changed.row(subnet.words(), watcher as usize);
            words[index / 64].fetch_or(1 << (index % 64), SeqCst);
            raise(subnet.pending(watcher));
        }
    }
}

impl Subnet {
    /// To be called after the death of a process that writes or watches: it may have made a
    /// change without announcing it. Every route is found anew, and every port is announced.
    pub fn recover(&self) {
        self.invalidate_routes();
        let ports = (0..self.port_capacity() as u32).filter_map(|id| self.port(PortId(id)));
        ports.for_each(Port::announce);
        for watcher in Watcher::ALL {
            futex::wake_all(self.pending(watcher));
        }
    }

    fn pending(&self, watcher: Watcher) -> &AtomicU32 {
        &self.pending[watcher as usize]
    }
}
