//! What one party does wrong stays with that party.

use std::os::fd::AsFd;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use serde_json::Value;
use softib_integration::{Fabric, Sandbox, Signal, wait_until};
use softib_sdk::Location;
use softib_sdk::protocol::{AddSegment, Hca, Open, Refusal};

use crate::sdk::rig::{RC, Rig};

#[test]
fn every_server_runs_under_a_system_call_filter() {
    let fabric = Fabric::start("");
    let filters = |pid: u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:"));
        count.unwrap().trim().parse::<u32>().unwrap()
    };
    for service in fabric.services() {
        assert_eq!(
            filters(service.pid.unwrap()),
            filters(fabric.supervisor_pid()) + 1,
            "{}",
            service.name
        );
    }
}

#[test]
#[ignore = "needs root, to be two users"]
fn another_user_cannot_attach() {
    assert!(rustix::process::geteuid().is_root(), "only root can run this test");
    let (ours, theirs) = (Fabric::for_this_process(""), Fabric::start(""));
    let stranger = Sandbox::new().softib("exec host1 -- ibv_devices");
    stranger.env("SOFTIB_FABRIC", ours.directory()).fails().says("belongs to another user");

    // File modes do not stop root, so this reaches the checks behind them.
    let refusal = softib_sdk::Fabric::at(Location::at(theirs.directory())).unwrap_err();
    assert!(refusal.to_string().contains("belongs to another user"), "{refusal}");
}

#[test]
fn a_client_that_floods_and_then_stalls_holds_up_nobody_else() {
    let fabric = Fabric::start("");
    let bystanders_get_through = |port: &str| {
        let command = format!("ibv_rc_pingpong -c -e -n 10 -p {port}");
        let server = fabric.exec("host1", &command).spawn();
        fabric.wait_for_listener(port);
        fabric.exec("host2", &command).arg("host1").succeeds().prints("10 iters in");
        server.succeeds();
    };
    let server = fabric.exec("host1", "ib_write_bw -D 3600").spawn();
    fabric.wait_for_listener("18515");
    let client = fabric.exec("host2", "ib_write_bw -D 3600 host1").spawn();
    wait_until("the flood", || {
        let queue_pairs: Vec<Value> = fabric.softib("ls --json").succeeds().json();
        queue_pairs.iter().any(|it| it["sends"] != 0)
    });
    bystanders_get_through("18516");
    let mut flooders = [server, client];
    flooders.iter_mut().for_each(|flooder| flooder.signal(Signal::STOP));
    bystanders_get_through("18517");
}

#[test]
fn memory_that_its_owner_could_shrink_is_refused() {
    let rig = Rig::new("");
    let [bystander, its_peer] = rig.pair(RC);
    let host = rig.host("host1");
    let connection = host.connect::<Hca>().unwrap();
    let adapter = host.adapter(None).unwrap().guid;
    connection.call(&Open { adapter }.into()).unwrap().decode().unwrap();

    let unsealed = memfd_create("unsealed", MemfdFlags::CLOEXEC).unwrap();
    ftruncate(&unsealed, 4096).unwrap();
    let add = AddSegment { bytes: 4096 }.into();
    let answer = connection.call_with(&add, &[unsealed.as_fd()], None).unwrap().reply.decode();
    assert!(matches!(answer, Err(Refusal::BadDescriptor { .. })), "{answer:?}");
    bystander.reaches(&its_peer);
}

#[test]
fn a_key_of_megabytes_is_refused_under_a_cap_on_memory() {
    let sandbox = Sandbox::new();
    let key = "x".repeat(4_000_000);
    sandbox.write("long.txt", format!("hca_id: a0\n{key}: 1\n"));
    let script = "ulimit -d 400000; softib run --profile ./long.txt -- true 2>&1 | tail -c 40";
    sandbox.program(["sh", "-c", script]).succeeds().prints("did you mean");
}

#[test]
fn endless_input_is_refused_under_a_cap_on_memory() {
    for (option, refusal) in [
        ("--topology /dev/zero", "256 MiB"),
        ("--topology fat-tree:4000000000", "fat-tree:4000000000"),
        ("--config /dev/zero", "more than 4194304 bytes"),
        ("--faults /dev/zero", "more than 4194304 bytes"),
        ("--profile /dev/zero", "more than 4194304 bytes"),
    ] {
        let script = format!("ulimit -d 800000; exec softib run {option} -- true");
        let output = Sandbox::new().program(["sh", "-c", &script]).fails();
        assert_eq!(output.says(refusal).status.code(), Some(1), "{output}");
    }
}
