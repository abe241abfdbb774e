//! The rows, one topic a file. To add a topic, write its `rows` and list it in [`all`].

mod bandwidth;
mod connections;
mod crowding;
mod dat;
pub mod footprint;
mod ipc;
mod latency;
mod machine;
mod network;
mod resilience;
mod scale;
mod sdk;
mod subnet;

use crate::plot::Plot;
use crate::row::Row;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub fn all() -> Vec<Row> {
    let topics = [
        latency::rows,
        bandwidth::rows,
        sdk::rows,
        crowding::rows,
        dat::rows,
        scale::rows,
        connections::rows,
        network::rows,
        resilience::rows,
        footprint::rows,
        ipc::rows,
        subnet::rows,
        machine::rows,
    ];
    topics.into_iter().flat_map(|rows| rows()).collect()
}

pub fn plots() -> Vec<Plot> {
    vec![latency::plot(), bandwidth::plot()]
}
