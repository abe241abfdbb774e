//! The `softib` command. The same binary is also the supervisor and each of the servers.

mod blueprint;
mod commands;
mod connection_manager;
mod dat_registry;
mod doctor;
mod explanations;
mod isolation;
mod launch;
mod listeners;
mod options;
mod progress;
mod session;
mod signals;
mod text;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// InfiniBand, and the fabric under it, in user space
#[derive(Parser)]
#[command(name = "softib", version, after_help = "Try `softib pair -- ib_write_bw`.")]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    match Arguments::parse().command.run() {
        Ok(status) => status,
        Err(error) if reader_has_gone(&error) => ExitCode::SUCCESS,
        Err(error) => {
            text::say(format_args!("{error:#}"));
            error.downcast_ref().map_or(ExitCode::FAILURE, launch::LaunchError::exit_code)
        }
    }
}

/// As in `softib hosts | head -1`.
fn reader_has_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
