//! The DAT server: the objects and rules of uDAPL, for every host of the fabric.
//!
//! It connects endpoints through the CM server, as rdma_cm identifiers in the TCP port space, so its
//! peers may be any provider that does the same. While an endpoint has a connection the server
//! borrows its queue pair, to hear of errors and to flush it. Transfers never come here.
//!
//! | module | its job |
//! |---|---|
//! | `tables` | the stored rows, which outlive the process |
//! | `attributes` | what an endpoint may ask for |
//! | `manager` | the other rules, on the tables |
//! | `neighbours` | the stored connections to the CM and HCA servers |
//! | `server` | the loop that gives clients, events and timers their turns |

mod attributes;
mod manager;
mod neighbours;
mod server;
mod tables;

pub use server::serve;
use softib_ipc::broker::DepositKey;

type Result<T, E = softib_dapl_protocol::Refusal> = std::result::Result<T, E>;

/// The kinds of descriptor that the server leaves with the supervisor.
#[derive(Clone, Copy)]
enum Deposit {
    Notices,
    CmServer,
    CmEvents,
    HcaServer,
    HcaEvents,
}

impl Deposit {
    fn key(self, number: u64) -> DepositKey {
        DepositKey::new(self as u32, number)
    }
}
