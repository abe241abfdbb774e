//! Killed servers and garbage: clients hear of them, and never hang.

use std::thread;

use softib_integration::DEADLINE;
use softib_sdk::cm::{Connection, Listener};
use softib_sdk::*;

use super::rig;
use crate::sdk::bad_input::scribble;
use crate::sdk::rig::*;

fn connected(rig: &Rig, listener: &Listener) -> [Connection; 2] {
    let (host, place) = (rig.host("host2"), format!("host1:{}", listener.port()));
    let client = thread::spawn(move || Connection::connect_from(&host, &place).unwrap());
    [listener.accept().unwrap(), client.join().unwrap()]
}

pub fn carries_a_message(rig: &Rig) {
    let [server, client] = connected(rig, &Listener::bind_on(&rig.host("host1"), 0).unwrap());
    client.send(b"again").unwrap();
    assert_eq!(server.receive().unwrap().unwrap(), b"again");
}

#[test]
fn a_killed_hca_server_is_fatal_to_contexts_and_the_next_one_serves() {
    let rig = rig();
    let [end, _peer] = rig.pair(RC);
    let channel = end.node.context.completion_channel().unwrap();
    let [waiting, _its_peer] = connected(&rig, &Listener::bind_on(&rig.host("host1"), 0).unwrap());
    let waiter = thread::spawn(move || waiting.receive());
    end.expect_message(8);
    rig.kill("hca");
    end.node.event(EventKind::AdapterFatal);
    assert!(matches!(end.node.completions.wait(DEADLINE), Err(Error::FabricGone)));
    assert!(matches!(channel.wait(DEADLINE), Err(Error::FabricGone)));
    assert!(matches!(end.node.context.protection_domain(), Err(Error::FabricGone)));
    assert!(matches!(waiter.join().unwrap(), Err(Error::FabricGone)));
    rig.explanation("adapter-gone");
    carries_a_message(&rig);
}

#[test]
fn a_killed_cm_server_ends_connections_and_listeners_and_nothing_else() {
    let rig = rig();
    let [one, other] = rig.pair(RC);
    let listener = Listener::bind_on(&rig.host("host1"), 0).unwrap();
    let connections = connected(&rig, &listener);
    rig.kill("cm");
    connections.iter().for_each(|connection| assert_eq!(connection.receive().unwrap(), None));
    assert_eq!(listener.accept().unwrap_err().errno(), rustix::io::Errno::NOENT);
    one.reaches(&other);
    carries_a_message(&rig);
}

#[test]
fn garbage_in_a_ring_fails_only_that_queue_pair() {
    let rig = rig();
    let [bystander, its_peer] = rig.pair(RC);
    for (seed, ring) in (0..4).zip([0, 1].into_iter().cycle()) {
        let [vandal, peer] = rig.pair(RC);
        let rings = vandal.export_data().unwrap().rings;
        // A word of the ring's own: the position up to which there are requests.
        scribble(&vandal.node, rings[ring], &pattern(4, seed));
        // A post to the other ring has the server look at both.
        match ring {
            0 => vandal.expect_message(8),
            _ => vandal.post(Request::send(())).unwrap(),
        }
        assert!(vandal.is_subject_of(&vandal.node.event(EventKind::QueuePairFatal)));
        let _ = (vandal.node.failed(Status::Flushed), peer);
        bystander.reaches(&its_peer);
    }
    rig.explanation("ring-corrupt").mentions("written over");
    assert_eq!(rig.service("hca").restarts, 0);
}
