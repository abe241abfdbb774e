//! What a running fabric is doing, as plain values for the terminal, the web page and the metrics.

mod account;
mod links;
mod metrics;
mod queue_pairs;
mod text;

pub use account::Account;
pub use links::{Link, LinkEnd, Meter, Node, Traffic};
pub use queue_pairs::{Path, Peer, QueuePair};
use softib_runtime::{FabricError, Hosts, Location, Logbook};
use softib_sdk::raw::Connection;
use softib_subnet::Subnet;
pub use text::printable;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Fabric(#[from] FabricError),
    #[error(transparent)]
    Server(#[from] softib_sdk::Error),
    #[error("cannot read the subnet: {0}")]
    Subnet(String),
}

pub struct Observer {
    pub location: Location,
    pub hosts: Hosts,
    pub logbook: Logbook,
    subnet: Subnet,
}

impl Observer {
    pub fn attach(location: Location) -> Result<Self, Error> {
        let subnet =
            Subnet::open(location.subnet()?).map_err(|error| Error::Subnet(error.to_string()))?;
        Ok(Self { hosts: location.hosts()?, logbook: location.logbook()?, subnet, location })
    }

    fn connect(&self) -> Result<Connection, Error> {
        // Any host will do, and `$SOFTIB_HOST` may name one of another fabric.
        let host = softib_sdk::Fabric::at(self.location.clone())?.hosts().next();
        Ok(Connection::new(&host.ok_or(FabricError::NoHosts)?)?)
    }
}
