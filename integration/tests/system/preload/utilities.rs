//! The programs of `ibverbs-utils`.

use softib_integration::{Fabric, Output, pair, run, wait_until};

#[test]
fn ibv_devices_and_ibv_devinfo_describe_the_adapter() {
    run("", "ibv_devices").succeeds().prints("softib0");
    let details = run("", "ibv_devinfo -v").succeeds();
    details
        .prints("PORT_ACTIVE")
        .prints("InfiniBand")
        .prints("fe80:")
        .prints("XRC")
        .prints("ODP_SUPPORT_IMPLICIT");
    run("--link roce", "ibv_devinfo -v")
        .succeeds()
        .prints("Ethernet")
        .prints("::ffff:127.")
        .prints("RoCE v2");
}

/// With `-c` a pingpong checks its data, but only prints what it finds wrong.
#[track_caller]
pub fn pingpong(options: &str, command: &str) {
    let mut runs = (0..5).map(|_| pair(options, format!("{command} -n 100")).finish());
    let output = runs.find(|run| !outlived_its_peer(command, run)).expect("a run ends in time");
    assert!(output.status.success(), "{output}");
    let both_ends = output.stdout + &output.stderr;
    assert_eq!(both_ends.matches("100 iters in").count(), 2, "{both_ends}");
    assert!(!both_ends.contains("invalid data"), "{both_ends}");
}

/// A race of `ibv_srq_pingpong`'s own. An end may still send when its peer has counted enough and
/// left. If it is then held up for half a second, it polls the failures of those sends.
fn outlived_its_peer(command: &str, run: &Output) -> bool {
    command.starts_with("ibv_srq_pingpong")
        && run.stdout.contains("100 iters in")
        && run.stderr.contains("Failed status transport retry counter exceeded")
}

#[test]
fn pingpongs_poll_or_sleep_on_every_transport() {
    for transport in ["rc", "uc", "ud", "srq"] {
        pingpong("", &format!("ibv_{transport}_pingpong -c"));
        pingpong("", &format!("ibv_{transport}_pingpong -c -e"));
    }
}

/// What both ends printed, unless the program has lost a race of its own. Its server sends without
/// waiting for the client to reach RTR. If that takes half a second, the send fails unnoticed and
/// both ends wait for ever.
fn xrc_pingpong(options: &str) -> Option<[Output; 2]> {
    let (fabric, command) = (Fabric::start(""), format!("ibv_xsrq_pingpong -n 100 {options}"));
    let server = fabric.exec("host1", &command).spawn();
    fabric.wait_for_listener("18515");
    let mut client = fabric.exec("host2", &command).arg("host1").spawn();
    let sent_too_early =
        || fabric.explanations().iter().any(|it| it.text.contains("is not ready to receive"));
    wait_until("the client to end", || !client.is_running() || sent_too_early());
    (!client.is_running()).then(|| [client.succeeds(), server.succeeds()])
}

#[test]
fn the_xrc_pingpong_polls_or_sleeps() {
    for options in ["", "-e"] {
        let ends = (0..5).find_map(|_| xrc_pingpong(options));
        for output in ends.expect("the client was never ready in time") {
            output.prints("success");
        }
    }
}

#[test]
fn pingpongs_run_over_roce() {
    for transport in ["rc", "uc", "ud", "srq"] {
        pingpong("--link roce", &format!("ibv_{transport}_pingpong -c -g 0"));
    }
}

#[test]
fn rc_pingpong_runs_with_builders_timestamps_and_on_demand_paging() {
    for options in ["-N", "-t", "-o", "-o -P", "-O", "-s 1", "-s 1000000"] {
        pingpong("", &format!("ibv_rc_pingpong -c {options}"));
    }
}

#[test]
fn adapters_come_and_go_and_ibv_asyncwatch_is_told() {
    let fabric = Fabric::start("");
    let listing =
        || fabric.shell("host1", "ls /sys/class/infiniband; ibv_devices").succeeds().stdout;
    fabric.softib("device add host1 extra").succeeds();
    assert_eq!(listing().matches("extra").count(), 2);
    let mut watcher = fabric.exec("host1", "ibv_asyncwatch -d extra").spawn();
    watcher.wait_for_output("async event FD");
    fabric.softib("device remove --force host1 extra").succeeds();
    watcher.wait_for_output("IBV_EVENT_DEVICE_FATAL");
    assert!(!listing().contains("extra"));
}
