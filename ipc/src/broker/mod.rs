//! The supervisor's part in communication.
//!
//! The [`Broker`] introduces clients to servers, and holds all that must outlive a server: its
//! store, its ends of the channels, and the descriptors that it deposits. Each new server process
//! gets them back over its [`Link`]. No request or reply passes through the broker, and it never
//! waits for a client or a server.

mod greeting;
mod link;
mod protocol;
mod reception;
mod service;
mod vault;

pub(crate) use greeting::introduce;
pub(crate) use link::Introduction;
pub use link::{Link, LinkError};
pub use protocol::{DepositKey, Refusal};
pub use reception::{Broker, BrokerError};
pub(crate) use vault::Heartbeat;
pub use vault::Vault;
