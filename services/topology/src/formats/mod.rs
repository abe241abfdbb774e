//! The formats of topology files.

mod cursor;
mod net_file;
mod port_list;
mod toml_file;

use std::fmt;

use crate::draft::Draft;
use crate::problems::{Fault, Warnings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// The output of `ibnetdiscover`, plain or grouped, and ibsim's dialect of it.
    NetFile,
    /// The output of `ibnetdiscover -p`.
    PortList,
    Toml,
    FatTree,
}

impl Format {
    /// The first line that only one format can have decides. The file's name does not count.
    pub(crate) fn of(text: &str) -> Self {
        let telling = |(_, line): (usize, &str)| {
            [
                (Self::PortList, port_list::recognizes as fn(&str) -> bool),
                (Self::NetFile, net_file::recognizes),
                (Self::Toml, toml_file::recognizes),
            ]
            .into_iter()
            .find_map(|(format, recognizes)| recognizes(line).then_some(format))
        };
        lines(text).find_map(telling).unwrap_or(Self::NetFile)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NetFile => "ibnetdiscover or ibsim net file",
            Self::PortList => "ibnetdiscover -p",
            Self::Toml => "TOML",
            Self::FatTree => "generated fat tree",
        })
    }
}

pub(crate) fn read(format: Format, text: &str, warnings: &mut Warnings) -> Result<Draft, Fault> {
    match format {
        Format::PortList => port_list::read(text, warnings),
        Format::Toml => toml_file::read(text),
        Format::NetFile | Format::FatTree => net_file::read(text, warnings),
    }
}

/// The lines that are neither blank nor comments, trimmed, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let separator = if text.contains('\n') { '\n' } else { '\r' };
    let trimmed = text.split(separator).map(|line| line.trim_start_matches('\u{feff}').trim());
    (1..).zip(trimmed).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}
