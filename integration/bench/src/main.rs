//! `softib-bench`: every speed figure of SoftIB, each beside its peer or floor.
//!
//! A [`row::Row`] compares two figures. Figures come from [`row::Experiment`]s, which run in turn,
//! round after round, so that a change in the machine's load meets both sides of a ratio.

mod bench;
mod floors;
mod plot;
mod report;
mod row;
mod rows;
mod runner;
mod statistics;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::bench::Bench;
use crate::report::Report;

/// Measures SoftIB beside its peers and floors, and prints the ratios.
#[derive(Parser)]
struct Arguments {
    /// Run only the rows whose name contains one of these
    filters: Vec<String>,
    /// Print the rows' names and stop
    #[arg(long)]
    list: bool,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// How many times each experiment runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Use tiny counts: shows that the rows work, and measures nothing
    #[arg(long)]
    smoke: bool,
    /// Also measure by message size, and write the plots and results.json here
    #[arg(long, value_name = "DIRECTORY")]
    output: Option<PathBuf>,
    /// The softib binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    softib: Option<PathBuf>,
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let selected = |name: &str| {
        arguments.filters.is_empty() || arguments.filters.iter().any(|part| name.contains(part))
    };
    let mut rows = rows::all();
    rows.retain(|row| selected(&row.name));
    let mut plots = if arguments.output.is_some() { rows::plots() } else { Vec::new() };
    plots.retain(|plot| selected(plot.name));
    ensure!(rows.len() + plots.len() > 0, "no row matches; --list prints their names");
    if arguments.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(ExitCode::SUCCESS);
    }

    let bench = Bench::new(arguments.softib, arguments.smoke)?;
    let figures = rows.iter().flat_map(row::Row::figures);
    let figures = figures.chain(plots.iter().flat_map(plot::Plot::figures));
    let results = runner::run(&bench, figures, arguments.rounds);
    let report = Report::new(&bench, arguments.rounds, &rows, &results);
    let json = serde_json::to_string_pretty(&report)?;
    if arguments.json {
        println!("{json}");
    } else {
        print!("{report}");
    }
    if let Some(directory) = &arguments.output {
        std::fs::create_dir_all(directory)?;
        std::fs::write(directory.join("results.json"), json)?;
        for plot in &plots {
            std::fs::write(directory.join(format!("{}.svg", plot.name)), plot.draw(&results))?;
        }
    }
    Ok(if results.failures().is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
