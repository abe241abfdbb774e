//! A broker on a thread of its own, so that a test can run a server without a supervisor.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::SocketType;

use crate::broker::{Broker, Link};
use crate::channel::{Connection, Protocol};
use crate::memory::clock;
use crate::{lock, socket};

/// The hosts as which a rig's clients can connect.
pub const HOST_COUNT: u32 = 1 << 16;

/// A running broker. Dropping it dismisses the servers and waits for their threads.
///
/// As befits a test, it panics where it cannot go on, and when a server's thread has panicked.
pub struct Rig {
    path: PathBuf,
    broker: Arc<Mutex<Option<Broker>>>,
    stop: OwnedFd,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Rig {
    pub fn new(services: &[&str]) -> Self {
        static RIGS: AtomicU32 = AtomicU32::new(0);
        let (process, number) = (std::process::id(), RIGS.fetch_add(1, Ordering::Relaxed));
        let path =
            std::env::temp_dir().join(format!("softib-rig-{process}-{number}-{}", clock::now()));
        Self::at(path, services)
    }

    /// A broker that listens at `path`.
    pub fn at(path: PathBuf, services: &[&str]) -> Self {
        let broker = Broker::bind(&path, HOST_COUNT, services).expect("the broker listens");
        let work = broker.as_fd().try_clone_to_owned().expect("a spare descriptor");
        let (stop, stopped) = socket::pair(SocketType::STREAM).expect("a socket pair");
        let broker = Arc::new(Mutex::new(Some(broker)));
        let driven = broker.clone();
        let thread = thread::spawn(move || {
            while lock(&driven).as_mut().map(Broker::turn).is_some() {
                let _ = poll(&mut [&work, &stopped].map(|it| PollFd::new(it, PollFlags::IN)), None);
            }
        });
        Self { path, broker, stop, threads: Mutex::new(vec![thread]) }
    }

    /// Where the broker listens.
    pub fn path(&self) -> &std::path::Path {
        &self.path
    }

    pub fn with_broker<R>(&self, act: impl FnOnce(&mut Broker) -> R) -> R {
        act(lock(&self.broker).as_mut().expect("the broker lives as long as the rig"))
    }

    /// The link of a new server of `service`. Its predecessor, if any, must be gone.
    pub fn link(&self, service: &str) -> Link {
        let socket = self.with_broker(|broker| broker.start(service)).expect("the service starts");
        Link::open(socket).expect("the link opens")
    }

    /// Runs a server on a thread. It must return when its endpoint says `Shutdown`.
    pub fn spawn(&self, service: &str, serve: impl FnOnce(Link) + Send + 'static) {
        let link = self.link(service);
        lock(&self.threads).push(thread::spawn(move || serve(link)));
    }

    pub fn connect<P: Protocol>(&self, host: u32) -> Connection<P> {
        Connection::connect(&self.path, host).expect("the broker makes a channel")
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        lock(&self.broker).take();
        socket::hang_up(&self.stop);
        for thread in lock(&self.threads).drain(..) {
            assert!(thread.join().is_ok() || thread::panicking(), "a thread of the rig panicked");
        }
    }
}
