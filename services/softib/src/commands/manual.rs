//! Shell completions and the manual page.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::Arguments;

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_interface(), "softib", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// One page, with a section for each subcommand.
pub fn page() -> Result<()> {
    let (mut softib, mut page) = (public_interface(), Vec::new());
    softib.build();
    let man = Man::new(softib.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    for command in softib.get_subcommands_mut() {
        writeln!(page, ".SH \"SOFTIB {}\"\n.nf", command.get_name().to_uppercase())?;
        for line in command.render_help().to_string().lines() {
            writeln!(page, "\\&{}", line.replace('\\', r"\e").replace('-', r"\-"))?;
        }
        writeln!(page, ".fi")?;
    }
    Ok(io::stdout().write_all(&page)?)
}

/// The generators would list hidden subcommands too.
fn public_interface() -> Command {
    let all = Arguments::command();
    Command::new("softib")
        .about(all.get_about().cloned().unwrap_or_default())
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_subcommand(true)
        .subcommand_required(true)
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}
