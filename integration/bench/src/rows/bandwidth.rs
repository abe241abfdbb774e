//! The bandwidth and message rate that unchanged programs see.

use std::convert::identity;

use super::{KIB, MIB};
use crate::floors;
use crate::plot::Plot;
use crate::row::{Row, size_name};
use crate::tools::perftest::Perftest;
use crate::tools::{qperf, sdk, ucx};

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for size in [64 * KIB, MIB, 8 * MIB] {
        let row = |program, against, mode: fn(Perftest) -> Perftest| {
            let name =
                format!("bandwidth/{program}/{}/{against}", size_name(size).replace(' ', ""));
            Row::new(name, mode(Perftest::new(program, size)).bandwidth())
        };
        for program in ["ib_write_bw", "ib_read_bw", "ib_send_bw"] {
            rows.extend([
                row(program, "floor", Perftest::with_two_copies)
                    .beside(floors::two_copies(size))
                    .at_least(0.9),
                row(program, "tcp", identity)
                    .beside(qperf::bandwidth(size))
                    .at_least(2.0)
                    .with_soft_roce(
                        Perftest::new(program, size).on_soft_roce().map(|test| test.bandwidth()),
                    ),
                row(program, "ucx", identity).beside(ucx::bandwidth(size)).at_least(1.0),
            ]);
        }
    }
    let small = Perftest::new("ib_write_bw", 8);
    let listed = small.clone().options("-l 32");
    rows.extend([
        Row::new("rate/single", small.message_rate()).beside(qperf::message_rate(8)).at_least(5.0),
        Row::new("rate/two-copies", small.with_two_copies().message_rate())
            .beside(qperf::message_rate(8)),
        Row::new("rate/lists", listed.message_rate())
            .beside(qperf::message_rate(8))
            .at_least(20.0)
            .with_soft_roce(listed.on_soft_roce().map(|test| test.message_rate())),
    ]);
    rows
}

pub fn plot() -> Plot {
    let sizes = [256, 2 * KIB, 16 * KIB, 128 * KIB, MIB, 8 * MIB];
    Plot::new("bandwidth", "Bandwidth by message size", &sizes)
        .curve("ib_write_bw", |size| Perftest::new("ib_write_bw", size).bandwidth())
        .curve("SDK write", sdk::write_bandwidth)
        .curve("TCP loopback", qperf::bandwidth)
        .curve("UCX shared memory", ucx::bandwidth)
        .curve("bare two-copy loop", floors::two_copies)
        .curve("memcpy", floors::memcpy)
}
