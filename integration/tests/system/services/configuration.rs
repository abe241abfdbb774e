use serde_json::Value;
use softib_integration::Sandbox;

#[test]
fn the_file_sets_options_and_the_command_line_wins() {
    let sandbox = Sandbox::new();
    sandbox.write("lab.toml", "version = 1\ntopology = 'fat-tree:8'\nseed = 5\nisolate = true\n");
    let status: Value =
        sandbox.softib("run --config lab.toml --seed 6 -- softib status --json").succeeds().json();
    assert_eq!(
        (&status["hosts"], &status["seed"], &status["isolated"]),
        (&8.into(), &6.into(), &true.into())
    );
}

#[test]
fn the_file_binds_and_captures() {
    let sandbox = Sandbox::new();
    let keys = "link = 'roce'\nbind = '127.0.0.2'\nallow = ['127.0.0.0/8']\ncapture = 'lab.pcap'";
    sandbox.write("lab.toml", format!("version = 1\n{keys}\ncapture_filter = ['count=1']\n"));
    let script = "ip link set lo up; softib run --config lab.toml -- softib hosts";
    sandbox.program(["unshare", "-rn", "sh", "-ec", script]).succeeds().prints("host1 127.0.0.2\n");
    assert!(sandbox.path("lab.pcap").metadata().unwrap().len() > 0);
}

#[test]
fn a_bad_file_is_refused_before_anything_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("lab.toml", "version = 1\n\nisolated = true\n");
    let output = sandbox.softib("run --config lab.toml -- echo ran").fails();
    output.says("lab.toml:3: unknown key `isolated`; did you mean `isolate`?");
    assert_eq!(output.stdout, "");
    sandbox.softib("run --config missing.toml -- true").fails().says("cannot read missing.toml");
    sandbox.softib("run --config /dev/zero -- true").fails().says("more than 4194304 bytes");
}
