//! Starting and ending fabrics and their services.

use std::io::{self, Write};

use anyhow::Result;
use softib_runtime::{FabricError, Location};
use softib_supervisor::{Fabric, Lifetime};

use crate::options::{FabricOptions, faults};
use crate::text;

pub fn up(options: FabricOptions) -> Result<()> {
    let (design, location) = (options.design()?, Location::current());
    let hosts = design.hosts.iter().len();
    design.start(&location, Lifetime::Lasting)?;
    text::say(format_args!("{hosts} hosts are up at {}", location.directory().display()));
    Ok(())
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
    io::copy(&mut io::stdin(), &mut io::sink())?;
    faults::tell_seed(fabric.location());
    Ok(())
}
