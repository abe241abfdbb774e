//! More work than CPUs.

use super::KIB;
use crate::row::Row;
use crate::tools::perftest::Perftest;

pub fn rows() -> Vec<Row> {
    let latency = Perftest::new("ib_send_lat", 2);
    let spinning = Perftest::new("ib_write_lat", 2);
    let bulk = Perftest::new("ib_write_bw", 64 * KIB);
    let slower = |name: &str, crowded: Perftest, alone: &Perftest| {
        Row::new(format!("crowding/{name}"), crowded.median()).beside(alone.median())
    };
    let shared = |name: &str, crowded: Perftest| {
        Row::new(format!("crowding/{name}"), crowded.bandwidth()).beside(bulk.bandwidth())
    };
    vec![
        slower("one-cpu/ib_send_lat", latency.clone().on_one_cpu(), &latency),
        slower("one-cpu/ib_write_lat", spinning.clone().on_one_cpu(), &spinning),
        shared("one-cpu/ib_write_bw", bulk.clone().on_one_cpu()),
        slower("8-pairs/ib_send_lat", latency.clone().pairs(8), &latency),
        shared("8-pairs/ib_write_bw", bulk.clone().pairs(8)).at_least(0.7),
        Row::new("crowding/beside-bulk", latency.clone().beside_bulk().p99())
            .beside(latency.median())
            .at_most(10.0),
        Row::new("crowding/8-pairs/fairness", bulk.clone().pairs(8).fairness()),
    ]
}
