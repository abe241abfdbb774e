//! The provider's rules, through libdat2 and with its headers' numbers. Each C program checks itself.

use softib_integration::Fabric;

use super::compile;

#[track_caller]
fn passes(name: &str) -> Fabric {
    let fabric = Fabric::start("");
    fabric.exec("host1", compile(&fabric, name)).succeeds();
    fabric
}

#[test]
fn each_creation_check_has_its_status_and_an_explanation() {
    let fabric = passes("creation");
    fabric.explanation("dat-handle").mentions("interface adapter");
    fabric.explanation("dat-in-use").mentions("event dispatcher is in use by 1");
    let mentions = |words| fabric.explanations().iter().any(|it| it.text.contains(words));
    assert!(mentions("`max_request_iov` is 33; it must be from 1 to 32"));
}

#[test]
fn each_state_has_its_subtype() {
    passes("states").explanation("dat-endpoint-state").mentions("UNCONNECTED");
}

#[test]
fn connections_are_made_refused_handed_off_and_ended() {
    let fabric = passes("connections");
    fabric.explanation("dat-connect-timeout").mentions("has timed out");
    fabric.explanation("dat-connection-broken").mentions("a transfer has failed");
}

#[test]
fn dispatchers_and_notification_objects() {
    passes("dispatchers");
}

#[test]
fn regions_and_shared_receive_queues() {
    passes("memory");
}

#[test]
fn high_watermarks() {
    passes("watermarks").explanation("dat-connection-broken");
}

#[test]
fn the_rules_hold_while_the_servers_are_killed() {
    let fabric = Fabric::start("");
    let programs = ["connections", "memory"].map(|name| compile(&fabric, name));
    let killer = fabric.keep_killing(&["dapl", "dapl", "cm", "dapl", "hca"]);
    while killer.kills() < 10 {
        programs.iter().for_each(|program| drop(fabric.exec("host1", program.as_str()).succeeds()));
    }
    killer.stop();
}
