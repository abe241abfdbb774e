//! `softib capture`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_runtime::Location;

use crate::options::capture;
use crate::signals::Signals;
use crate::text;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Capture {
    /// A pcap file for Wireshark, or - for standard output
    file: PathBuf,
    /// host=NAME, qp=NUMBER, operation=NAME, mad-class=NUMBER or count=PACKETS; commas mean "or"
    filter: Vec<String>,
}

impl Capture {
    /// Ends on a signal, with the fabric, or when the count is reached.
    pub fn run(self) -> Result<()> {
        let location = Location::current();
        let filter = softib_faults::capture_filter(&self.filter, &location.hosts()?)?;
        let file = capture::open(&self.file)?;
        let signals = Signals::take();
        let running = location.capture(file, filter)?;
        text::say(format_args!("capturing to {}", self.file.display()));
        let has_ended = || {
            poll(&mut [PollFd::new(&running, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
        };
        while signals.wait(CHECK_INTERVAL).is_none() && !has_ended() {}
        let summary = running.finish()?;
        ensure!(summary.failure.is_none(), "{summary}");
        text::say(summary);
        Ok(())
    }
}
