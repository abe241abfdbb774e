//! Starting and ending fabrics and their services.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use softib_runtime::{FabricError, Location};
use softib_supervisor::{Fabric, Lifetime};

use super::web;
use crate::options::{FabricOptions, tell_seed};
use crate::text;

#[derive(Args)]
pub struct Up {
    /// Serve a live page on this port of 127.0.0.1, or on a free one, and print its address
    #[arg(long, value_name = "PORT", num_args = 0..=1, default_missing_value = "0")]
    web: Option<u16>,
    #[command(flatten)]
    fabric: FabricOptions,
}

impl Up {
    pub fn run(self) -> Result<()> {
        let (design, location) = (self.fabric.design()?, Location::current());
        let hosts = design.hosts.iter().len();
        // Before isolation, so that a browser can reach it.
        let listener = self.web.map(web::listen).transpose()?;
        design.start(&location, Lifetime::Lasting)?;
        text::say(format_args!("{hosts} hosts are up at {}", location.directory().display()));
        if let Some(listener) = listener {
            writeln!(io::stdout(), "{}", web::serve_in_background(&location, listener)?)?;
        }
        Ok(())
    }
}

/// Succeeds also if there is no fabric, so that a script can always end with it.
pub fn down() -> Result<()> {
    let location = Location::current();
    match location.down() {
        Err(FabricError::NotRunning(directory)) => {
            Fabric::remove_if_abandoned(&location);
            text::say(format_args!("no fabric is running at {}", directory.display()));
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}

pub fn restart(service: &str) -> Result<()> {
    Ok(Location::current().restart(service)?)
}

/// The SDK's private fabrics are made by this.
pub fn hold(options: FabricOptions) -> Result<()> {
    let fabric = options.design()?.start(&Fabric::private_location()?, Lifetime::Private)?;
    writeln!(io::stdout(), "{}", fabric.location().directory().display())?;
    io::stdin().read_line(&mut String::new())?;
    tell_seed(fabric.location());
    Ok(())
}
