//! Unreliable and reliable datagrams, and address handles.

use std::net::IpAddr;

use softib_sdk::*;

use super::bridge::Bridge;
use super::rig::*;

#[test]
fn a_datagram_names_its_sender_and_leaves_room_for_a_header() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(UD);
    let mtu = sender.node.context.query_port(1).unwrap().active_mtu.bytes() as usize;
    for message in [0, 1, 64, 65, mtu].map(|size| pattern(size, 1)) {
        receiver.expect_message(HEADER + message.len());
        let _ = sender.run(sender.datagram(&receiver, &message, QKEY));
        let received = receiver.node.succeeded();
        assert_eq!(received.bytes()[HEADER..], message);
        let Source { queue_pair, lid, has_global_header, .. } = received.source;
        let own_lid = sender.endpoint().unwrap().lid;
        assert_eq!(
            (queue_pair, lid, has_global_header),
            (sender.number(), own_lid, own_lid == Lid(0))
        );
    }
}

#[test]
fn a_datagram_above_the_mtu_is_not_sent_and_fails_only_in_strict_mode() {
    let (message, rig) = (pattern(4097, 1), Rig::new(""));
    let [sender, receiver] = rig.pair(UD);
    receiver.expect_message(HEADER + message.len());
    let _ = sender.run(sender.datagram(&receiver, &message, QKEY));
    let _ = sender.run(sender.datagram(&receiver, b"next", QKEY));
    assert_eq!(&receiver.node.succeeded().bytes()[HEADER..], b"next");
    let too_long = Cause::TooLong { length: 4097, limit: 4096 };
    let _ = rig.explanation(too_long.rule());

    let rig = Rig::new("--strict");
    let [sender, receiver] = rig.pair(UD);
    let request = sender.datagram(&receiver, &message, QKEY);
    assert_eq!(sender.fails(request, Status::LocalLength), too_long);
}

#[test]
fn a_global_route_puts_both_gids_in_the_header() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(UD);
    let (here, there) = (sender.endpoint().unwrap(), receiver.endpoint().unwrap());
    let address = sender.node.domain.address(here.global_route(there.gid, there.lid)).unwrap();
    receiver.expect_message(HEADER + 5);
    let _ = sender.run(Request::send(b"hello").to(&address, there.number, QKEY));
    let received = receiver.node.succeeded();
    assert!(received.source.has_global_header);
    // On RoCEv2 over IPv4 it is an IP header, which also ends with the two addresses.
    let [source, destination] = [here, there].map(|end| match end.gid.address() {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let expected = [&source[..], &destination, b"hello"].concat();
    assert_eq!(received.bytes()[HEADER - 2 * source.len()..], expected);
}

#[test]
fn an_address_handle_can_be_read_and_redirected() {
    let rig = Rig::new("");
    let [sender, far] = rig.pair(UD);
    let near = rig.node("host1").end(UD);
    near.activate(QKEY).unwrap();
    let here = sender.endpoint().unwrap();
    let address = sender.node.domain.address(here.route_to(&here)).unwrap();
    for receiver in [&far, &near] {
        let route = here.route_to(&receiver.endpoint().unwrap());
        address.modify(route).unwrap();
        assert_eq!(address.query().unwrap(), route);
        receiver.expect_message(HEADER + 2);
        let _ = sender.run(Request::send(b"hi").to(&address, receiver.number(), QKEY));
        assert_eq!(&receiver.node.succeeded().bytes()[HEADER..], b"hi");
    }
    refused(address.modify(Route { port: 9, ..Route::default() }), "no-such-port");
}

#[test]
fn reliable_datagrams_of_several_queue_pairs_share_one_context() {
    let rig = Rig::new("");
    let bridge = Bridge::new(&rig);
    let (senders, receivers) = ([bridge.end(0), bridge.end(0)], [bridge.end(1), bridge.end(1)]);
    let message_of =
        |sender: Qpn, receiver: Qpn| pattern(20_000, (sender.0 * 1000 + receiver.0).into());
    for (sender, receiver) in
        senders.iter().flat_map(|sender| receivers.iter().map(move |it| (sender, it)))
    {
        receiver.expect_message(20_000);
        let message = sender.node.filled(&message_of(sender.number(), receiver.number()));
        sender.post(bridge.to(receiver, Request::send(message))).unwrap();
    }
    let mut met = std::collections::HashSet::new();
    for _ in 0..4 {
        let (_, received) = (bridge.nodes[0].succeeded(), bridge.nodes[1].succeeded());
        assert!(received.bytes() == message_of(received.source.queue_pair, received.queue_pair));
        assert!(met.insert((received.source.queue_pair, received.queue_pair)));
    }
}

#[test]
fn reliable_datagrams_write_read_and_add() {
    let rig = Rig::new("");
    let bridge = Bridge::new(&rig);
    let (requester, responder) = (bridge.end(0), bridge.end(1));
    let (target, node) = (responder.node.region(9000), &requester.node);
    let run = |request| requester.run(bridge.to(&responder, request));
    let _ = run(Request::write(node.filled(&pattern(9000, 1)), target.remote()));
    assert_eq!(run(Request::read(node.buffer(9000), target.remote())).bytes(), pattern(9000, 1));
    let old = fetched(run(Request::fetch_and_add(node.buffer(8), target.remote(), 5)));
    assert_eq!(old.to_ne_bytes()[..], pattern(8, 1));
    assert_eq!(target.area().part(..8).to_vec(), old.wrapping_add(5).to_ne_bytes());
}

#[test]
fn a_bad_reliable_datagram_fails_its_sender_and_spares_the_context() {
    let rig = Rig::new("");
    let bridge = Bridge::new(&rig);
    let receiver = bridge.end(1);
    receiver.expect_message(4);
    let request = |path, qkey| Request::send(b"data").through(path, receiver.number(), qkey);

    bridge.end(0).fails(request(&bridge.paths[0], QKey(1)), Status::RemoteInvalidDatagram);
    let unconnected = bridge.domains[0].end_to_end_context().unwrap();
    bridge.end(0).fails(request(&unconnected, QKEY), Status::InvalidContextState);
    let foreign = bridge.nodes[0].context.datagram_domain().unwrap().end_to_end_context().unwrap();
    bridge.end(0).fails(request(&foreign, QKEY), Status::LocalDomainViolation);

    let _ = bridge.end(0).run(request(&bridge.paths[0], QKEY));
    assert_eq!(receiver.node.succeeded().bytes(), b"data");
    assert_eq!(bridge.paths[0].query().unwrap().attributes.state, QueuePairState::ReadyToSend);
}
