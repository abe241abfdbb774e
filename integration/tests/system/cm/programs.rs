//! The programs of rdma-core and perftest, unchanged.

use softib_integration::{Fabric, Output, pair};

use super::rig::{LINKS, pattern, start_opensm};

/// Runs the server on `host1` and the client on `host2`, and returns what the client printed.
fn serve(fabric: &Fabric, port: &str, server: &str, client: &str) -> Output {
    let server = fabric.exec("host1", server).spawn();
    fabric.wait_for_listener(port);
    let output = fabric.exec("host2", client).succeeds();
    server.succeeds();
    output
}

fn on_both_links(port: &str, server: &str, client: &str, prints: &str) {
    for link in LINKS {
        serve(&Fabric::start(link), port, server, client).prints(prints);
    }
}

#[test]
fn rping_validates_its_data() {
    on_both_links("7174", "rping -s -V -C 5", "rping -c -a host1 -V -v -C 5", "rdma-ping-4:");
}

#[test]
fn rping_moves_its_own_queue_pair_over_ipv6() {
    let client = "rping -c -q -a ::ffff:127.73.0.1 -V -v -C 2";
    serve(&Fabric::start(""), "7174", "rping -s -q -a :: -V -C 2", client).prints("rdma-ping-1:");
}

#[test]
fn ucmatose_makes_several_connections() {
    let options = "-c 4 -C 3 -t 8 -a 14";
    let client = format!("ucmatose -s host1 {options}");
    on_both_links("7471", &format!("ucmatose {options}"), &client, "data transfers complete");
}

#[test]
fn ucmatose_migrates_its_identifiers() {
    let output = serve(&Fabric::start(""), "7471", "ucmatose -m", "ucmatose -m -s host1");
    output.prints("migrating to new event channel").prints("return status 0");
}

#[test]
fn ucmatose_connects_by_gid() {
    let fabric = Fabric::start("");
    let gid = fabric.exec("host1", "cat /sys/class/infiniband/softib0/ports/1/gids/0").succeeds();
    let gid = gid.stdout.trim();
    let [server, client] = ["-b", "-s"].map(|flag| format!("ucmatose -f gid -P ib {flag} {gid}"));
    serve(&fabric, "7471", &server, &client).prints("data transfers complete");
}

#[test]
fn udaddy_exchanges_datagrams() {
    on_both_links("7174", "udaddy -c 2", "udaddy -c 2 -s host1", "data transfers complete");
}

/// The program sends once, three seconds after joining, and its receiver waits for ever.
#[test]
fn mckey_reaches_a_group() {
    let fabric = Fabric::start("");
    let mut receiver = fabric.exec("host1", "stdbuf -oL mckey -m 239.1.2.3").spawn();
    receiver.wait_for_output("joined dgid: ff12:4001:ffff::f01:203");
    softib_integration::wait_until("the receiver to end", || {
        fabric.exec("host2", "mckey -s -m 239.1.2.3").succeeds();
        !receiver.is_running()
    });
    receiver.succeeds().prints("data transfers complete");
}

#[test]
fn rdma_server_and_client_exchange_a_message() {
    on_both_links("7471", "rdma_server", "rdma_client -s host1", "end 0");
}

#[test]
fn rdma_xserver_and_xclient_connect_reliably_and_by_xrc() {
    let fabric = Fabric::start("");
    for kind in ["r", "x"] {
        let client = format!("rdma_xclient -s host1 -c {kind}");
        serve(&fabric, "7471", &format!("rdma_xserver -c {kind}"), &client).prints("end 0");
    }
}

#[test]
fn rstream_verifies_its_data() {
    let server = "rstream -T v -S 70000 -C 5 -I 2";
    on_both_links("7471", server, &format!("{server} -s host1"), "custom");
}

#[test]
fn riostream_verifies_its_data() {
    let server = "riostream -T v -S 5000 -C 5 -I 2";
    serve(&Fabric::start(""), "7471", server, &format!("{server} -s host1")).prints("custom");
}

/// Its echo test is left out. That repeats a message after a millisecond, from a buffer which late
/// answers overwrite, so it never ends once the repeats have overrun a server that was held up.
#[test]
fn udpong_streams_and_is_answered() {
    let fabric = Fabric::start("");
    let _server = fabric.exec("host1", "udpong -b host1").spawn();
    softib_integration::wait_until("the server's socket", || {
        fabric.exec("host1", "ss -Huln").succeeds().stdout.contains(":7174")
    });
    fabric.exec("host2", "udpong -s host1 -C 20 -S 100").succeeds().prints("custom");
}

#[test]
fn rcopy_delivers_an_identical_file() {
    let fabric = Fabric::start("");
    let content = pattern(3 << 20);
    let (source, copy) = (fabric.write("source", &content), fabric.path("copy"));
    let _server = fabric.exec("host1", "rcopy").spawn();
    fabric.wait_for_listener("7427");
    fabric.exec("host2", format!("rcopy {source} host1:{}", copy.display())).succeeds();
    assert!(std::fs::read(copy).unwrap() == content);
}

#[test]
fn perftest_connects_through_rdma_cm() {
    for (link, test) in [
        ("ib", "ib_write_bw -q 2"),
        ("ib", "ib_read_lat"),
        ("ib", "ib_send_bw -c UD -s 1000"),
        ("roce", "ib_send_lat"),
    ] {
        // perftest's server listens a second time without waiting for that before its client
        // connects, so on a busy machine the client can come too early. Then nobody listens
        // for its connection, or for its lookup of a datagram service.
        let nobody_listens = ["REJECTED; error: 8.", "UNREACHABLE; error: 1."];
        let attempt = || pair(format!("--link {link}"), format!("{test} -R -F -n 20")).finish();
        let came_too_early =
            |output: &Output| nobody_listens.iter().any(|it| output.stderr.contains(it));
        let output = std::iter::repeat_with(attempt).take(10).find(|it| !came_too_early(it));
        let output = output.expect("the server never listened in time");
        assert!(output.prints("#iterations").status.success(), "{output}");
    }
}

#[test]
fn cmtime_makes_and_ends_many_connections() {
    let fabric = Fabric::start("");
    let _server = fabric.exec("host1", "cmtime -c 50").spawn();
    fabric.wait_for_listener("7471");
    let output = fabric.exec("host2", "cmtime -c 50 -s host1").succeeds();
    assert!(!output.prints("destroy").stdout.contains("error"), "{output}");
}

#[test]
fn paths_come_from_opensm_too() {
    let fabric = Fabric::start("--sm none");
    let _opensm = start_opensm(&fabric);
    serve(&fabric, "7174", "rping -s -V -C 2", "rping -c -a host1 -V -v -C 2")
        .prints("rdma-ping-1:");
}

#[test]
fn the_pyverbs_suites_connection_tests_pass() {
    for link in ["ib", "roce"] {
        let passed = crate::preload::pyverbs::run_suite(link, "test_rdmacm");
        assert!(passed.len() >= 10, "on {link} only these ran and passed: {passed:?}");
    }
}
