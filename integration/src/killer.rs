//! Kills services again and again while a test works.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::fabric::Address;
use crate::wait_until;

/// The least time that a server gets to work between its recovery and the next kill.
const RESPITE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Progress {
    kills: AtomicU32,
    stop: AtomicBool,
}

pub struct Killer {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<()>>,
}

impl Killer {
    pub(crate) fn start(fabric: Address, services: Vec<String>) -> Self {
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        let thread = thread::spawn(move || {
            for service in services.iter().cycle().take_while(|_| !shared.stop.load(Relaxed)) {
                fabric.kill(service);
                shared.kills.fetch_add(1, Relaxed);
                thread::sleep(RESPITE);
            }
        });
        Self { progress, thread: Some(thread) }
    }

    /// How many processes have been killed and replaced so far.
    pub fn kills(&self) -> u32 {
        let has_failed = self.thread.as_ref().is_some_and(JoinHandle::is_finished);
        assert!(!has_failed, "a killed service did not come back");
        self.progress.kills.load(Relaxed)
    }

    #[track_caller]
    pub fn wait_for_kills(&self, kills: u32) {
        wait_until("more kills", || self.kills() >= kills);
    }

    /// Returns the number of kills, with every service ready again.
    pub fn stop(mut self) -> u32 {
        self.join();
        self.kills()
    }

    fn join(&mut self) {
        self.progress.stop.store(true, Relaxed);
        let failed = self.thread.take().is_some_and(|thread| thread.join().is_err());
        assert!(!failed || thread::panicking(), "a killed service did not come back");
    }
}

impl Drop for Killer {
    fn drop(&mut self) {
        self.join();
    }
}
