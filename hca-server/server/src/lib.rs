//! The HCA server: adapters, transports and the data path.
//!
//! | module | its job |
//! |---|---|
//! | `state` | the stored objects that both of the others work on |
//! | `control` | one thread that answers calls and delivers events |
//! | `engine` | a thread for each processor that carries out work requests |

mod control;
mod engine;
mod state;

use softib_runtime::{Outcome, Startup};
use softib_subnet::Subnet;
/// For the micro-benchmark of the key check.
#[doc(hidden)]
pub use state::{MemoryKey, Purpose};

pub fn serve(startup: Startup) -> Outcome {
    let Startup { settings, subnet, logbook, tap, link, readiness, .. } = startup;
    let (server, journal) =
        control::Server::start(link, Subnet::open(subnet)?, settings, logbook, tap)?;
    readiness.announce();
    server.run(journal);
    Ok(())
}
