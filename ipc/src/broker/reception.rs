//! The broker itself: it listens, checks who asks, and passes them on to their service.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, geteuid, pidfd_open};

use super::protocol::{self, Hello, Identity, Refusal, VERSION, Welcome, borrow_all};
use super::service::{Outgoing, Service};
use crate::channel::wires;
use crate::memory::{MemoryError, clock};
use crate::socket;

/// With more callers than this yet to say what they want, the oldest is turned away.
const MAX_SILENT_CALLERS: usize = 4096;

/// In the poller, a link is known by its service's index, and a caller by its serial.
const LISTENER: u64 = u32::MAX as u64;
const FIRST_SERIAL: u64 = LISTENER + 1;

/// Why the broker cannot do what the supervisor asks.
#[derive(Debug, thiserror::Error)]
pub enum BrokerError {
    #[error("cannot listen at {}: {cause}", path.display())]
    Listen { path: PathBuf, cause: Errno },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error("the broker: {0}")]
    System(#[from] Errno),
}

/// The broker's state. Its owner calls [`turn`](Self::turn) whenever its descriptor is readable.
///
/// It holds four descriptors for each connection. Dropping it ends every connection, dismisses
/// every server and removes the socket.
pub struct Broker {
    path: PathBuf,
    listener: OwnedFd,
    poller: OwnedFd,
    /// Given up when descriptors run out, so that a caller can still be told.
    spare: Option<OwnedFd>,
    host_count: u32,
    services: Vec<Service>,
    callers: BTreeMap<u64, OwnedFd>,
    next_serial: u64,
}

impl Broker {
    /// Listens at `path`, which must not exist, for programs on hosts `0..host_count`.
    pub fn bind(path: &Path, host_count: u32, services: &[&str]) -> Result<Self, BrokerError> {
        let services = services.iter().map(|name| Service::new(name)).collect::<Result<_, _>>()?;
        let (listener, poller) =
            (socket::new(SocketFlags::NONBLOCK)?, epoll::create(CreateFlags::CLOEXEC)?);
        socket::with_address(path, |address| net::bind(&listener, address))
            .and_then(|()| net::listen(&listener, MAX_SILENT_CALLERS as i32))
            .map_err(|cause| BrokerError::Listen { path: path.to_owned(), cause })?;
        epoll::add(&poller, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        let (spare, callers) = (listener.try_clone().ok(), BTreeMap::new());
        Ok(Self {
            path: path.to_owned(),
            listener,
            poller,
            spare,
            host_count,
            services,
            callers,
            next_serial: FIRST_SERIAL,
        })
    }

    /// Returns the socket for a new server process to [open](super::Link::open). The service's
    /// previous process must be gone. Clients can connect before the first start, and in between.
    pub fn start(&mut self, service: &str) -> Result<OwnedFd, BrokerError> {
        let index = self.find(service)?;
        self.listen_to(index);
        let (ours, theirs) = socket::pair(SocketType::SEQPACKET)?;
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.poller, &ours, EventData::new_u64(index as u64), flags)?;
        self.services[index].pid = None;
        self.services[index].attach(ours);
        Ok(theirs)
    }

    /// Says which process runs the service, so that its ordinary connections bear its name.
    pub fn set_process(&mut self, service: &str, pid: u32) {
        self.service_mut(service).into_iter().for_each(|service| service.pid = Some(pid));
    }

    /// Gives up on a service: its clients' calls fail, and new ones are refused.
    pub fn retire(&mut self, service: &str) {
        self.service_mut(service).into_iter().for_each(Service::retire);
    }

    /// Wakes the service's endpoint. Unless it is stalled, its [`turns`](Self::turns) then change.
    pub fn ping(&mut self, service: &str) {
        self.service_mut(service).into_iter().for_each(Service::ping);
    }

    /// A count that changes whenever the service's endpoint takes a turn.
    pub fn turns(&self, service: &str) -> u64 {
        self.service(service).map_or(0, |service| service.heartbeat.count())
    }

    /// The connections that are held for the service.
    pub fn client_count(&self, service: &str) -> usize {
        self.service(service).map_or(0, Service::client_count)
    }

    /// The deposits that are held for the service.
    pub fn deposit_count(&self, service: &str) -> usize {
        self.service(service).map_or(0, Service::deposit_count)
    }

    /// Does all that can be done without waiting.
    pub fn turn(&mut self) {
        let mut events = [MaybeUninit::uninit(); 64];
        let now = clock::timespec(Duration::ZERO);
        let mut is_stuck = false;
        while !is_stuck
            && let Ok((events @ [_, ..], _)) = epoll::wait(&self.poller, &mut events, Some(&now))
        {
            for event in events {
                match { event.data }.u64() {
                    LISTENER => is_stuck = !self.accept(),
                    serial @ FIRST_SERIAL.. => self.hear(serial),
                    index => {
                        self.listen_to(index as usize);
                        self.services[index as usize].flush();
                    }
                }
            }
        }
    }

    fn service(&self, name: &str) -> Option<&Service> {
        self.services.iter().find(|service| service.name == name)
    }

    fn service_mut(&mut self, name: &str) -> Option<&mut Service> {
        self.services.iter_mut().find(|service| service.name == name)
    }

    fn find(&self, name: &str) -> Result<usize, Refusal> {
        match self.services.iter().position(|service| service.name == name) {
            None => Err(Refusal::UnknownService(name.chars().take(64).collect())),
            Some(index) if self.services[index].is_retired => Err(Refusal::Retired(name.into())),
            Some(index) => Ok(index),
        }
    }

    fn take_serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial - 1
    }

    /// Takes one caller off the listener, and tells whether that was possible.
    fn accept(&mut self) -> bool {
        let socket = match net::accept_with(&self.listener, SocketFlags::CLOEXEC) {
            Ok(socket) => socket,
            Err(Errno::MFILE | Errno::NFILE) => return self.turn_away(),
            Err(error) => return error == Errno::AGAIN,
        };
        let serial = self.take_serial();
        if epoll::add(&self.poller, &socket, EventData::new_u64(serial), EventFlags::IN).is_ok() {
            self.callers.insert(serial, socket);
        }
        if self.callers.len() > MAX_SILENT_CALLERS {
            self.callers.pop_first();
        }
        true
    }

    fn turn_away(&mut self) -> bool {
        self.spare = None;
        let accepted = net::accept_with(&self.listener, SocketFlags::CLOEXEC);
        let told = accepted.map(|socket| refuse(&socket, Refusal::Exhausted)).is_ok();
        self.spare = self.listener.try_clone().ok();
        told
    }

    /// Answers a caller that has spoken or hung up. Another user is not answered.
    fn hear(&mut self, serial: u64) {
        let Some(socket) = self.callers.remove(&serial) else { return };
        let _ = epoll::delete(&self.poller, &socket);
        let Some(peer) = socket::peer(&socket).ok().filter(|peer| peer.uid == geteuid().as_raw())
        else {
            return;
        };
        // Opened before the caller is known to be still there, so that it names no later process.
        let pidfd = Pid::from_raw(peer.pid).map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        let Ok((hello, _)) = protocol::receive::<Hello>(&socket, RecvFlags::DONTWAIT) else {
            return;
        };
        let channel =
            self.check(&hello).and_then(|index| match (wires::create(hello.ring_size), &pidfd) {
                (Err(_), _) | (_, Some(Err(Errno::MFILE | Errno::NFILE | Errno::SRCH))) => {
                    Err(Refusal::Exhausted)
                }
                (Ok(files), _) => Ok((index, files)),
            });
        let (index, files) = match channel {
            Ok(channel) => channel,
            Err(refusal) => return refuse(&socket, refusal),
        };
        if protocol::send(&socket, &Welcome::Ok(()), &borrow_all(&files), SendFlags::DONTWAIT)
            .is_ok()
        {
            let pid = peer.pid as u32;
            let service = self.services.iter().find(|service| service.pid == Some(pid));
            let identity = Identity {
                serial,
                host: hello.host,
                pid,
                service: service.map(|it| it.name.clone()),
            };
            let descriptors = [socket].into_iter().chain(files).chain(pidfd.and_then(Result::ok));
            self.services[index].add_client(identity, descriptors.collect());
        }
    }

    fn check(&self, hello: &Hello) -> Result<usize, Refusal> {
        if hello.version != VERSION {
            let client = hello.version.chars().take(64).collect();
            return Err(Refusal::Version { supervisor: VERSION.into(), client });
        }
        if hello.host >= self.host_count {
            return Err(Refusal::UnknownHost { host: hello.host, count: self.host_count });
        }
        self.find(&hello.service)
    }

    fn listen_to(&mut self, index: usize) {
        for Outgoing { service, host, descriptors } in self.services[index].listen() {
            // If there is no such service, dropping its end of the socket tells the client.
            if let Ok(target) = self.find(&service) {
                let service = Some(self.services[index].name.clone());
                let identity = Identity { serial: self.take_serial(), host, pid: 0, service };
                self.services[target].add_client(identity, descriptors);
            }
        }
    }
}

fn refuse(socket: &OwnedFd, refusal: Refusal) {
    // A caller that has left needs no reason.
    let _ = protocol::send(socket, &Welcome::Err(refusal), &[], SendFlags::DONTWAIT);
}

impl AsFd for Broker {
    /// Readable when there is work for [`turn`](Self::turn).
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = rustix::fs::unlink(&self.path);
    }
}
