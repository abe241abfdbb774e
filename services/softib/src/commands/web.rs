//! `softib web`, and the process behind `softib up --web`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result};
use clap::Args;
use softib_observer::Observer;
use softib_runtime::{Location, environment};
use softib_supervisor::{OWNER_VARIABLE, processes};
use softib_web::Token;

#[derive(Args)]
pub struct Web {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Standard input is the listening socket
    #[arg(long, hide = true)]
    inherit: bool,
}

impl Web {
    pub fn run(self) -> Result<()> {
        let observer = Observer::attach(Location::current())?;
        let listener = if self.inherit {
            io::stdin().as_fd().try_clone_to_owned()?.into()
        } else {
            listen(self.port.unwrap_or(0))?
        };
        let token = Token::generate()?;
        writeln!(io::stdout(), "{}", softib_web::url(&listener, &token)?)?;
        Ok(softib_web::serve(observer, listener, token)?)
    }
}

pub fn listen(port: u16) -> Result<TcpListener> {
    softib_web::listen(port).with_context(|| format!("cannot listen on port {port}"))
}

/// Serves the page from a process that ends with the fabric, and returns the page's address.
pub fn serve_in_background(location: &Location, listener: TcpListener) -> Result<String> {
    let mut server = processes::this_program()
        .args(["web", "--inherit"])
        .envs([environment::FABRIC, OWNER_VARIABLE].map(|name| (name, location.directory())))
        .current_dir("/")
        .process_group(0)
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let url = server.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    Ok(url.context("the page's server did not start; `softib web` says why")??)
}
