//! RoCEv2 on the wire: two fabrics in two network namespaces, joined by a veth pair.

mod failures;
mod packets;

use softib_integration::{Output, Program, Sandbox};

const SERVER: &str = "10.77.0.1";
const LOSS: &str = "softib fault drop chance=2%";

fn two_machines(sandbox: &Sandbox, port: u16, server: &str, client: &str) -> Program {
    let script = sandbox.write("two-machines", include_str!("../../../../scripts/two-machines"));
    sandbox.program(["sh", &script, &port.to_string(), server, client])
}

/// The command that runs `source`, which may import `roce`.
fn python(sandbox: &Sandbox, source: &str) -> String {
    sandbox.write("roce.py", include_str!("roce.py"));
    format!("env -u LD_PRELOAD python3 {}", sandbox.write("program.py", source))
}

#[track_caller]
fn run(port: u16, server: &str, client: &str) -> Output {
    two_machines(&Sandbox::new(), port, server, client).succeeds()
}

/// `before` runs on the first machine.
#[track_caller]
fn perftest(before: &str, test: &str) -> Output {
    let test = format!("{test} -F -x 1");
    let output = run(18515, &format!("{before}\n{test}"), &format!("{test} {SERVER}"));
    output.prints("#iterations");
    output
}

#[track_caller]
fn rping(before: &str, count: u32) {
    let rping = format!("rping -V -S 20000 -C {count} -a {SERVER}");
    let client = format!("{rping} -c -v | cut -c 1-30");
    run(7174, &format!("{before}\n{rping} -s"), &client)
        .prints(&format!("rdma-ping-{}:", count - 1));
}

#[track_caller]
fn dapltest(before: &str) {
    let common = "-n 20000 -D softib";
    let transactions = "-i 10 -V client SR 4000 2 server RW 1024 3 server SR 200 1 client SR 8 1";
    let client = format!(
        "dapltest -T T -s {SERVER} {common} {transactions}\ndapltest -T Q -s {SERVER} {common}"
    );
    let output = run(20000, &format!("{before}\ndapltest -T S {common}"), &client);
    let text = format!("{}{}", output.stdout, output.stderr).to_lowercase();
    assert!(text.contains("stats") && !text.contains("fail"), "{output}");
}

#[test]
fn perftest_runs_each_operation_and_transport() {
    for test in [
        "ib_write_bw -n 50",
        "ib_read_bw -n 50",
        "ib_atomic_lat -n 20",
        "ib_send_lat -n 20 -c UC",
        "ib_send_lat -n 20 -c UD",
        "ib_send_lat -n 20 -c XRC",
    ] {
        perftest("", test);
    }
}

#[test]
fn the_unreliable_transports_carry_checked_data() {
    for test in ["ibv_uc_pingpong -s 10000", "ibv_ud_pingpong -s 1024"] {
        let test = format!("{test} -g 1 -c -e -n 20");
        let output = run(18515, &test, &format!("{test} {SERVER}"));
        assert_eq!(output.stdout.matches("20 iters in").count(), 2, "{output}");
        assert!(!output.stdout.contains("invalid data"), "{output}");
    }
}

#[test]
fn xrc_carries_each_operation() {
    for test in ["ib_write_bw", "ib_read_bw", "ib_atomic_bw"] {
        perftest("", &format!("{test} -n 20 -c XRC"));
    }
}

#[test]
fn ipv6_carries_a_connection_and_its_data() {
    let rping = "rping -V -S 20000 -C 3 -a fd77::1";
    let (server, client) = (format!("{rping} -s"), format!("{rping} -c -v | cut -c 1-30"));
    let run = two_machines(&Sandbox::new(), 7174, &server, &client).env("NETWORK", "fd77::");
    run.succeeds().prints("rdma-ping-2:");
}

#[test]
#[ignore = "its losses depend on timing, so no seed repeats a run"]
fn perftest_runs_under_loss() {
    perftest(LOSS, "ib_write_bw -n 50");
    perftest(LOSS, "ib_read_bw -n 20");
}

#[test]
fn rping_validates_its_data() {
    rping("", 10);
}

#[test]
#[ignore = "its losses depend on timing, so no seed repeats a run"]
fn rping_validates_its_data_under_loss_and_replay() {
    rping(&format!("{LOSS}\nsoftib fault duplicate chance=10%"), 5);
}

#[test]
fn a_packet_lost_in_the_middle_of_a_message_is_made_up_for() {
    let rping = format!("rping -V -S 60000 -C 2 -a {SERVER}");
    let (server, client) = (format!("{rping} -s"), format!("{rping} -c -v | cut -c 1-30"));
    let losing = |operation: &str, command: &str| {
        format!(
            "softib fault drop operation={operation} nth=20\n{command}\nsoftib fault list --json"
        )
    };
    // The server takes the responses to its reads, and the client the server's writes.
    for output in [
        run(7174, &losing("read", &server), &client),
        run(7174, &server, &losing("write", &client)),
    ] {
        output.prints("rdma-ping-1:");
        assert!(!output.prints("\"hits\":").stdout.contains("\"hits\":0"), "{output}");
    }
}

#[test]
fn dapltest_passes() {
    dapltest("");
}

#[test]
#[ignore = "its losses depend on timing, so no seed repeats a run"]
fn dapltest_passes_under_loss() {
    dapltest(LOSS);
}

#[test]
fn the_path_mtu_follows_the_links() {
    for (link, path) in [("1500", "1024"), ("9000", "4096")] {
        let test = "ib_write_bw -F -x 1 -n 5";
        let sandbox = Sandbox::new();
        let run = two_machines(&sandbox, 18515, test, &format!("{test} {SERVER}")).env("MTU", link);
        run.succeeds().prints(&format!(": {path}[B]"));
    }
}

#[test]
fn bad_datagrams_are_dropped_and_explained() {
    let sandbox = Sandbox::new();
    let sender = python(&sandbox, include_str!("bad_datagrams.py"));
    let rping = format!("rping -V -C 3 -a {SERVER}");
    let client = format!("ip address add 10.77.0.3/24 dev wire2\n{sender}\n{rping} -c -v");
    let server = format!("{rping} -s\nsoftib why\nsoftib status --json");
    let run = two_machines(&sandbox, 7174, &server, &client);
    let output = run.env("SERVER_OPTIONS", "--allow 10.77.0.2/32").succeeds();
    output.prints("rdma-ping-2:").prints("bad-datagram").prints("CRC").prints("0xabcdef");
    output.prints("from 10.77.0.3 was dropped: `--allow` does not list");
    assert!(!output.stdout.replace(' ', "").contains("\"restarts\":1"), "{output}");
}
