//! The programs that are measured: running them and reading what they print.
//!
//! The stock ones listen on every interface, so they run in a network namespace.

pub mod connections;
pub mod dapltest;
pub mod network;
pub mod perftest;
pub mod qperf;
pub mod sdk;
pub mod simulators;
pub mod ucx;

/// The lines of `output` that hold only numbers, and at least `columns` of them.
fn numeric_lines(output: &str, columns: usize) -> impl Iterator<Item = Vec<f64>> {
    let numbers = |line: &str| line.split_whitespace().map(|word| word.parse().ok()).collect();
    output.lines().filter_map(numbers).filter(move |line: &Vec<f64>| line.len() >= columns)
}

/// How many messages of `size` bytes make a run of a bandwidth test.
fn bandwidth_iterations(size: usize) -> usize {
    ((2 << 30) / size).clamp(200, 1_000_000)
}
