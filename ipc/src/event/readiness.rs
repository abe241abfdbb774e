//! The descriptor on which a client waits for events that stay in the server.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::broker::{DepositKey, Vault};

/// A socket that holds one byte while events wait. The server both writes and takes the byte,
/// since it alone knows when a destroyed object's events are gone.
pub struct Readiness {
    ours: OwnedFd,
    theirs: OwnedFd,
    /// Unknown after a restart.
    raised: Option<bool>,
}

impl Readiness {
    /// One that reports end of file to the client when this process ends.
    pub fn transient() -> rustix::io::Result<Self> {
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        // Nothing that a client writes may come to rest in the server's end.
        net::shutdown(&ours, net::Shutdown::Read)?;
        Ok(Self { ours, theirs, raised: Some(false) })
    }

    /// One that a successor can [`recover`](Self::recover).
    pub fn create(vault: &Vault, key: DepositKey) -> rustix::io::Result<Self> {
        let readiness = Self::transient()?;
        vault.deposit(key, &[readiness.ours.as_fd(), readiness.theirs.as_fd()])?;
        Ok(readiness)
    }

    pub fn recover(vault: &Vault, key: DepositKey) -> Option<Self> {
        let [ours, theirs] = vault.claim_array(key)?;
        Some(Self { ours, theirs, raised: None })
    }

    pub fn for_client(&self) -> BorrowedFd<'_> {
        self.theirs.as_fd()
    }

    /// Errors are ignored: only a client that has tampered with its end can cause one.
    pub fn set(&mut self, raised: bool) {
        let before = self.raised.replace(raised);
        if before == Some(raised) {
            return;
        }
        let take = |flags| net::recv(&self.theirs, &mut [0; 16], flags | RecvFlags::DONTWAIT);
        if !raised {
            let _ = take(RecvFlags::empty());
        } else if before.is_some() || take(RecvFlags::PEEK).is_err() {
            let _ = net::send(&self.ours, &[1], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }
}
