//! Channels, capabilities and state that outlives a process.
//!
//! | module | what it gives |
//! |---|---|
//! | [`memory`] | sealed memory files, atomics in them, futexes and a shared clock |
//! | [`store`] | a server's tables, changed in steps that survive a kill |
//! | [`channel`] | calls and replies between a client and a server |
//! | [`event`] | queues from a server to a client, with a descriptor to poll |
//! | [`capability`] | handles that can be passed, weakened and revoked |
//! | [`broker`] | the supervisor's part: introductions, and keeping descriptors alive |
//! | [`parcel`] | single messages with descriptors, over a socket |
//! | [`rig`] | a broker on a thread, for tests |
//!
//! `examples/counter.rs` is a whole server and its client.

pub mod broker;
pub mod capability;
pub mod channel;
pub mod event;
pub mod memory;
mod message;
pub mod parcel;
pub mod rig;
mod ring;
mod socket;
pub mod store;
mod trace;

pub use message::{Message, Received};
pub use trace::Trace;

/// Takes a lock whose data stays sound if a holder panics.
#[inline]
pub fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
