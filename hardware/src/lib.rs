//! The HCA and CM servers of a fabric that drives a real adapter.
//!
//! They speak the protocols of the simulating servers, so a client cannot tell which it has. The
//! adapter holds the state that matters, and loses it with the process that opened it: a successor
//! only tells the clients so.
//!
//! | module | its job |
//! |---|---|
//! | `system` | rdma-core behind safe types; all of the crate's `unsafe` |
//! | `probe` | finding the adapter, before a fabric starts |
//! | `model` | what the adapter is said to be and to allow |
//! | `routes` | the clients' GID indexes, to and from the adapter's |
//! | `hca` | verbs, and the relay between the clients' rings and the adapter's |
//! | `cm` | connections, through the system's `rdma_cm` |
#![cfg(feature = "hardware")]

#[cfg(test)]
mod abi_tests;
pub mod cm;
pub mod hca;
mod model;
mod probe;
mod routes;
mod system;

pub use probe::{ProbeError, probe};

/// A server's own name for one of its objects. It is never zero.
type Id = u32;

/// Gives out [`Id`]s in turn, so that a stale one names nothing for a long time.
#[derive(Default)]
struct Ids(Id);

impl Ids {
    fn next(&mut self, is_taken: impl Fn(Id) -> bool) -> Id {
        loop {
            self.0 = self.0.wrapping_add(1);
            if self.0 != 0 && !is_taken(self.0) {
                return self.0;
            }
        }
    }
}
