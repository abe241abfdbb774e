//! RoCEv2 between two machines.

use crate::row::Row;
use crate::tools::network::{send_latency, udp_bandwidth, udp_latency, write_bandwidth};

pub fn rows() -> Vec<Row> {
    let mut rows =
        vec![Row::new("network/ib_send_lat", send_latency()).beside(udp_latency()).at_most(1.5)];
    for (name, loss_percent, target) in [("ib_write_bw", 0, 0.8), ("ib_write_bw/loss", 1, 0.4)] {
        rows.extend(["sendmmsg", "offload"].map(|means| {
            Row::new(format!("network/{name}/{means}"), write_bandwidth(loss_percent))
                .beside(udp_bandwidth(means))
                .at_least(target)
        }));
    }
    rows
}
