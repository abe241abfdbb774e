//! However a fabric ends, nothing of it stays behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use softib_integration::{Fabric, Running, Sandbox, Signal, is_alive, signal, wait_until};

/// Leaves a process in another session, prints it, itself and the status, and waits for input.
const SCRIPT: &str = "setsid sleep 1000 & echo $! $$; softib status --json; echo started; read _";

struct Run {
    sandbox: Sandbox,
    process: Running,
    supervisor: u32,
    /// The fabric's processes and the command's.
    others: Vec<u32>,
}

impl Run {
    fn start() -> Self {
        let sandbox = Sandbox::new();
        let mut process = sandbox.softib(["run", "--", "sh", "-c", SCRIPT]).spawn();
        process.wait_for_output("started");
        let output = process.stdout();
        let lines: Vec<_> = output.lines().collect();
        let mut others = processes(&serde_json::from_str(lines[1]).unwrap());
        others.extend(lines[0].split(' ').map(|pid| pid.parse::<u32>().unwrap()));
        Self { sandbox, process, supervisor: others[0], others }
    }

    /// Asserts that all is gone by the time that `run` has ended, and returns its status.
    fn ends_cleanly(mut self) -> Option<i32> {
        wait_until("`run` to end", || !self.process.is_running());
        assert!(is_gone(&self.sandbox, &self.others));
        self.process.finish().status.code()
    }
}

/// The supervisor first.
fn processes(status: &Value) -> Vec<u32> {
    let all = std::iter::once(status).chain(status["services"].as_array().unwrap());
    all.map(|it| it["pid"].as_u64().unwrap() as u32).collect()
}

fn is_gone(sandbox: &Sandbox, pids: &[u32]) -> bool {
    !pids.iter().copied().any(is_alive)
        && fs::read_dir(sandbox.directory()).unwrap().next().is_none()
}

#[test]
fn when_the_command_ends() {
    let mut run = Run::start();
    run.process.send("\n");
    assert_eq!(run.ends_cleanly(), Some(0));
}

#[test]
fn on_an_interrupt_to_the_process_group() {
    let mut run = Run::start();
    run.process.signal_group(Signal::INT);
    assert_eq!(run.ends_cleanly(), Some(130));
}

#[test]
fn when_run_is_told_to_terminate() {
    let mut run = Run::start();
    run.process.signal(Signal::TERM);
    assert_eq!(run.ends_cleanly(), Some(143));
}

#[test]
fn when_the_supervisor_is_killed() {
    let run = Run::start();
    signal(run.supervisor, Signal::KILL);
    assert_eq!(run.ends_cleanly(), Some(137));
}

#[test]
fn when_run_is_killed() {
    let mut run = Run::start();
    run.process.signal(Signal::KILL);
    wait_until("everything to go", || is_gone(&run.sandbox, &run.others));
}

/// Ends a lasting fabric even if the test fails.
pub struct Lasting(pub Sandbox);

impl Lasting {
    fn up(&self, options: &str) -> Vec<u32> {
        self.0.softib("up").args(options).succeeds();
        processes(&self.0.softib("status --json").succeeds().json())
    }
}

impl Drop for Lasting {
    fn drop(&mut self) {
        self.0.softib("down").finish();
    }
}

#[test]
fn a_lasting_fabric_runs_from_up_to_down() {
    let fabric = Lasting(Sandbox::new());
    let pids = fabric.up("--isolate");
    fabric.0.softib("up").fails().says("already running");
    fabric.0.softib("exec host2 -- ip addr").succeeds().prints("127.73.0.2/32");
    fabric.0.softib("down").succeeds();
    assert!(is_gone(&fabric.0, &pids[1..]));
    wait_until("the supervisor to go", || !is_alive(pids[0]));
}

#[test]
fn the_death_of_the_supervisor_is_a_fatal_event_to_a_stock_program() {
    let fabric = Lasting(Sandbox::new());
    fabric.up("");
    let status: Value = fabric.0.softib("status --json").succeeds().json();
    let mut watcher = fabric.0.softib("exec host1 -- ibv_asyncwatch").spawn();
    watcher.wait_for_output("async event FD");
    signal(status["pid"].as_u64().unwrap() as u32, Signal::KILL);
    assert_eq!(watcher.fails().stdout.matches("IBV_EVENT_DEVICE_FATAL").count(), 1);
}

#[test]
fn up_replaces_a_fabric_whose_supervisor_was_killed() {
    let fabric = Lasting(Sandbox::new());
    let pids = fabric.up("");
    signal(pids[0], Signal::KILL);
    wait_until("the servers to go", || !pids.iter().copied().any(is_alive));
    assert!(fabric.up("").into_iter().all(is_alive));
}

#[test]
fn a_fabric_may_have_a_path_too_long_for_a_socket_address() {
    let sandbox = Sandbox::new();
    let script =
        "mkdir $0; XDG_RUNTIME_DIR=$PWD/$0 softib run -- sh -ec 'softib status; ibv_devices'";
    let name = "long".repeat(40);
    sandbox.program(["sh", "-ec", script, &name]).succeeds().prints(&name).prints("softib0");
}

#[test]
fn a_fabric_is_closed_to_other_users() {
    let fabric = Fabric::for_this_process("");
    assert_eq!(fs::metadata(fabric.directory()).unwrap().permissions().mode() & 0o777, 0o700);
    // The root directory is always another user's, since programs are never run as root.
    Sandbox::new()
        .softib("exec host1 -- true")
        .env("SOFTIB_FABRIC", "/")
        .fails()
        .says("belongs to another user");
}

#[test]
#[ignore = "takes a while"]
fn thirty_two_isolated_runs_do_not_disturb_one_another() {
    let start = |_| softib_integration::pair("", "ibv_rc_pingpong -c -e -n 100").spawn();
    for run in (0..32).map(start).collect::<Vec<_>>() {
        run.succeeds().prints("100 iters in");
    }
}

#[test]
fn a_directory_with_other_files_is_left_alone() {
    let sandbox = Sandbox::new();
    let precious = sandbox.write("precious", "data");
    sandbox
        .softib("up")
        .env("SOFTIB_FABRIC", sandbox.directory())
        .fails()
        .says("holds other files");
    sandbox.softib("down").env("SOFTIB_FABRIC", sandbox.directory()).succeeds();
    assert_eq!(fs::read_to_string(precious).unwrap(), "data");
}
