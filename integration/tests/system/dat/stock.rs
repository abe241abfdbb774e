//! Debian's DAT test programs between two hosts, on our provider and on the OpenFabrics ones.

use softib_integration::{Fabric, Output, Running};

const OURS: &str = "softib";
const RDMA_CM: &str = "ofa-v2-ib0";
const SOCKETS: &str = "ofa-v2-softib0-1";
const DATAGRAMS: &str = "ofa-v2-softib0-1u";

/// `dapltest`'s qualifier, which the sockets provider raises by 1,000 to get its TCP port.
const QUALIFIER: u16 = 20_000;
const DTEST_PORT: &str = "15828";

/// `dapltest` aligns segments to 256 bytes, yet expects those of an RDMA to be contiguous.
const TRANSACTIONS: &str = "-T T -i 10 -t 2 -w 2 -V client SR 4000 2 server RW 1024 3 \
    server SR 200 1 client RW 100 1 client SR 8 1 server RR 512 2 client RR 10 1 server SR 8 1";

/// `dapltest`'s server on `host1`, which its clients on `host2` reach through `provider`.
struct Dapltest<'a> {
    fabric: &'a Fabric,
    server: Running,
    provider: &'a str,
}

impl<'a> Dapltest<'a> {
    fn start(fabric: &'a Fabric, serving: &str, provider: &'a str) -> Self {
        let server =
            fabric.exec("host1", format!("dapltest -T S -n {QUALIFIER} -D {serving}")).spawn();
        let port = if serving == SOCKETS { QUALIFIER + 1000 } else { QUALIFIER };
        fabric.wait_for_listener(&port.to_string());
        Self { fabric, server, provider }
    }

    /// `test` begins with the four bytes `-T X`.
    #[track_caller]
    fn run(&self, test: &str) -> Output {
        let (kind, rest) = test.split_at(4);
        let command =
            format!("dapltest {kind} -s host1 -n {QUALIFIER} -D {} {rest}", self.provider);
        let output = self.fabric.exec("host2", command).succeeds();
        assert_clean(&output);
        output
    }

    #[track_caller]
    fn transactions(&self) {
        let output = self.run(TRANSACTIONS);
        let passed = ["----- Stats ---- : 2 threads, 2 EPs", "Test completed successfully"];
        assert!(passed.iter().any(|text| output.stdout.contains(text)), "{output}");
    }

    #[track_caller]
    fn performance(&self) {
        self.run("-T P -i 200 -p 16 -m p RW 4096 2").prints("raw: RW, 200, 4096, 2");
        self.run("-T P -i 200 -m b RR 64 1").prints("raw: RR, 200, 64, 1");
    }

    #[track_caller]
    fn quit(self) {
        self.run("-T Q");
        assert_clean(&self.server.succeeds());
    }
}

/// These programs exit with 0 after many a failure.
#[track_caller]
fn assert_clean(output: &Output) {
    let mut text = format!("{}{}", output.stdout, output.stderr).to_lowercase();
    // The OpenFabrics providers free a service point some time after they are asked to.
    if text.contains("ofa-v2") {
        text = text.replace("dat_ia_close (graceful) error", "");
    }
    assert!(
        !["fail", "error", "mismatch", "bad "].iter().any(|word| text.contains(word)),
        "{output}"
    );
}

fn dapltest(serving: &str, calling: &str) {
    let fabric = Fabric::start("");
    let dapltest = Dapltest::start(&fabric, serving, calling);
    dapltest.transactions();
    dapltest.performance();
    dapltest.quit();
}

#[test]
fn dapltest_passes() {
    dapltest(OURS, OURS);
}

#[test]
fn dapltest_passes_on_the_rdma_cm_provider() {
    dapltest(RDMA_CM, RDMA_CM);
}

#[test]
fn dapltest_passes_on_the_sockets_provider() {
    dapltest(SOCKETS, SOCKETS);
}

#[test]
fn the_rdma_cm_provider_connects_to_ours() {
    dapltest(OURS, RDMA_CM);
}

#[test]
fn ours_connects_to_the_rdma_cm_provider() {
    dapltest(RDMA_CM, OURS);
}

#[test]
fn dapltest_passes_while_the_servers_are_killed() {
    let fabric = Fabric::start("");
    let killer = fabric.keep_killing_all();
    let dapltest = Dapltest::start(&fabric, OURS, OURS);
    let before = killer.kills();
    while killer.kills() < before + 20 {
        dapltest.transactions();
    }
    dapltest.quit();
    killer.stop();
}

#[test]
fn dapltest_makes_many_objects_of_each_kind() {
    let output = Fabric::start("").exec("host1", "dapltest -T L -D softib -m 12").succeeds();
    for line in [
        "IAs opened: 12",
        "PZs created: 12",
        "CNOs created: 12",
        "EVDs created: 12",
        "EPs created: 12",
        "RSPs created: 12",
        "PSPs created: 12",
        "LMRs created: 12",
        "recv buffers posted per EP: 12",
    ] {
        output.prints(line);
    }
}

/// Runs a program of the `dtest` family, and returns what its server and its client printed.
///
/// These programs have races of their own, after which the pair is run again. `dtest` and `dtestx`
/// tell the client to connect before the server listens, and the two ends of `dtestx` keep in step
/// only by sleeping.
#[track_caller]
fn dtest(fabric: &Fabric, command: &str, port: &str) -> [Output; 2] {
    let keeps_step_by_sleeping = command.starts_with("dtestx");
    let mut lost = Vec::new();
    while lost.len() < 5 {
        let server = fabric.exec("host1", format!("{command} -s")).spawn();
        fabric.wait_for_listener(port);
        let client = fabric.exec("host2", format!("{command} -h host1")).finish();
        if client.stderr.contains("NON_PEER_REJECTED")
            || keeps_step_by_sleeping && !client.status.success()
        {
            lost.push(client.to_string());
            continue;
        }
        assert!(client.status.success(), "{client}");
        assert_clean(&client);
        let server = server.finish();
        if keeps_step_by_sleeping && !server.status.success() {
            lost.push(server.to_string());
            continue;
        }
        assert!(server.status.success(), "{server}");
        assert_clean(&server);
        return [server, client];
    }
    panic!("{command} failed every time:\n{}", lost.join("\n"));
}

#[track_caller]
fn dtest_prints(command: &str, port: &str, text: &str) {
    for output in dtest(&Fabric::start(""), command, port) {
        output.prints(text);
    }
}

#[test]
fn dtest_passes() {
    let outputs = dtest(&Fabric::start(""), "dtest -b 4096 -B 100 -P softib", DTEST_PORT);
    let mut fresh_reads = 0;
    for (output, [own, peer]) in outputs.iter().zip([["server", "client"], ["client", "server"]]) {
        output.prints(&format!("write buffer contains: {peer} RDMA write data...\n"));
        output.prints("Complete. PASSED");

        // Each end puts a new text in its buffer and reads its peer's without waiting for it. The
        // one that is ahead finds what it wrote there itself, or a text that is half replaced.
        let [old, new] =
            [format!("{own} RDMA write data..."), format!("{peer} RDMA read data...\0")];
        let (_, rest) = output.stdout.split_once("read buffer contains: ").unwrap();
        let read = rest.lines().next().unwrap().to_owned() + "\0";
        let mut choices = read.bytes().zip(old.bytes().zip(new.bytes()));
        let is_theirs = choices.all(|(byte, (old, new))| byte == old || byte == new);
        assert!(read.len() >= new.len() && is_theirs, "{output}");
        fresh_reads += u32::from(read == new);
    }
    assert_ne!(fresh_reads, 0, "both cannot be ahead:\n{}\n{}", outputs[0], outputs[1]);
}

#[test]
fn dtest_passes_with_a_notification_object_and_immediate_data() {
    dtest_prints("dtest -b 4096 -B 100 -P softib -c -w", DTEST_PORT, "Complete. PASSED");
}

#[test]
fn dtest_passes_on_the_openfabrics_providers() {
    std::thread::scope(|scope| {
        for provider in [RDMA_CM, SOCKETS, DATAGRAMS] {
            scope.spawn(move || {
                dtest_prints(
                    &format!("dtest -b 4096 -B 100 -P {provider}"),
                    DTEST_PORT,
                    "Complete. PASSED",
                )
            });
        }
    });
}

#[test]
fn dtestcm_passes() {
    dtest_prints("dtestcm -P softib -c 40 -b 10 -w", DTEST_PORT, "Connection Test Complete");
}

#[test]
fn dtestx_passes() {
    for output in dtest(&Fabric::start(""), "dtestx -P softib", DTEST_PORT) {
        output
            .prints("IMMEDIATE_DATA test - PASSED")
            .prints("CMP_SWAP test - PASSED")
            .prints("FETCH_ADD test - PASSED");
    }
}

#[test]
fn dtestx_queries_an_adapter_without_opening_it() {
    Fabric::start("")
        .exec("host1", "dtestx -P softib -q -v")
        .succeeds()
        .prints("DAT_IB_TRANSPORT_MTU");
}

#[test]
fn dtestsrq_passes() {
    dtest_prints("dtestsrq -P softib -c 8 -B 4", "45248", "Test Complete");
}
