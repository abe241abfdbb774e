//! Management datagrams: queries to the nodes' agents, and agents and managers of your own.
//!
//! ```no_run
//! use softib_sdk::mad::wire::{Attribute, Class, Method, smp};
//! use softib_sdk::mad::{Address, Port, Retries, Role};
//!
//! let port = Port::open(&softib_sdk::Host::current()?, None, 1)?;
//! let agent = port.register(&port.registration(Class::SUBNET_DIRECTED_ROUTE, Role::REQUESTER))?;
//! let request = smp::directed(Method::GET, smp::NodeInfo::ID, 0, 0, &[1]).unwrap();
//! let response = agent.request(Address::directed(port.id()), &request.0, Retries::default())?;
//! println!("the neighbour is {}", response.mad.get::<smp::NodeInfo>().node_guid);
//! # Ok::<(), softib_sdk::Error>(())
//! ```
//!
//! A [`Port`] has a thread that hands messages out. [`connect`] gives the connection underneath,
//! which has none, for a program with an event loop of its own or many requests in flight.

mod agent;
mod dispatcher;
mod error;
mod port;

pub use agent::{Agent, Retries, Sender};
pub use error::Failure;
pub(crate) use error::errno_of;
pub use port::{Dispatch, Port};
pub use softib_mad_protocol::{
    Address, AgentHandle, AlternateQueuePair, Client, EventKind, Expect, Message, Methods,
    Outgoing, PortId, Ports, Refusal, Registration, Role, Statistics, limits,
};
pub use softib_wire::mad as wire;

/// Connects to the MAD server as a program on `host`.
pub fn connect(host: &crate::Host) -> crate::Result<Client> {
    Ok(Client::over(host.connect()?)?)
}
