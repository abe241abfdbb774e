//! The MAD server, the nodes' agents and the tools that talk to them.

mod bad_input;
mod node_agents;
mod rig;
mod transactions;
mod transfers;
