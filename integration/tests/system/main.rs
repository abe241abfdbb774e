//! Tests of the whole system, by area.

mod adapters;
mod cm;
mod dat;
mod faults;
mod hardware;
mod mad;
mod network;
mod preload;
mod sdk;
mod services;
mod stress;
mod subnet;
