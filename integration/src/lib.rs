//! The harness of the system tests. It runs the `softib` of the test's own target directory.
//!
//! ```no_run
//! use softib_integration::{Fabric, pair};
//!
//! pair("", "ibv_rc_pingpong -c").succeeds().prints("iters in");
//!
//! let fabric = Fabric::start("--link roce");
//! let killer = fabric.keep_killing(&["hca"]);
//! let server = fabric.exec("host1", "ibv_rc_pingpong -g 0").spawn();
//! fabric.wait_for_listener("18515");
//! fabric.exec("host2", "ibv_rc_pingpong -g 0 host1").succeeds();
//! server.succeeds();
//! killer.stop();
//! ```
//!
//! When the tests run as root, programs run as `nobody`. Everything panics on failure, with what
//! the programs printed and what the fabric has to say.

mod fabric;
mod killer;
mod program;
mod sandbox;

use std::time::{Duration, Instant};

pub use fabric::{Explanation, Fabric, ServiceStatus};
pub use killer::Killer;
pub use program::{Output, Program, Running, Words};
pub use rustix::process::Signal;
pub use sandbox::{Sandbox, softib_binary};

/// Nothing is this slow unless it hangs, even on a crowded machine.
pub const DEADLINE: Duration = Duration::from_secs(180);

/// Names an adapter of the machine, which every [`Fabric::for_this_process`] then drives.
pub const DEVICE_VARIABLE: &str = "SOFTIB_TEST_DEVICE";
/// Stands for an adapter that is itself simulated, by an outer fabric.
pub const SIMULATED_DEVICE: &str = "softib0";

pub fn device_under_test() -> Option<String> {
    std::env::var(DEVICE_VARIABLE).ok().filter(|name| !name.is_empty())
}

/// `softib run --isolate OPTIONS -- COMMAND`.
pub fn run(options: impl Words, command: impl Words) -> Program {
    Sandbox::new().softib("run --isolate").args(options).arg("--").args(command)
}

/// `softib pair --isolate OPTIONS -- COMMAND`.
pub fn pair(options: impl Words, command: impl Words) -> Program {
    Sandbox::new().softib("pair --isolate").args(options).arg("--").args(command)
}

/// Tries until `attempt` yields something; `what` names it if that never happens.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    poll(DEADLINE, attempt).unwrap_or_else(|| panic!("waited {DEADLINE:?} in vain for {what}"))
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

fn poll<T>(patience: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        match attempt() {
            None if elapsed < patience => {}
            outcome => return outcome,
        }
        std::thread::sleep(
            (elapsed / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}

/// Sends `signal` to a process of the test's own, and says whether it was still there.
pub fn signal(pid: u32, signal: Signal) -> bool {
    rustix::process::Pid::from_raw(pid.cast_signed())
        .is_some_and(|pid| rustix::process::kill_process(pid, signal).is_ok())
}

/// Whether the process exists and has not ended.
pub fn is_alive(pid: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut statuses =
        threads.filter_map(|it| std::fs::read_to_string(it.path().join("status")).ok());
    statuses.any(|status| !status.contains("State:\tZ") && !status.contains("State:\tX"))
}
