//! The parts of the data path, each by itself and in one thread.

mod lookups;
mod packets;
mod rings;

use criterion::{criterion_group, criterion_main};

criterion_group!(
    parts,
    rings::work_requests,
    rings::completions,
    rings::doorbell,
    lookups::capability,
    lookups::key,
    packets::coding,
    packets::crc,
);
criterion_main!(parts);
