//! `softib device`.

use softib_integration::{Fabric, wait_until};

#[test]
fn an_added_adapter_takes_the_profile_s_name_and_carries_data() {
    let fabric = Fabric::start("--profile connectx");
    assert_eq!(fabric.softib("device add host2 --ports 2").succeeds().stdout, "mlx5_1\n");
    let listed = fabric.softib("device list").succeeds().stdout;
    assert!(
        listed.lines().any(|line| line.starts_with("host2  mlx5_1") && line.ends_with(" 2")),
        "{listed}"
    );
    wait_until("the new ports to be active", || {
        let ports = fabric.exec("host2", "ibv_devinfo -d mlx5_1").succeeds().stdout;
        ports.matches("PORT_ACTIVE").count() == 2
    });

    let server = fabric.exec("host1", "ibv_rc_pingpong -c -n 20").spawn();
    fabric.wait_for_listener("18515");
    fabric.exec("host2", "ibv_rc_pingpong -c -n 20 -d mlx5_1 -i 2 host1").succeeds();
    server.succeeds();
}

#[test]
fn an_open_adapter_is_removed_only_by_force() {
    let fabric = Fabric::start("");
    let mut watcher = fabric.exec("host1", "stdbuf -oL ibv_asyncwatch").spawn();
    watcher.wait_for_output("async event FD");
    let refusal = fabric.softib("device remove host1 softib0").fails();
    refusal.says("softib0 is open in 1 context(s)").says("--force");

    fabric.softib("device remove host1 softib0 --force").succeeds();
    watcher.wait_for_output("IBV_EVENT_DEVICE_FATAL");
    let left: Vec<serde_json::Value> = fabric.softib("device list --json").succeeds().json();
    assert!(!left.is_empty() && left.iter().all(|adapter| adapter["host"] == "host2"), "{left:?}");
}

#[test]
fn a_mistake_is_refused_with_what_would_do() {
    let fabric = Fabric::start("");
    for (arguments, complaint) in [
        ("add hots1", "did you mean `host1`?"),
        ("add host1 softib0", "host1 already has a device softib0"),
        ("add host1 ../x", "is no device name"),
        ("add host1 --ports 9", "`ports` is 9"),
        ("remove host1 softib9", "did you mean `softib0`?"),
    ] {
        fabric.softib("device").args(arguments).fails().says(complaint);
    }
}
