//! The data path: one engine thread for each processor.
//!
//! An engine's [`runner`] hears doorbells and timers, and gives each queue pair a [`turn`]. In a
//! turn the engine plans a [`batch`] of requests on private copies of both ends' state, moves the
//! payload with as few system calls as it can, commits, and then publishes the completions. The
//! rules of each transport are in [`transfer`].
//!
//! Engines share a [`World`] under a sharded lock: a read of it touches only one
//! shard. Whoever changes an object takes all shards, be it the control thread or an engine that
//! has met something unusual, such as an error.

mod agenda;
mod batch;
mod explain;
mod memory;
mod network;
mod pace;
mod packets;
mod planted;
mod queues;
mod runner;
mod spare;
mod transfer;
mod turn;
mod way;
mod world;

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, PoisonError};
use std::{io, process, thread};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
pub use memory::Process;
use rustix::event::{EventfdFlags, eventfd};
use softib_hca_protocol::queues::{Abilities, Board, Pending};
use softib_ipc::lock;
use softib_ipc::memory::{SharedMemory, View};
use softib_ipc::store::{Journal, Store};
use softib_runtime::{Binding, Logbook};
use softib_subnet::Subnet;
use softib_tap::Tap;
pub use world::World;

use self::network::Network;
use self::packets::Link;
use self::turn::Worker;
use crate::state::State;

/// Engines use the store's journals from 1 to this.
pub const JOURNALS: usize = Board::DESKS + 2;

const TIMER_SLACK_NANOSECONDS: u64 = 1000;

pub struct Parts<'a> {
    pub state: State,
    pub store: &'a Store,
    /// A [`Board`] that outlives the server.
    pub board: &'a SharedMemory,
    pub subnet: Subnet,
    pub logbook: Logbook,
    pub strict: bool,
    pub tap: Tap,
    pub binding: Option<Binding>,
    pub abilities: Abilities,
}

/// What the engines and the control thread share.
struct Crew {
    world: ShardedLock<World>,
    board: View<Board>,
    subnet: Subnet,
    /// For each desk.
    offers: [spare::Offer; Board::DESKS],
    /// The slots of queue pairs that have changed, for any engine to look at.
    changed: View<Pending>,
    /// An eventfd that tells the control thread of notices.
    notices: OwnedFd,
}

impl Crew {
    #[inline]
    fn share(&self) -> ShardedLockReadGuard<'_, World> {
        self.world.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn pause(&self) -> Paused<'_> {
        Paused {
            world: self.world.write().unwrap_or_else(PoisonError::into_inner),
            resume: Resume(self),
        }
    }

    fn tell_of_notices(&self) {
        // It fails only if the count is full, and then the control thread is awake.
        let _ = rustix::io::write(&self.notices, &1u64.to_ne_bytes());
    }
}

/// The world, while no engine runs.
pub struct Paused<'a> {
    world: ShardedLockWriteGuard<'a, World>,
    /// Dropped after the lock, so that the engine that it wakes can run.
    resume: Resume<'a>,
}

struct Resume<'a>(&'a Crew);

impl Drop for Resume<'_> {
    fn drop(&mut self) {
        if !self.0.changed.is_empty() {
            self.0.board.local_desk().1.wake();
        }
    }
}

impl Deref for Paused<'_> {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Paused<'_> {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

/// The control thread's hold on the engines. They run until the process ends.
pub struct Engines {
    crew: Arc<Crew>,
    journal: std::sync::Mutex<Journal>,
}

impl Engines {
    /// Starts the engines in a world that has no objects yet.
    pub fn start(parts: Parts<'_>) -> io::Result<Self> {
        let (changed, _) = SharedMemory::create("softib-changed", size_of::<Pending>())
            .map_err(io::Error::other)?;
        let changed: View<Pending> = changed.owned_view(0).map_err(io::Error::other)?;
        let network = parts.binding.clone().map(Network::bind).transpose()?;
        let (store, link) = (parts.store, Arc::new(Link::new(parts.tap.clone(), network)));
        let crew = Arc::new(Crew {
            board: parts.board.owned_view(0).map_err(io::Error::other)?,
            subnet: parts.subnet.clone(),
            offers: std::array::from_fn(|_| spare::Offer::default()),
            world: ShardedLock::new(World::new(parts, Arc::clone(&link), changed.clone())),
            changed,
            notices: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        });
        for (desk, processors) in crew.board.share_out_processors()?.into_iter().enumerate() {
            let (name, journal) = (format!("engine {desk}"), store.journal(1 + desk));
            let link = Arc::clone(&link);
            spawn(&crew, name, journal, desk as u8, move |worker| {
                runner::run(worker, &processors, link.network.as_ref())
            })?;
        }
        if link.network.is_some() {
            let listen = move |mut worker: Worker<'_>| {
                link.network.iter().for_each(|network| network::listen(network, &mut worker))
            };
            spawn(&crew, "network".into(), store.journal(JOURNALS - 1), u8::MAX, listen)?;
        }
        Ok(Self { crew, journal: store.journal(JOURNALS).into() })
    }

    /// Stops the engines until the result is dropped.
    pub fn pause(&self) -> Paused<'_> {
        self.crew.pause()
    }

    /// Readable when [`State::notices`] may have entries.
    pub fn notices_descriptor(&self) -> BorrowedFd<'_> {
        self.crew.notices.as_fd()
    }

    /// To be called before the notices are taken.
    pub fn acknowledge_notices(&self) {
        let _ = rustix::io::read(&self.crew.notices, &mut [0; 8]);
    }

    /// Carries on where the last server died, once its contexts, segments and channels are attached.
    pub fn resume_after_restart(&self) {
        let (mut world, mut journal) = (self.pause(), lock(&self.journal));
        transfer::apply_pending_atomic(&world, &journal.step());
        world.sync_everything();
        turn::report_overruns(&mut world, &mut journal);
        self.crew.tell_of_notices();
    }
}

fn spawn(
    crew: &Arc<Crew>,
    name: String,
    journal: Journal,
    desk: u8,
    run: impl FnOnce(Worker<'_>) + Send + 'static,
) -> io::Result<()> {
    let crew = Arc::clone(crew);
    let thread = thread::Builder::new().name(name).spawn(move || {
        let _ = rustix::thread::set_current_timer_slack(TIMER_SLACK_NANOSECONDS.try_into().ok());
        let _ = panic::catch_unwind(AssertUnwindSafe(|| run(Worker::new(&crew, journal, desk))));
        // The supervisor starts a new server, which undoes the step that was under way.
        process::abort();
    });
    thread.map(drop)
}
