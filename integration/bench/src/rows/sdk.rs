//! What programs written against the SDK see.

use super::{KIB, MIB};
use crate::floors;
use crate::row::{Row, size_name};
use crate::tools::{qperf, sdk};

pub fn rows() -> Vec<Row> {
    let write = |size| {
        let name = format!("sdk/write/{}", size_name(size).replace(' ', ""));
        Row::new(name, sdk::write_bandwidth(size)).beside(floors::memcpy(size)).at_least(0.9)
    };
    vec![
        Row::new("sdk/ping-pong", sdk::ping_pong(0))
            .beside(floors::shared_memory_ping_pong())
            .at_most(4.0),
        write(64 * KIB),
        write(MIB),
        write(8 * MIB),
        Row::new("sdk/rate", sdk::write_rate(1, 8)).beside(qperf::message_rate(8)),
        Row::new("sdk/register", sdk::registration(1024 * MIB))
            .beside(sdk::registration(4 * KIB))
            .at_most(10.0),
    ]
}
