//! What a server is given when it starts, for the first time or again.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rkyv::{Archive, Deserialize, Serialize};
use softib_ipc::broker::Link;
use softib_ipc::parcel;
use softib_tap::Tap;

use crate::{Hosts, Location, Logbook, Settings};

/// How a server's `serve` ends. It returns only when it cannot go on.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

pub struct Startup {
    pub settings: Settings,
    pub hosts: Hosts,
    pub location: Location,

    /// The file of the subnet that all servers share.
    pub subnet: OwnedFd,
    pub logbook: Logbook,
    /// Faults and capture.
    pub tap: Tap,
    /// The store, the deposits and the clients, as the previous process left them.
    pub link: Link,
    /// How many processes of this service came before this one.
    pub restarts: u32,
    pub readiness: Readiness,
}

/// The supervisor's side of a [`Startup`].
pub struct Handover<'a> {
    pub settings: &'a Settings,
    pub location: &'a Location,

    pub subnet: BorrowedFd<'a>,
    pub logbook: &'a Logbook,
    pub tap: BorrowedFd<'a>,
    pub link: BorrowedFd<'a>,
    pub restarts: u32,
}

#[derive(Archive, Serialize, Deserialize)]
struct Briefing {
    settings: Settings,
    directory: String,
    restarts: u32,
}

impl Handover<'_> {
    /// The server writes to `socket` when it is ready.
    pub fn send(self, socket: impl AsFd) -> io::Result<()> {
        let briefing = Briefing {
            settings: self.settings.clone(),
            directory: self.location.directory().to_string_lossy().into_owned(),
            restarts: self.restarts,
        };
        parcel::send(socket, &briefing, &[self.subnet, self.logbook.as_fd(), self.tap, self.link])
    }
}

impl Startup {
    pub fn receive(socket: OwnedFd) -> Result<Self, Box<dyn std::error::Error>> {
        let (briefing, descriptors): (Briefing, _) = parcel::receive(&socket)?;
        let [subnet, logbook, tap, link] = parcel::exactly(descriptors)?;
        let location = Location::at(briefing.directory);
        Ok(Self {
            settings: briefing.settings,
            hosts: location.hosts()?,
            location,
            subnet,
            logbook: Logbook::open(logbook)?,
            tap: Tap::open(tap)?,
            link: Link::open(link)?,
            restarts: briefing.restarts,
            readiness: Readiness(socket),
        })
    }
}

/// The fabric counts as up once every server has announced itself.
pub struct Readiness(OwnedFd);

impl Readiness {
    pub fn announce(self) {
        // Without a supervisor to hear it, this process is about to be killed.
        let _ = parcel::send(self.0, &true, &[]);
    }
}
