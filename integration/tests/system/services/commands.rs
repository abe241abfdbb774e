use softib_integration::{Fabric, Sandbox, Signal, pair, run};

/// Serves one TCP connection; given a host, makes one and fails with the status that follows it.
const ECHO: &str = r#"
import os, socket, sys
status, *server = sys.argv[1:]
if server:
    with socket.create_connection(("127.73.0.1", 4000)) as connection:
        print("client of", server[0], "heard", connection.makefile().read())
    sys.exit(int(status))
with socket.create_server(("127.73.0.1", 4000)) as listener:
    listener.accept()[0].sendall(os.environ["SOFTIB_HOST"].encode())
    print("served")
"#;

#[test]
fn run_gives_its_commands_status() {
    assert_eq!(run("", ["sh", "-c", "exit 42"]).finish().status.code(), Some(42));
    assert_eq!(run("", ["sh", "-c", "kill -USR1 $$"]).finish().status.code(), Some(138));
    let missing = run("", "no-such-program").finish();
    assert_eq!(missing.says("cannot run `no-such-program`").status.code(), Some(127));
}

#[test]
fn a_successful_run_adds_nothing_to_its_commands_input_and_output() {
    let mut cat = run("", "cat").spawn();
    cat.send("through\n");
    let output = cat.succeeds();
    assert_eq!((&*output.stdout, &*output.stderr), ("through\n", ""));
}

#[test]
fn run_works_when_child_signals_are_ignored() {
    let command = ["env", "--ignore-signal", "softib", "run", "--", "sh", "-c", "exit 3"];
    assert_eq!(Sandbox::new().program(command).finish().status.code(), Some(3));
}

#[test]
fn a_command_is_on_the_host_that_was_asked_for() {
    let script = "echo $SOFTIB_HOST; softib exec host1 -- printenv SOFTIB_HOST; softib hosts";
    let output = run("--host HOST2", ["sh", "-ec", script]).succeeds();
    assert_eq!(output.stdout, "host2\nhost1\nhost1 127.73.0.1\nhost2 127.73.0.2\n");
    run("--host hots2", "true").fails().says("no host `hots2`; did you mean `host2`?");
}

#[test]
fn exec_becomes_its_command() {
    let fabric = Fabric::start("");
    let shell = fabric.shell("host2", "echo $$").spawn();
    let pid = shell.pid();
    assert_eq!(shell.succeeds().stdout, format!("{pid}\n"));
}

#[test]
fn commands_say_when_there_is_no_fabric() {
    let sandbox = Sandbox::new();
    for command in ["status", "hosts", "why", "wait 1", "restart hca", "exec host1 -- true"] {
        sandbox.softib(command).fails().says("no fabric is running").says("softib up");
    }
}

#[test]
fn pair_starts_the_client_once_the_server_listens() {
    let output = pair("", ["python3", "-c", ECHO, "0"]).succeeds();
    assert_eq!(output.stdout, "client of host1 heard host1\nserved\n");
    assert_eq!(pair("", ["python3", "-c", ECHO, "9"]).finish().status.code(), Some(9));
}

#[test]
fn pair_fails_when_the_server_never_listens() {
    pair("", "true").fails().says("ended before it listened");
}

#[test]
fn isolated_fabrics_share_no_ports() {
    let fabrics = [Fabric::start(""), Fabric::start("")];
    let servers = fabrics.each_ref().map(|fabric| {
        fabric.softib("wait --timeout 0 4000").fails().says("nothing listens on 4000");
        let server = fabric.exec("host1", ["python3", "-c", ECHO, "0"]).spawn();
        fabric.wait_for_listener("host1:4000");
        fabric.softib("wait --timeout 0 host2:4000").fails();
        server
    });
    for (fabric, server) in fabrics.iter().zip(servers) {
        fabric
            .exec("host2", ["python3", "-c", ECHO, "0", "host1"])
            .succeeds()
            .prints("heard host1");
        server.succeeds();
    }
}

#[test]
fn an_isolated_network_lists_the_hosts_addresses() {
    run("", "ip addr").succeeds().prints("inet 127.0.0.1/8").prints("inet 127.73.0.2/32");
}

#[test]
fn a_failed_run_prints_its_explanations() {
    let output = run("", ["sh", "-c", "softib restart hca; exit 1"]).fails();
    output.says("warning[service-restarted]: the hca server was ended on request");
}

#[test]
fn why_follows_new_explanations() {
    let fabric = Fabric::start("");
    let mut follower = fabric.softib("why --follow --json").spawn();
    fabric.kill("hca");
    follower.wait_for_output(r#""rule":"service-restarted""#);
    follower.signal(Signal::TERM);
    assert_eq!(follower.finish().stdout.matches("service-restarted").count(), 1);
}
