//! `softib fault` and `--faults`.

use serde_json::{Value, json};
use softib_integration::{Fabric, Sandbox};

#[test]
fn faults_are_added_listed_and_cleared() {
    let fabric = Fabric::start("--seed 5");
    assert_eq!(fabric.softib("fault down link=host2").succeeds().stdout, "1\n");
    fabric.softib("fault drop chance=5% after=1h").succeeds().prints("2").says("--seed 5");
    fabric.exec("host2", "ibv_devinfo").succeeds().prints("PORT_DOWN");
    let expected = json!([
        {"id": 1, "fault": "down link=host2", "state": "active", "matches": null, "hits": 1},
        {"id": 2, "fault": "drop chance=5% after=1h", "state": "waiting", "matches": 0, "hits": 0},
    ]);
    assert_eq!(fabric.softib("fault list --json").succeeds().json::<Value>(), expected);

    fabric.softib("fault clear 1").succeeds();
    assert!(!fabric.exec("host2", "ibv_devinfo").succeeds().stdout.contains("PORT_DOWN"));
    assert!(!fabric.softib("fault list").succeeds().prints("waiting").stdout.contains("down"));
    fabric.softib("fault clear 1").fails().says("there is no fault 1");
    fabric.softib("fault drop host=hots1").fails().says("did you mean `host1`?");
    fabric.softib("fault clear").succeeds();
    assert_eq!(fabric.softib("fault list --json").succeeds().json::<Value>(), json!([]));
}

#[test]
fn a_stock_program_finishes_under_a_plan_and_the_seed_is_told() {
    let sandbox = Sandbox::new();
    // The last acknowledgement could not be repeated, since the program does not wait for that.
    let plan = "version = 1\n[[fault]]\nkind = 'drop'\noperation = 'send'\nchance = '2%'\n[[fault]]\nkind = 'duplicate'\nchance = 0.1\n";
    sandbox.write("plan.toml", plan);
    let pair =
        sandbox.softib("pair --isolate --seed 3 --faults plan.toml -- ibv_rc_pingpong -c -n 30");
    pair.succeeds().prints("30 iters").says("`--seed 3` repeats");
}

#[test]
fn a_failed_run_shows_the_fault_that_made_it_fail() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "plan.toml",
        "version = 1\n[[fault]]\nkind = 'fail-verb'\nverb = 'ibv_create_cq'\nerrno = 'ENOMEM'\n",
    );
    sandbox.write("fabric.toml", "version = 1\nfaults = 'plan.toml'\n");
    let output = sandbox.softib("run --isolate --config fabric.toml -- ibv_rc_pingpong").fails();
    output.says("Couldn't create CQ").says("an injected fault fails this call with errno 12");
}

#[test]
fn a_bad_plan_is_refused_before_anything_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("plan.toml", "version = 1\n\n[[fault]]\nkind = 'down'\nlink = 'swich1/1'\n");
    let output = sandbox.softib("run --faults plan.toml -- echo started").fails();
    assert_eq!(output.says("plan.toml:5:").says("did you mean `switch1`?").stdout, "");
}
