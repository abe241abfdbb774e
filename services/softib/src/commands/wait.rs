//! `softib wait`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::exec::enter_current_fabric;
use super::find_host;
use crate::listeners;

pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct Wait {
    /// Without a host, any will do
    #[arg(value_name = "[HOST:]PORT")]
    place: String,
    /// Fail after this long [default: never]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
}

impl Wait {
    pub fn run(self) -> Result<()> {
        let (host, port) =
            self.place.rsplit_once(':').map_or((None, &*self.place), |it| (Some(it.0), it.1));
        let port =
            port.parse().ok().with_context(|| format!("`{port}` is not a port from 0 to 65535"))?;
        let location = enter_current_fabric()?;
        let host = host.map(|name| find_host(&location.hosts()?, name)).transpose()?;
        let start = Instant::now();
        while !listeners::at(&location, host.as_ref(), port) {
            location.status()?;
            let in_time = self.timeout.is_none_or(|seconds| start.elapsed().as_secs() < seconds);
            ensure!(in_time, "nothing listens on {}", self.place);
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}
