//! Reads, checks, summarises and draws topologies.
//!
//! Each of the `formats` turns a file into a draft, which says only what the file says. One
//! assembly then checks any draft and completes it into a [`Description`].

mod assemble;
mod draft;
mod drawing;
mod export;
mod fat_tree;
mod formats;
mod graph;
mod problems;
mod summary;
mod toml_errors;

use std::fs::File;
use std::io::{self, Read};

pub use drawing::Drawing;
pub use export::Export;
pub use formats::Format;
pub use problems::{Assumption, Cause, TopologyError, Warning};
use softib_subnet::Description;
pub use summary::Summary;
pub use toml_errors::toml_complaint;

/// Several times the dump of the largest subnet that can exist.
const MOST_MEBIBYTES: u64 = 256;

#[derive(Clone, Debug)]
pub struct Topology {
    pub format: Format,
    pub description: Description,
    /// What had to be assumed, in the order of the file. Only the first few of each kind are kept.
    pub warnings: Vec<Warning>,
}

impl Topology {
    /// `source` is `fat-tree:HOSTS`, or the path of a file in any of the formats.
    pub fn load(source: &str) -> Result<Self, TopologyError> {
        let failed = |cause| TopologyError { source_name: source.into(), line: None, cause };
        if let Some(hosts) = source.strip_prefix("fat-tree:") {
            let description = fat_tree::describe(hosts).map_err(failed)?;
            return Ok(Self { format: Format::FatTree, description, warnings: Vec::new() });
        }
        let bytes = read(source).map_err(|error| failed(Cause::Unreadable(error.to_string())))?;
        if bytes.len() as u64 > MOST_MEBIBYTES << 20 {
            return Err(failed(Cause::TooLarge { most_mebibytes: MOST_MEBIBYTES }));
        }
        Self::parse(source, &encoding_rs::UTF_8.decode(&bytes).0)
    }

    /// `source_name` is what messages call the text.
    pub fn parse(source_name: &str, text: &str) -> Result<Self, TopologyError> {
        let format = Format::of(text);
        let mut warnings = problems::Warnings::default();
        let description = formats::read(format, text, &mut warnings)
            .and_then(|draft| assemble::assemble(draft, &mut warnings))
            .map_err(|fault| fault.in_source(source_name))?;
        Ok(Self { format, description, warnings: warnings.in_source(source_name) })
    }
}

fn read(path: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take((MOST_MEBIBYTES << 20) + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
