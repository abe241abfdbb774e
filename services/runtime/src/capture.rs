//! Asking the supervisor to write the fabric's packets to a file.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rkyv::{Archive, Deserialize, Serialize};
use rustix::net::Shutdown;
use softib_ipc::parcel;
use softib_tap::{Captured, Operations};
use softib_wire::Qpn;

use crate::control::Request;
use crate::{FabricError, Location};

/// A packet must match something in every list that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Filter {
    /// At either end.
    pub hosts: Vec<u32>,
    /// At either end.
    pub queue_pairs: Vec<Qpn>,
    /// The bits of [`Operations`].
    pub operations: u8,
    pub mad_classes: Vec<u8>,
    /// The capture ends after this many packets.
    pub count: Option<u64>,
}

impl Filter {
    pub fn admits(&self, packet: &Captured) -> bool {
        fn any<T: PartialEq>(wanted: &[T], found: impl IntoIterator<Item = T>) -> bool {
            wanted.is_empty() || found.into_iter().any(|it| wanted.contains(&it))
        }
        let operations = Operations::from_bits_truncate(self.operations);
        (operations.is_empty() || operations.intersects(packet.operation))
            && any(&self.hosts, packet.hosts())
            && any(&self.queue_pairs, packet.queue_pairs())
            && any(&self.mad_classes, packet.mad_class())
    }
}

/// How a capture went.
#[derive(Debug, Default, Archive, Serialize, Deserialize)]
pub struct Summary {
    pub written: u64,
    /// Packets that passed while the file's writer was too far behind.
    pub lost: u64,
    /// Why the file could take no more.
    pub failure: Option<String>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "captured {} packets", self.written)?;
        if self.lost > 0 {
            write!(f, " and missed {}, because the file was too slow", self.lost)?;
        }
        self.failure.iter().try_for_each(|failure| write!(f, "; then writing failed: {failure}"))
    }
}

/// A running capture. It ends when this is dropped, and its descriptor is readable once it has
/// ended by itself.
pub struct Capture(OwnedFd);

impl Location {
    /// Replaces the contents of `file` with a pcap file. Every packet after the return is in it.
    pub fn capture(&self, file: impl AsFd, filter: Filter) -> Result<Capture, FabricError> {
        let (socket, ..) = self.converse(&Request::Capture(filter), &[file.as_fd()])?;
        Ok(Capture(socket))
    }
}

impl Capture {
    /// Returns once the file is complete.
    pub fn finish(self) -> Result<Summary, FabricError> {
        let _ = rustix::net::shutdown(&self.0, Shutdown::Write);
        Ok(parcel::receive(&self.0)?.0)
    }
}

impl AsFd for Capture {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
