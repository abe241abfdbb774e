//! The MAD server, the nodes' agents and the tools that talk to them.

mod bad_input;
mod datagrams;
mod node_agents;
mod rig;
mod tools;
mod transactions;
mod transfers;
mod umad;
