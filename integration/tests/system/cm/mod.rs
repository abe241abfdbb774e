//! Connection management: stock librdmacm programs, the SDK, and the server's own rules.

mod device;
mod lending;
mod multicast;
mod packets;
mod programs;
mod rig;
mod rules;
mod sdk;
mod survival;
