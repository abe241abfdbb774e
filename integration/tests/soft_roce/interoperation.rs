//! Stock programs with one end on SoftIB and the other on Soft-RoCE, each way round.

use softib_integration::{Output, wait_until};

use super::Guest;

/// The addresses of the link's ends, and the entry of the guest's in its GID table.
struct Network {
    guest: &'static str,
    host: &'static str,
    guest_gid: &'static str,
}

const IPV4: Network = Network { guest: "10.77.0.1", host: "10.77.0.2", guest_gid: "1" };
const IPV6: Network = Network { guest: "fd77::1", host: "fd77::2", guest_gid: "2" };
const IS_LISTENING: &str =
    "ss -Hltn | grep -q :18515 || rdma resource show cm_id | grep -q 'state LISTEN'";

/// In the two commands, `SERVER` stands for the server's address and `GID` for the index of the
/// end's own GID. Returns the client's and the server's output of both runs.
fn each_way(network: &Network, options: &str, server: &str, client: &str) -> [[Output; 2]; 2] {
    let guest = Guest::take();
    let fill = |command: &str, server, gid| command.replace("SERVER", server).replace("GID", gid);
    let on_rxe = |command, server| guest.run(fill(command, server, network.guest_gid));
    let on_softib = |script: &str, server| {
        let run = format!("run --link roce --bind {} {options} -- sh -ec", network.host);
        guest.sandbox.softib(run).arg(fill(script, server, "1"))
    };

    let port = if server.starts_with("rping") { 7174 } else { 18515 };
    let script = format!("(softib wait {port}; echo listening) & exec {server}");
    let mut serving = on_softib(&script, network.host).spawn();
    serving.wait_for_output("listening");
    let softib_serves = [on_rxe(client, network.host).succeeds(), serving.succeeds()];

    let mut serving = on_rxe(server, network.guest).spawn();
    wait_until("the guest's server", || {
        !serving.is_running() || guest.run(["sh", "-c", IS_LISTENING]).finish().status.success()
    });
    [softib_serves, [on_softib(client, network.guest).succeeds(), serving.succeeds()]]
}

fn rping(network: &Network, options: &str) {
    let rping = "rping -V -S 20000 -C 10 -a SERVER";
    let (server, client) = (format!("{rping} -s"), format!("{rping} -c -v"));
    for [client, _] in each_way(network, options, &server, &client) {
        client.prints("rdma-ping-9:");
    }
}

fn pingpong(test: &str) {
    let test = format!("{test} -g GID -c -e -n 50");
    for output in each_way(&IPV4, "", &test, &format!("{test} SERVER")).iter().flatten() {
        assert!(!output.prints("50 iters in").stdout.contains("invalid data"), "{output}");
    }
}

/// Each of the transport's timeouts is a second, since the guest may be emulated.
fn perftest(options: &str, test: &str) {
    let test = format!("{test} -F -x GID -u 18");
    for [client, _] in each_way(&IPV4, options, &test, &format!("{test} SERVER")) {
        let figures = client.stdout.lines().skip_while(|line| !line.contains("#iterations")).nth(1);
        assert_eq!(figures.and_then(|line| line.split_whitespace().nth(1)), Some("50"), "{client}");
    }
}

#[test]
fn rping_validates_its_data() {
    rping(&IPV4, "");
}

#[test]
fn rping_validates_its_data_on_ipv6() {
    rping(&IPV6, "");
}

#[test]
fn rc_pingpong_checks_its_data() {
    pingpong("ibv_rc_pingpong -s 20000");
}

#[test]
fn ud_pingpong_checks_its_data() {
    pingpong("ibv_ud_pingpong -s 4096");
}

/// Nothing is sent twice, and Soft-RoCE checks each CRC exactly. So this passes only if every
/// packet of a run under segmentation offload has the identification that it was sealed with.
#[test]
fn uc_pingpong_checks_its_data() {
    pingpong("ibv_uc_pingpong -s 32768");
}

#[test]
fn perftest_writes() {
    perftest("", "ib_write_bw -n 50");
    perftest("", "ib_write_lat -n 50 -s 1001");
}

#[test]
fn perftest_reads() {
    perftest("", "ib_read_bw -n 50 -o 16");
    perftest("", "ib_read_lat -n 50 -o 16 -s 1001");
}

#[test]
fn perftest_does_atomics() {
    perftest("", "ib_atomic_bw -n 50 -o 16 -A FETCH_AND_ADD");
    perftest("", "ib_atomic_lat -n 50 -o 16 -A CMP_AND_SWAP");
}

#[test]
fn perftest_sends_over_rdma_cm() {
    perftest("", "ib_send_bw -n 50 -R");
}

#[test]
fn each_end_recovers_from_loss() {
    let plan = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&plan, "version = 1\n[[fault]]\nkind = 'drop'\nchance = '1%'\n").unwrap();
    let options = format!("--faults {}", plan.path().display());
    rping(&IPV4, &options);
    for test in ["ib_write_bw", "ib_read_bw -o 16", "ib_atomic_bw -o 16"] {
        perftest(&options, &format!("{test} -n 50"));
    }
}
