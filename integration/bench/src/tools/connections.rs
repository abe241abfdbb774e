//! Making and ending connections: by `cmtime`, by the same steps in a program of ours, and by TCP.

use anyhow::{Context, Result, ensure};

use super::numeric_lines;
use crate::bench::Bench;
use crate::row::{Experiment, Figure, Unit};

const SOURCE: &str = include_str!("connections.c");
const SERVE: &str = "\"$program\" serve & softib wait 7471";
const AT_ONCE: usize = 1000;

/// The sum of its steps, for each of `count` connections.
pub fn cmtime(count: usize) -> Figure {
    Figure::new(format!("cmtime, {count} at once"), Unit::Seconds, move |bench| {
        let count = bench.count(count);
        let script = format!(
            "cmtime -c {count} & softib wait 7471
             softib exec host2 -- cmtime -c {count} -s host1"
        );
        let output = bench.run_script(&[], &script)?;
        let steps =
            output.lines().filter_map(|line| line.split_once(':')?.1.split_whitespace().last());
        let microseconds: Vec<f64> = steps.filter_map(|column| column.parse().ok()).collect();
        ensure!(microseconds.len() == 7 && !output.contains("fail"), "cmtime printed:\n{output}");
        Ok(microseconds.iter().sum::<f64>() * 1e-6)
    })
}

pub fn rdma(count: usize) -> Figure {
    Figure::new(format!("librdmacm, {count} at once"), Unit::Seconds, move |bench| {
        let client = client(bench.count(count), 1);
        Ok(run(bench, &format!("{SERVE}\n{client}"))?[0])
    })
}

pub fn tcp() -> Figure {
    Figure::new("TCP loopback connect, accept and close", Unit::Seconds, |bench| {
        Ok(run(bench, &format!("env -u LD_PRELOAD \"$program\" tcp {}", bench.count(10_000)))?[0])
    })
}

/// The servers' memory after the first tenth of `cycles` connections (`early`), and after all.
pub fn memory(cycles: usize) -> Experiment {
    Experiment::new(format!("servers after {cycles} connections"), move |bench| {
        let (count, rounds) = (bench.count(AT_ONCE), cycles / AT_ONCE / 10);
        let kibibytes = r#"softib status --json | grep -o '"pid": *[0-9]*' | tr -dc '0-9\n' |
            sed 's|.*|/proc/&/smaps_rollup|' | xargs awk '/^Pss:/ { sum += $2 } END { print sum }'"#;
        let [first, rest] = [rounds, 9 * rounds].map(|rounds| client(count, rounds));
        let printed = run(bench, &format!("{SERVE}\n{first}\n{kibibytes}\n{rest}\n{kibibytes}"))?;
        let [_, early, _, late] = printed[..].try_into().context("a figure is missing")?;
        Ok(vec![("early", early * 1024.0), ("late", late * 1024.0)])
    })
}

fn client(count: usize, rounds: usize) -> String {
    format!("softib exec host2 -- \"$program\" rdma {count} {rounds}")
}

/// Runs `script` with our program at `$program`, and returns the numbers that it prints.
fn run(bench: &Bench, script: &str) -> Result<Vec<f64>> {
    let script = format!(
        "program=$(mktemp); trap 'rm \"$program\"' EXIT
cc -O2 -x c -o \"$program\" - -lrdmacm -libverbs <<'END'\n{SOURCE}END\n{script}"
    );
    let output = bench.run_script(&[], &script)?;
    let numbers: Vec<_> = numeric_lines(&output, 1).flatten().collect();
    ensure!(!numbers.is_empty(), "no figure was printed:\n{output}");
    Ok(numbers)
}
