//! Our DAT provider beside the OpenFabrics one, and beside raw verbs.

use super::KIB;
use crate::row::{Figure, Row};
use crate::tools::dapltest::Dapltest;
use crate::tools::perftest::Perftest;

const OPENFABRICS: &str = "ofa-v2-ib0";
/// How much slower than raw verbs DAT may be.
const MARGIN: f64 = 1.1;

pub fn rows() -> Vec<Row> {
    let ours = |operation, size| Dapltest { provider: "softib", operation, size, waits: false };
    let beside_theirs = |name: &str, test: Dapltest, figure: fn(Dapltest) -> Figure| {
        let theirs = Dapltest { provider: OPENFABRICS, ..test };
        Row::new(format!("dat/{name}/openfabrics"), figure(test)).beside(figure(theirs))
    };
    let (read, small, large) = (ours("RR", 8), ours("RW", 8), ours("RW", 64 * KIB));
    vec![
        beside_theirs("latency", read, Dapltest::latency).at_most(1.0),
        beside_theirs("bandwidth", large, Dapltest::bandwidth).at_least(1.0),
        beside_theirs("rate", small, Dapltest::message_rate).at_least(1.0),
        beside_theirs("waiting-rate", Dapltest { waits: true, ..small }, Dapltest::message_rate)
            .at_least(1.0),
        // dapltest has several threads, so its pages are not adopted; nor then are its peer's.
        Row::new("dat/latency/verbs", read.latency())
            .beside(Perftest::new("ib_read_lat", 8).with_two_copies().median())
            .at_most(MARGIN),
        Row::new("dat/bandwidth/verbs", large.bandwidth())
            .beside(Perftest::new("ib_write_bw", 64 * KIB).with_two_copies().bandwidth())
            .at_least(1.0 / MARGIN),
    ]
}
