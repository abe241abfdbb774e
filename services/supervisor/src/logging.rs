//! The log that `$SOFTIB_LOG` asks for, on standard error.

use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const VARIABLE: &str = "SOFTIB_LOG";

pub(crate) fn start() -> softib_runtime::Outcome {
    let Some(filter) = std::env::var(VARIABLE).ok().filter(|it| !it.is_empty()) else {
        return Ok(());
    };
    let targets: Targets = filter.parse().map_err(|error| format!("${VARIABLE}: {error}"))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    Ok(tracing_subscriber::registry().with(targets).with(lines).try_init()?)
}
