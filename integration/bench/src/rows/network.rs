//! RoCEv2 between two machines.

use crate::row::Row;
use crate::tools::network::{send_latency, udp_bandwidth, udp_latency, write_bandwidth};

pub fn rows() -> Vec<Row> {
    vec![
        Row::new("network/ib_send_lat", send_latency()).beside(udp_latency()).at_most(1.5),
        Row::new("network/ib_write_bw", write_bandwidth(0)).beside(udp_bandwidth()).at_least(0.8),
        Row::new("network/ib_write_bw/loss", write_bandwidth(1))
            .beside(udp_bandwidth())
            .at_least(0.4),
    ]
}
