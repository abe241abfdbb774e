//! The commands that show what a fabric is doing.

use serde_json::{Value, json};
use softib_integration::{DEADLINE, Fabric, Sandbox, wait_until};
use softib_sdk::{CompletionQueue, Location, ProtectionDomain, QueuePair, QueuePairKind, Request};

pub struct End {
    pub domain: ProtectionDomain,
    pub completions: CompletionQueue,
    pub queue_pair: QueuePair,
}

/// Queue pairs of this process on `host1` and `host2`, connected to each other.
pub fn connect(fabric: &Fabric) -> [End; 2] {
    let fabric = softib_sdk::Fabric::at(Location::at(fabric.directory())).unwrap();
    let ends = ["host1", "host2"].map(|host| {
        let adapter = fabric.host(host).unwrap().open().unwrap();
        let (domain, completions) =
            (adapter.protection_domain().unwrap(), adapter.completion_queue(16).unwrap());
        let queue_pair =
            domain.queue_pair(QueuePairKind::ReliableConnected, &completions).build().unwrap();
        End { domain, completions, queue_pair }
    });
    for (near, far) in [(0, 1), (1, 0)] {
        ends[near].queue_pair.connect(&ends[far].queue_pair.endpoint().unwrap()).unwrap();
    }
    ends
}

pub fn send([sender, receiver]: &[End; 2], bytes: usize) {
    receiver.queue_pair.post_receive(receiver.domain.buffer(bytes).unwrap()).unwrap();
    sender
        .queue_pair
        .post(Request::send(sender.domain.buffer_from(&vec![7; bytes]).unwrap()))
        .unwrap();
    for end in [sender, receiver] {
        drop(end.completions.wait(DEADLINE).unwrap().ok().unwrap());
    }
}

#[test]
fn ls_names_both_ends_of_a_connection() {
    let fabric = Fabric::for_this_process("");
    let ends = connect(&fabric);
    ends[0].queue_pair.post_receive(ends[0].domain.buffer(8).unwrap()).unwrap();
    let listed: Vec<Value> = fabric.softib("ls --json").succeeds().json();
    let first = listed.iter().find(|it| it["host"] == "host1").unwrap();
    let [near, far] = ends.each_ref().map(|end| end.queue_pair.number());
    assert_eq!(
        json!([
            first["number"],
            first["process"],
            first["kind"],
            first["state"],
            first["receives"]
        ]),
        json!([near.0, std::process::id(), "RC", "RTS", 1])
    );
    assert_eq!(first["peer"]["path"]["links"].as_array().unwrap().len(), 2);
    fabric.softib("ls").succeeds().prints(&format!("host2 {far}"));
}

#[test]
fn metrics_count_traffic_restarts_and_queue_pairs() {
    let fabric = Fabric::for_this_process("");
    let ends = connect(&fabric);
    fabric.kill("hca");
    send(&ends, 1 << 20);
    let metrics = fabric.softib("metrics").succeeds();
    metrics.prints("softib_service_restarts_total{service=\"hca\"} 1\n");
    metrics.prints("softib_queue_pairs{host=\"host2\",kind=\"RC\",state=\"RTS\"} 1\n");
    softib_integration::wait_until("the bytes to be counted", || {
        let metrics = fabric.softib("metrics").succeeds().stdout;
        let sent = metrics
            .lines()
            .find(|it| it.starts_with("softib_port_transmitted_bytes_total{node=\"host1 "));
        sent.unwrap().rsplit(' ').next().unwrap().parse::<u64>().unwrap() >= 1 << 20
    });
}

#[test]
fn top_shows_where_traffic_flows() {
    let fabric = Fabric::for_this_process("");
    let ends = connect(&fabric);
    let top = fabric.softib("top").spawn();
    wait_until("traffic on the screen", || {
        send(&ends, 4096);
        top.stdout()
            .lines()
            .any(|line| line.starts_with("host1 softib0 port 1") && line.contains("switch1"))
    });
}

#[test]
fn the_demo_ends_with_an_explanation() {
    let demo = Sandbox::new().softib("demo").succeeds();
    demo.prints("every one right").prints("delivered again").prints("error[");
}
