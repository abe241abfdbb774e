//! libibverbs and librdmacm, as owned objects that take and give the protocols' types.
//!
//! Each object keeps alive those that it was made from, and is destroyed when it is dropped. No
//! address that a client chose is ever followed here: the adapter checks those against their keys.
#![allow(unsafe_code)]

mod adapter_events;
mod attributes;
mod completions;
mod connection_events;
mod connections;
mod device;
mod memory;
mod queue_pair;
mod sockets;
mod work;

use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

pub use adapter_events::{AdapterEvent, Subject};
pub use completions::{CompletionChannel, CompletionQueue, Finished};
pub use connection_events::{ConnectionEvent, EventChannel};
pub use connections::Identifier;
pub use device::{Device, GidEntry};
pub use memory::{Address, Domain, Region, Window};
pub use queue_pair::{QueuePair, QueuePairParts, SharedQueue};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;
pub use sockets::local_addresses;
pub use work::{Data, SendRequest, Target};

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("`{call}` failed: {errno}")]
pub struct Failure {
    pub call: &'static str,
    pub errno: Errno,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    fn last(call: &'static str) -> Self {
        Self { call, errno: Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO) }
    }
}

impl From<Failure> for softib_hca_protocol::Refusal {
    fn from(Failure { call, errno }: Failure) -> Self {
        Self::Adapter { call: call.into(), errno: errno.raw_os_error(), meaning: errno.to_string() }
    }
}

impl From<Failure> for softib_cm_protocol::Refusal {
    fn from(Failure { call, errno }: Failure) -> Self {
        Self::System { call: call.into(), errno: errno.raw_os_error() }
    }
}

/// An object of rdma-core's, which its holder destroys.
struct Raw<T>(NonNull<T>);

// SAFETY: rdma-core's objects belong to no thread, and its calls lock what they share.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
    /// Takes the result of a call that gives null and sets `errno` when it fails.
    fn new(call: &'static str, object: *mut T) -> Result<Self> {
        NonNull::new(object).map(Self).ok_or_else(|| Failure::last(call))
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// Takes a status in any of rdma-core's three manners: an errno, its negative, or -1 and `errno`.
fn check(call: &'static str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(Failure::last(call)),
        _ => Err(Failure {
            call,
            errno: Errno::from_raw_os_error(status.saturating_abs().min(4095)),
        }),
    }
}

fn never_block(descriptor: BorrowedFd<'_>) -> Result<()> {
    let set = fcntl_getfl(descriptor).and_then(|it| fcntl_setfl(descriptor, it | OFlags::NONBLOCK));
    set.map_err(|errno| Failure { call: "fcntl", errno })
}

/// Marks the C structures of which all zeros is a value.
///
/// # Safety
/// They hold only numbers, raw pointers, and unions and arrays of those.
unsafe trait Blank: Sized {
    fn blank() -> Self {
        // SAFETY: the implementor's promise.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! blank {
    ($($name:ty),*) => {$(
        // SAFETY: each is such a structure.
        unsafe impl Blank for $name {}
    )*};
}

blank!(
    libc::sockaddr_storage,
    rdma_sys::ibv_device_attr,
    rdma_sys::ibv_gid_entry,
    rdma_sys::ibv_port_attr,
    rdma_sys::ibv_qp_attr,
    rdma_sys::ibv_qp_init_attr,
    rdma_sys::ibv_send_wr
);
