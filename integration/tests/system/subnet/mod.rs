//! Topologies, the built-in subnet manager and OpenSM, and data on the routes that they write.

mod administrator;
mod builtin;
mod opensm;
mod rig;
mod topologies;
