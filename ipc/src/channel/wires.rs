//! What both ends of a channel hold.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use super::Garbage;
use crate::memory::{self, MemoryError, SharedMemory, View, futex};
use crate::ring::{Ring, SharedRing, bell};
use crate::socket;

/// More stale parcels in a row than crashes and undone steps can explain.
const MAX_STALE_PARCELS: usize = 1024;

crate::shared_struct! {
    #[repr(align(64))]
    pub(super) struct Control {
        /// Armed while the server does not watch the request ring. The doorbell wakes it.
        pub server_bell: AtomicU32,
        /// Armed while client threads sleep on it, for a reply or for room.
        pub client_bell: AtomicU32,
        /// Nonzero once the server has ended the connection.
        closed: AtomicU32,
        /// The number of the last parcel of descriptors, in either direction.
        last_parcel: AtomicU32,
    }
}

/// Makes a channel's memory file and its doorbell.
pub(crate) fn create(ring_size: u32) -> Result<[OwnedFd; 2], MemoryError> {
    let file = memory::create_file("softib-channel", file_size(ring_size))?;
    Ok([file, eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?])
}

fn file_size(ring_size: u32) -> usize {
    size_of::<Control>() + 2 * SharedRing::footprint(ring_size as usize)
}

pub(super) struct Wires {
    pub control: View<Control>,
    pub requests: Ring,
    pub replies: Ring,
    pub socket: OwnedFd,
    pub doorbell: OwnedFd,
}

impl Wires {
    pub fn open(
        [socket, file, doorbell]: [OwnedFd; 3],
        ring_size: u32,
    ) -> Result<Self, MemoryError> {
        let memory = SharedMemory::map_at_most(file, file_size(ring_size))?;
        let (start, length) = (size_of::<Control>(), SharedRing::footprint(ring_size as usize));
        Ok(Self {
            control: memory.owned_view(0)?,
            requests: SharedRing::at(&memory, start, length)?,
            replies: SharedRing::at(&memory, start + length, length)?,
            socket,
            doorbell,
        })
    }

    pub fn notify_server(&self) {
        if bell::ring(&self.control.server_bell) {
            self.wake_server();
        }
    }

    pub fn wake_server(&self) {
        // The server reacts to each write and never reads; the count cannot fill up.
        let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }

    pub fn notify_client(&self) {
        if bell::ring(&self.control.client_bell) {
            crate::store::crash::point();
            self.wake_client();
        }
    }

    pub fn wake_client(&self) {
        futex::wake_all(&self.control.client_bell);
    }

    /// Ends the connection from the server's side.
    pub fn close(&self) {
        self.control.closed.store(1, Ordering::Release);
        socket::hang_up(&self.socket);
        self.notify_client();
    }

    pub fn is_closed(&self) -> bool {
        self.control.closed.load(Ordering::Acquire) != 0
    }

    /// Sends descriptors ahead of their frame, and returns the number for its label.
    pub fn send_parcel(&self, descriptors: &[BorrowedFd<'_>]) -> Result<u32, Errno> {
        if descriptors.is_empty() {
            return Ok(0);
        }
        let number = self.control.last_parcel.fetch_add(1, Ordering::Relaxed) << 1 | 1;
        socket::send(&self.socket, &number.to_ne_bytes(), descriptors, SendFlags::DONTWAIT)?;
        Ok(number)
    }

    /// Receives with `flags` until parcel `number` comes, and calls `passed` for each other one:
    /// those belong to frames that were never published, or have been dealt with.
    pub fn find_parcel(
        &self,
        number: u32,
        flags: RecvFlags,
        mut passed: impl FnMut(),
    ) -> Result<Vec<OwnedFd>, Garbage> {
        for _ in 0..MAX_STALE_PARCELS {
            let mut found = [0; 4];
            let received =
                socket::receive(self.socket.as_fd(), &mut found, flags | RecvFlags::DONTWAIT);
            let (_, descriptors) = received.map_err(|_| Garbage::Descriptors)?;
            if u32::from_ne_bytes(found) == number {
                return Ok(descriptors);
            }
            passed();
        }
        Err(Garbage::Descriptors)
    }

    /// Removes the oldest parcel from the socket.
    pub fn discard_parcel(&self) {
        let _ = socket::receive(&self.socket, &mut [0; 4], RecvFlags::DONTWAIT);
    }
}
