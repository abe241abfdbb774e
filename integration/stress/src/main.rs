//! `softib-stress`: the fault-injection runner, for long runs.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use softib_sdk::{Fabric, PrivateFabric};
use softib_stress::{Bug, Kind, Setting, Storm, sweep};

/// Runs checked random workloads on a private fabric while breaking it.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Decides the work, the faults and the victims [default: a random one]
    #[arg(long, global = true)]
    seed: Option<u64>,
    /// Run only these workloads [default: all]
    #[arg(long, global = true, value_delimiter = ',')]
    workloads: Vec<Kind>,
    /// The softib binary [default: the one beside this program]
    #[arg(long, global = true, value_name = "FILE")]
    softib: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// All workloads at once, under packet faults and kills of every server
    Storm {
        /// Stop after so many kills
        #[arg(long, default_value_t = 100)]
        kills: u32,
        /// The percentage of packets lost; a fifth as many each are corrupted, duplicated, reordered and delayed
        #[arg(long, default_value_t = 5.0)]
        loss: f64,
        /// Make the workloads do something wrong, which the checker must find
        #[arg(long)]
        plant: Option<Bug>,
    },
    /// Each workload's round again and again, with a server dying at each crash point in turn
    CrashPoints {
        /// How many different rounds of each workload to take through this
        #[arg(long, default_value_t = 1)]
        rounds: u64,
    },
}

fn main() -> Result<()> {
    let Arguments { command, seed, workloads, softib } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
    let workloads = if workloads.is_empty() { Kind::all().to_vec() } else { workloads };
    let softib = softib
        .map_or_else(|| std::env::current_exe().map(|this| this.with_file_name("softib")), Ok)?;
    let fabric =
        PrivateFabric::new().program(softib).options(["--seed", &seed.to_string()]).start()?;
    println!("seed {seed}");

    let start = Instant::now();
    let outcome = match command {
        Command::Storm { kills, loss, plant } => {
            ensure!((0.0..=10.0).contains(&loss), "--loss is {loss}; it must be from 0 to 10");
            let storm = Storm { seed, kills, loss: loss / 100.0, workloads, bug: plant };
            storm.run(&fabric).map(|tally| print!("{tally}"))
        }
        Command::CrashPoints { rounds } => {
            sweep_all(&fabric, &workloads, (0..rounds).map(|round| seed.wrapping_add(round)))
        }
    };
    if outcome.is_err() {
        fabric
            .explanations()
            .into_iter()
            .flatten()
            .for_each(|record| eprintln!("{}", record.explanation.text));
    }
    outcome.with_context(|| format!("a violation under seed {seed}"))?;
    println!("no violation in {:.0?}", start.elapsed());
    Ok(())
}

fn sweep_all(
    fabric: &Fabric,
    workloads: &[Kind],
    seeds: impl Iterator<Item = u64> + Clone,
) -> Result<()> {
    for &kind in workloads {
        let mut workload = kind.start(&Setting::calm(fabric))?;
        for service in kind.services() {
            let points = seeds.clone().map(|seed| sweep(fabric, service, &mut *workload, seed));
            let points: u64 =
                points.sum::<Result<_>>().with_context(|| format!("workload `{kind}`"))?;
            println!("{kind}: {points} crash points of `{service}`");
        }
    }
    Ok(())
}
