//! `softib topology`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::Args;
use softib_topology::{Drawing, Export, Summary};

use crate::blueprint::load_topology;
use crate::text::print_json;

#[derive(Args)]
pub struct Topology {
    /// The output of ibnetdiscover, an ibsim net file, a TOML file, or fat-tree:HOSTS
    #[arg(value_name = "FILE")]
    source: String,
    /// Print the summary as JSON
    #[arg(long, group = "output")]
    json: bool,
    /// Print a drawing in SVG
    #[arg(long, group = "output")]
    svg: bool,
    /// Print the topology as ibnetdiscover would
    #[arg(long, group = "output")]
    export: bool,
}

impl Topology {
    pub fn run(self) -> Result<()> {
        let topology = load_topology(&self.source)?;
        let mut output = BufWriter::new(io::stdout());
        if self.svg {
            write!(output, "{}", Drawing::of(&topology.description))?;
        } else if self.export {
            write!(output, "{}", Export(&topology.description))?;
        } else if self.json {
            print_json(&Summary::of(&topology))?;
        } else {
            write!(output, "{}", Summary::of(&topology))?;
        }
        Ok(output.flush()?)
    }
}
