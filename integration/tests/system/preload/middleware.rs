//! UCX, and Open MPI on top of it, with every transport but the verbs ones turned off.

use softib_integration::{Fabric, pair};

use super::compile;

/// `rc_verbs` connects its endpoints through `ud_verbs`.
const RELIABLE: &str = "rc_verbs,ud_verbs";

#[track_caller]
fn ucx_perftest(options: &str, transports: &str, test: &str) {
    let command = format!("ucx_perftest -t {test} -n 50 -w 5");
    let output = pair(options, format!("env UCX_TLS={transports} {command}")).succeeds();
    let result = output.stdout.lines().find_map(|line| line.strip_prefix("Final:"));
    assert_eq!(
        result.and_then(|line| line.split_whitespace().next()),
        Some("50"),
        "{}",
        output.stdout
    );
}

#[track_caller]
fn tag_put_and_get(transports: &str) {
    for test in ["tag_lat -s 8", "tag_bw -s 100000", "ucp_put_bw -s 20000", "ucp_get -s 20000"] {
        ucx_perftest("", transports, test);
    }
}

#[test]
fn ucx_runs_over_rc_verbs() {
    tag_put_and_get(RELIABLE);
    ucx_perftest("", RELIABLE, "put_lat -x rc_verbs -d softib0:1");
}

#[test]
fn ucx_runs_over_ud_verbs() {
    tag_put_and_get("ud_verbs");
}

#[test]
fn ucx_runs_over_roce() {
    ucx_perftest("--link roce", RELIABLE, "tag_bw -s 100000");
}

/// The `mpirun` line of the manual.
fn documented_mpirun() -> &'static str {
    let manual = include_str!("../../../../docs/unchanged-programs.md");
    let from_command = &manual[manual.find("mpirun --host").unwrap()..];
    from_command.split("\n\n").next().unwrap()
}

#[test]
fn the_documented_mpirun_line_runs_across_four_hosts() {
    let fabric = Fabric::start("--topology fat-tree:4");
    let flags = fabric.program("mpicc --showme:compile").succeeds().stdout
        + &fabric.program("mpicc --showme:link").succeeds().stdout;
    compile(&fabric, "ring", &flags);
    let output = fabric.shell("host1", documented_mpirun()).succeeds();
    for rank in 0..4 {
        output.prints(&format!("rank {rank} on host{}: sum 6\n", rank + 1));
    }
}
