//! The latency that unchanged programs see.

use super::KIB;
use crate::floors::{self, Memory};
use crate::plot::Plot;
use crate::row::Row;
use crate::tools::perftest::Perftest;
use crate::tools::qperf;

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for program in ["ib_send_lat", "ib_write_lat"] {
        let test = Perftest::new(program, 2);
        let row = |against, figure| Row::new(format!("latency/{program}/{against}"), figure);
        rows.extend([
            row("tcp", test.median())
                .beside(qperf::latency(2))
                .at_most(0.25)
                .with_soft_roce(test.on_soft_roce().map(|test| test.median())),
            row("floor", test.median()).beside(floors::hand_off(Memory::Mapped)).at_most(1.25),
            row("two-copy-floor", test.clone().with_two_copies().median())
                .beside(floors::hand_off(Memory::ProcessVm))
                .at_most(1.25),
            row("p99", test.p99()).beside(test.median()).at_most(3.0),
        ]);
    }
    for (program, size) in [("ib_read_lat", 2), ("ib_atomic_lat", 8)] {
        let test = Perftest::new(program, size);
        let row = Row::new(format!("latency/{program}"), test.median())
            .with_soft_roce(test.on_soft_roce().map(|test| test.median()));
        rows.push(row.beside(Perftest::new("ib_write_lat", 2).median()).at_most(2.0));
    }
    let near = Perftest::new("ib_write_lat", 2);
    let far = near.clone().across(6);
    rows.push(Row::new("latency/six-switches", far.median()).beside(near.median()).at_most(1.05));
    let events = Perftest::new("ib_send_lat", 2).options("-e");
    rows.push(Row::new("latency/events", events.median()).beside(qperf::latency(2)).at_most(1.0));
    rows
}

pub fn plot() -> Plot {
    let sizes = [2, 16, 128, KIB, 8 * KIB, 64 * KIB];
    Plot::new("latency", "One-way latency by message size", &sizes)
        .curve("ib_send_lat", |size| Perftest::new("ib_send_lat", size).median())
        .curve("ib_write_lat", |size| Perftest::new("ib_write_lat", size).median())
        .curve("TCP loopback", qperf::latency)
}
