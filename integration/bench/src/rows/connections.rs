//! What a connection costs, from its first step to its last.

use crate::row::{Row, Unit};
use crate::tools::connections::{cmtime, memory, rdma, tcp};

pub fn rows() -> Vec<Row> {
    let memory = memory(100_000);
    let [early, late] = ["early", "late"].map(|key| memory.figure(key, Unit::Bytes));
    vec![
        Row::new("connections/cmtime", cmtime(1000)).beside(tcp()).at_most(10.0),
        Row::new("connections/one-queue", rdma(1000)).beside(tcp()).at_most(10.0),
        Row::new("connections/10000", rdma(10_000)).beside(rdma(1000)).at_most(1.0),
        Row::new("connections/memory", late).beside(early).at_most(1.05),
    ]
}
