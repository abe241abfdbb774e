//! The descriptors on which an endpoint sleeps.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Result;

use super::peer::Peer;
use crate::memory::clock;

/// Longer sleeps would need a newer system call, for no gain.
const MAX_SLEEP: Duration = Duration::from_secs(86_400);

/// What woke the endpoint.
#[derive(Clone, Copy)]
pub(super) enum Signal {
    Broker,
    Doorbell { seat: u32 },
    HangUp { seat: u32 },
    Watched { token: u64 },
}

const BROKER: u64 = 0;
const DOORBELL: u64 = 1;
const HANG_UP: u64 = 2;
const WATCHED: u64 = 3;

pub(super) struct Poller {
    epoll: OwnedFd,
    tokens: HashMap<RawFd, u64>,
}

impl Poller {
    pub fn new(broker: BorrowedFd<'_>) -> Result<Self> {
        let poller = Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, tokens: HashMap::new() };
        poller.add(broker, BROKER, 0, EventFlags::IN)?;
        Ok(poller)
    }

    pub fn add_peer(&self, peer: &Peer) -> Result<()> {
        let seat = peer.id.index();
        self.add(peer.doorbell(), DOORBELL, seat, EventFlags::IN | EventFlags::ET)?;
        self.add(peer.socket(), HANG_UP, seat, EventFlags::RDHUP | EventFlags::ONESHOT)?;
        // A forked child keeps the socket open after the client itself has ended.
        peer.badge.pidfd.iter().try_for_each(|pidfd| {
            self.add(pidfd.as_fd(), HANG_UP, seat, EventFlags::IN | EventFlags::ONESHOT)
        })
    }

    /// Closing is not enough, because the broker has the same files open.
    pub fn remove_peer(&self, peer: &Peer) {
        let pidfd = peer.badge.pidfd.as_ref().map(|pidfd| pidfd.as_fd());
        for descriptor in [peer.doorbell(), peer.socket()].into_iter().chain(pidfd) {
            let _ = epoll::delete(&self.epoll, descriptor);
        }
    }

    pub fn watch(&mut self, descriptor: BorrowedFd<'_>, token: u64) -> Result<()> {
        self.add(descriptor, WATCHED, descriptor.as_raw_fd() as u32, EventFlags::IN)?;
        self.tokens.insert(descriptor.as_raw_fd(), token);
        Ok(())
    }

    /// Returns the token under which the descriptor was watched.
    pub fn unwatch(&mut self, descriptor: BorrowedFd<'_>) -> Option<u64> {
        let _ = epoll::delete(&self.epoll, descriptor);
        self.tokens.remove(&descriptor.as_raw_fd())
    }

    pub fn is_watching(&self, token: u64) -> bool {
        self.tokens.values().any(|&watched| watched == token)
    }

    /// Sleeps for at most `timeout`, and appends what is ready to `signals`.
    pub fn wait(&self, timeout: Option<Duration>, signals: &mut Vec<Signal>) {
        let mut events = [MaybeUninit::uninit(); 64];
        let timeout = timeout.map(|timeout| clock::timespec(timeout.min(MAX_SLEEP)));
        // An interruption is a wake-up like any other.
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, timeout.as_ref()) else {
            return;
        };
        signals.extend(events.iter().filter_map(|event| {
            let data = { event.data }.u64();
            let number = data as u32;
            match data >> 32 {
                BROKER => Some(Signal::Broker),
                DOORBELL => Some(Signal::Doorbell { seat: number }),
                HANG_UP => Some(Signal::HangUp { seat: number }),
                _ => self.tokens.get(&(number as RawFd)).map(|&token| Signal::Watched { token }),
            }
        }));
    }

    fn add(
        &self,
        descriptor: BorrowedFd<'_>,
        kind: u64,
        number: u32,
        flags: EventFlags,
    ) -> Result<()> {
        epoll::add(
            &self.epoll,
            descriptor,
            EventData::new_u64(kind << 32 | u64::from(number)),
            flags,
        )
    }
}
