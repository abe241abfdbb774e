//! Links, ports, switches and hosts that go down.

use std::time::Duration;

use softib_sdk::protocol::PortState;
use softib_sdk::{EventKind, Fault, Request, Status};

use super::*;
use crate::sdk::rig::Node;

fn is_down(node: &Node) -> bool {
    node.context.query_port(1).unwrap().state == PortState::Down
}

#[test]
fn a_cut_link_ends_the_retries_flushes_the_rest_and_is_named() {
    let rig = Rig::new("");
    let [one, _other] = hasty_pair(&rig);
    inject(&rig, Fault::down().link("switch1/2"));
    one.post(Request::send(b"first")).unwrap();
    one.post(Request::send(b"second")).unwrap();
    let _ = (one.node.failed(Status::RetriesExceeded), one.node.failed(Status::Flushed));
    rig.explanation("retry-exceeded").mentions("switch1");
    rig.explanation("fault").mentions("fault 1 came into force: down link=switch1/2");
}

#[test]
fn each_outage_takes_its_ports_down_and_the_manager_brings_them_back() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    for (down, up, hits_host1) in [
        (Fault::down().link("host2"), Fault::up().link("switch1/2"), false),
        (Fault::down().port("host2/softib0/1"), Fault::up().port("host2"), false),
        (Fault::down().host("host2"), Fault::up().host("host2"), false),
        (Fault::down().switch("switch1"), Fault::up().switch("switch1"), true),
    ] {
        let outage = inject(&rig, down.clone());
        assert_eq!(nodes.each_ref().map(is_down), [hits_host1, true], "{down}");
        assert_eq!(nodes[1].event(EventKind::PortError).port, 1);
        inject(&rig, up);
        assert_eq!(outage.status().unwrap().state, FaultState::Over);
        nodes[1].event(EventKind::PortActive);
        wait_until("both ports", || {
            nodes[0].context.query_port(1).unwrap().state == PortState::Active
        });
        let ends = pair(&nodes, RC, &PathOptions { timeout: 18, ..PathOptions::default() });
        ends[0].reaches(&ends[1]);
    }
}

#[test]
fn a_link_stays_down_until_the_last_of_its_faults_is_cleared() {
    let rig = Rig::new("--link roce");
    let node = rig.node("host1");
    let [first, second] = ["host1", "switch1/1"].map(|end| inject(&rig, Fault::down().link(end)));
    first.clear().unwrap();
    assert!(is_down(&node));
    second.clear().unwrap();
    assert!(!is_down(&node));
}

#[test]
fn a_link_flaps_as_often_as_asked_and_a_patient_connection_outlasts_it() {
    let rig = Rig::new("--link roce");
    let [one, other] =
        pair(&rig.nodes(), RC, &PathOptions { timeout: 16, ..PathOptions::default() });
    let flapping = inject(&rig, Fault::flap(Duration::from_millis(10)).link("host2").times(3));
    other.node.event(EventKind::PortError);
    wait_until_over(&flapping);
    assert_eq!(hits(&flapping), 3);
    let subnet = softib_subnet::Subnet::open(rig.fabric.location().subnet().unwrap()).unwrap();
    let port = subnet.host_named("host2").unwrap().ports().next().unwrap();
    assert_eq!(port.counter(softib_subnet::Counter::LinkDowned), 3);
    one.reaches(&other);
}
