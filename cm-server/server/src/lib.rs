//! The CM server: connection management for every host of the fabric.
//!
//! It is what `rdma_ucm`, `rdma_cm` and `ib_cm` are in Linux. Clients hold identifiers, which bind
//! ports and resolve addresses; their connections are made by real MADs through the MAD server,
//! although both ends are rows of this one process.
//!
//! | module | its job |
//! |---|---|
//! | `tables` | the stored rows, which outlive the process |
//! | `manager` | the rules, and the caches that make them quick |
//! | `port_spaces` | who has which port |
//! | `listeners` | who listens where, for lists and explanations |
//! | `post_office` | MADs to and from the MAD server |
//! | `server` | the loop that gives clients, packets and timers their turns |

mod listeners;
mod manager;
mod port_spaces;
mod post_office;
mod server;
mod tables;

pub use server::serve;

/// The kinds of descriptor that the server leaves with the supervisor.
enum Deposit {
    Channel,
    MadServer,
    HcaServer,
    HcaEvents,
}
