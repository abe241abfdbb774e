//! Lost packets and killed servers.

use std::collections::HashSet;
use std::thread;

use softib_integration::{Fabric, Signal, wait_until};
use softib_sdk::cm::raw::*;
use softib_sdk::cm::{Connection, Listener};
use softib_tap::{Effect, HostAim, Rule, Tap};
use softib_wire::mad::Class;

use super::rig::*;

/// The number of the rule that [`lose`] adds.
const LOSS: u32 = 1;

fn lose(rig: &Rig, class: Class, percent: u64) -> Tap {
    let (tap, mut loss) =
        (rig.sdk.location().tap().unwrap(), Rule::new(Effect::Drop, HostAim::Any));
    (loss.chance, loss.mad_class) = ((percent << 32) / 100, u16::from(class.0) + 1);
    assert!(tap.add(LOSS, &loss, []));
    tap
}

#[test]
fn connections_come_up_once_each_when_a_fifth_of_the_packets_are_lost() {
    const COUNT: usize = 24;
    let rig = Rig::new("--seed 1");
    let (server, client) = rig.server_and_client();
    let ids: Vec<_> = (0..COUNT).map(|_| client.routed(rig.address("host1", PORT))).collect();
    let tap = lose(&rig, Class::COMMUNICATION, 20);
    (1..).zip(&ids).for_each(|(number, &id)| client.connect(id, number, b"").unwrap());

    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..COUNT {
                client.call(Confirm { id: client.expect(EventKind::CONNECT_RESPONSE).id }).unwrap();
            }
        });
        let (mut requested, mut established) = (HashSet::new(), HashSet::new());
        while established.len() < COUNT {
            let Event { kind, id, parameters, .. } = server.next();
            if kind == EventKind::CONNECT_REQUEST {
                assert!(requested.insert(parameters.queue_pair));
                server.accept(id, parameters.queue_pair.0, b"").unwrap();
            } else {
                assert!(kind == EventKind::ESTABLISHED && established.insert(id), "{kind}");
            }
        }
    });
    assert_eq!((server.0.try_next().unwrap(), client.0.try_next().unwrap()), (None, None));
    assert!(tap.tally(LOSS).unwrap().hits > 0, "nothing was lost");
}

#[test]
fn a_route_keeps_its_timeout_when_the_server_is_killed() {
    let rig = Rig::new("--sm none");
    let _opensm = start_opensm(&rig);
    let tap = lose(&rig, Class::SUBNET_ADMINISTRATION, 100);
    let client = rig.end("host2");
    let (id, destination) = (client.id(), rig.address("host1", PORT));
    client.call(ResolveAddress { id, source: None, destination }).unwrap();
    client.expect(EventKind::ADDRESS_RESOLVED);
    client.call(ResolveRoute { id, timeout_milliseconds: 600_000 }).unwrap();
    rig.kill("cm");

    // The questions of both processes are repeated, each four times a second.
    let lost = || tap.tally(LOSS).unwrap().hits;
    let enough = lost() + 24;
    wait_until("more repeats than librdmacm's usual 2 s allow", || lost() >= enough);
    tap.remove(LOSS);
    client.expect(EventKind::ROUTE_RESOLVED);
}

#[test]
fn a_process_cannot_heap_up_questions_to_the_administrator() {
    let rig = Rig::new("");
    let tap = lose(&rig, Class::SUBNET_ADMINISTRATION, 100);
    let mut destination = rig.address("host1", 0);
    let mut ask = |end: &End, port| {
        destination.set_port(port);
        let id = end.id();
        end.call(ResolveAddress { id, source: None, destination }).unwrap();
        end.call(ResolveRoute { id, timeout_milliseconds: u32::MAX }).map(|()| id)
    };
    let (flooder, other) = (rig.end("host2"), rig.end("host1"));
    for port in 1..=4096 {
        flooder.call(DestroyId { id: ask(&flooder, port).unwrap() }).unwrap();
    }
    let refused = refusal(ask(&flooder, PORT));
    assert!(matches!(refused, Refusal::Exhausted { limit: 4096, .. }), "{refused}");

    ask(&other, PORT).unwrap();
    tap.remove(LOSS);
    other.expect(EventKind::ADDRESS_RESOLVED);
    other.expect(EventKind::ROUTE_RESOLVED);
    wait_until("the flooder to be served again", || ask(&flooder, PORT).is_ok());
}

#[test]
fn every_event_comes_once_while_the_servers_are_killed() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    let killer = rig.keep_killing(&["cm", "mad", "cm", "sm"]);
    while killer.kills() < 12 {
        let id = client.routed(rig.address("host1", PORT));
        let accepted = client.establish(id, &server, 5);
        client.call(Disconnect { id }).unwrap();
        assert_eq!(server.expect(EventKind::DISCONNECTED).id, accepted);
        server.call(DestroyId { id: accepted }).unwrap();
        assert_eq!(client.expect(EventKind::DISCONNECTED).id, id);
        client.call(DestroyId { id }).unwrap();
    }
    killer.stop();
    assert_eq!((server.0.try_next().unwrap(), client.0.try_next().unwrap()), (None, None));
}

#[test]
fn lent_queue_pairs_connect_while_the_servers_are_killed() {
    let rig = Rig::new("");
    let listener = Listener::bind_on(&rig.host("host1"), PORT).unwrap();
    let killer = rig.keep_killing(&["cm", "hca", "cm"]);
    while killer.kills() < 9 {
        thread::scope(|scope| {
            scope.spawn(|| listener.accept().unwrap().send(&pattern(500)).unwrap());
            let connection = Connection::connect_from(&rig.host("host2"), "host1:7471").unwrap();
            assert_eq!(connection.receive().unwrap(), Some(pattern(500)));
            assert_eq!(connection.receive().unwrap(), None);
        });
    }
    killer.stop();
}

#[test]
fn rping_goes_on_while_the_servers_are_killed() {
    let fabric = Fabric::start("");
    let mut server = fabric.exec("host1", "rping -s -P -V").spawn();
    fabric.wait_for_listener("7174");
    let killer = fabric.keep_killing_all();
    while killer.kills() < 15 {
        fabric.exec("host2", "rping -c -a host1 -V -v -C 50").succeeds().prints("rdma-ping-49:");
    }
    killer.stop();
    assert!(server.is_running());
}

#[test]
fn a_killed_client_is_a_disconnect_to_its_peer() {
    let rig = Rig::new("");
    let server = rig.end("host1");
    server.listen(7174, 0);
    let mut client = rig.exec("host2", "rping -c -a host1").spawn();
    let id = server.expect(EventKind::CONNECT_REQUEST).id;
    server.accept(id, 5, b"").unwrap();
    server.expect(EventKind::ESTABLISHED);
    client.signal(Signal::KILL);
    assert_eq!(server.expect(EventKind::DISCONNECTED).id, id);
}
