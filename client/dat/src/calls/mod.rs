//! The provider's functions. Each has the arguments of the DAT function that the table gives it.
//!
//! A `DAT_COUNT` that cannot be negative is taken as unsigned, so a negative one exceeds its limit.
//! A query fills in every field, whichever its mask asks for.

pub mod adapter;
pub mod any;
pub mod attributes;
pub mod dispatcher;
pub mod endpoint;
pub mod extension;
pub mod memory;
pub mod notifier;
pub mod request;
pub mod service_point;
pub mod shared_queue;
pub mod transfer;
pub mod unsupported;

use std::net::Ipv4Addr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use softib_sdk::dat::{Manner, Refusal, Result};

use crate::pointers::{Out, Place};
use crate::refuse;

/// `DAT_VALUE_UNKNOWN`.
const UNKNOWN: i32 = -2;

/// Checks the second and third arguments of a query.
fn check_query<T>(mask: impl Into<u64>, known: u64, answer: Out<T>) -> Result<Place<T>> {
    let mask = mask.into();
    if mask & !known != 0 {
        return Err(refuse(Refusal::argument(
            2,
            format!("the mask is {mask:#x}; only {known:#x} is defined"),
        )));
    }
    answer.required(3)
}

/// From `DAT_TIMEOUT`.
#[inline]
fn timeout(microseconds: u32) -> Option<Duration> {
    (microseconds != u32::MAX).then(|| Duration::from_micros(microseconds.into()))
}

/// From `DAT_CLOSE_FLAGS`.
fn manner(flags: u32) -> Result<Manner> {
    Refusal::check_range(2, "flags", flags, 0..=1).map_err(refuse)?;
    Ok(if flags == 0 { Manner::Abrupt } else { Manner::Graceful })
}

/// Bytes that the program is given a pointer to, and that it may write.
#[repr(align(8))]
pub struct Exposed<const N: usize>([AtomicU8; N]);

impl<const N: usize> Default for Exposed<N> {
    fn default() -> Self {
        Self([const { AtomicU8::new(0) }; N])
    }
}

impl<const N: usize> Exposed<N> {
    fn set(&self, bytes: &[u8]) -> *const u8 {
        self.0.iter().zip(bytes).for_each(|(to, from)| to.store(*from, Relaxed));
        self.as_ptr()
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr().cast()
    }

    /// As a `sockaddr_in`.
    fn set_host(&self, host: Ipv4Addr) -> *const u8 {
        self.set([(libc::AF_INET as u32).to_le_bytes(), host.octets()].as_flattened())
    }
}

/// Programs copy addresses as `DAT_SOCK_ADDR6`.
type ExposedAddress = Exposed<{ size_of::<libc::sockaddr_in6>() }>;
