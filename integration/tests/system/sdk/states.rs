//! The queue pair's states, its paths and its number.

use QueuePairState::*;
use softib_sdk::protocol::{AlternatePath, MigrationState, QueuePairAttributes};
use softib_sdk::*;

use super::rig::*;

#[test]
fn a_query_returns_what_was_set() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let options = PathOptions {
        mtu: Some(Mtu::Bytes512),
        timeout: 9,
        retry_count: 3,
        rnr_retry: 2,
        reads: Some(4),
        ..PathOptions::default()
    };
    let [one, other] = pair(&nodes, RC, &options);
    let set =
        options.attributes(&nodes[0].context, &one.endpoint().unwrap(), &other.endpoint().unwrap());
    let expected =
        QueuePairAttributes { state: ReadyToSend, current_state: ReadyToSend, ..set.unwrap() };
    assert_eq!(one.query().unwrap().attributes, expected);
}

#[test]
fn posting_too_early_is_refused_and_gives_the_buffer_back() {
    let rig = Rig::new("");
    let end = rig.node("host1").end(UD);
    let rejected = end.post_receive(end.node.filled(b"mine")).unwrap_err();
    assert_eq!(rejected.error, PostError::TooEarly { queue: Queue::Receive, state: Reset });
    assert_eq!(&rejected.request.parts.into_buffers().next().unwrap()[..], b"mine");
    end.bring_up(&QueuePairAttributes { port: 1, ..Default::default() }, ReadyToReceive).unwrap();
    end.expect_message(64);
    let rejected = end.post(Request::send(())).unwrap_err();
    assert_eq!(rejected.error, PostError::TooEarly { queue: Queue::Send, state: ReadyToReceive });
    rig.explanation("post-state").mentions("RESET");
}

#[test]
fn the_error_state_flushes_old_and_new_requests_in_order() {
    let rig = Rig::new("");
    let [end, _peer] = rig.pair(RC);
    end.post_receives((0..3).map(|id| Receive::new(end.node.buffer(8)).id(id))).unwrap();
    end.modify(Changes::to(Failed)).unwrap();
    end.post_receive(Receive::new(end.node.buffer(8)).id(3)).unwrap();
    for id in 0..4 {
        let flushed = end.node.failed(Status::Flushed);
        assert_eq!((flushed.id, flushed.into_buffer().unwrap().len()), (id, 8));
    }
    end.post(Request::send(()).id(4).unsignalled()).unwrap();
    assert_eq!(end.node.failed(Status::Flushed).id, 4);
}

#[test]
fn a_reset_forgets_everything_and_the_queue_pair_connects_again() {
    let rig = Rig::new("");
    let [one, other] = rig.pair(RC);
    for _ in 0..3 {
        other.expect_message(8);
        other.post_receive(()).unwrap();
        one.post_all((0..64).map(|_| Request::send(b"stale").unsignalled())).unwrap();
        [&one, &other].iter().for_each(|end| end.modify(Changes::to(Reset)).unwrap());
        assert!(one.node.completions.poll().is_none() && other.node.completions.poll().is_none());
        connect(&one, &other, &PathOptions::default());
        one.reaches(&other);
    }
}

#[test]
fn a_drained_send_queue_holds_new_requests_and_still_receives() {
    let rig = Rig::new("");
    let [paused, peer] = rig.pair(RC);
    paused.modify(Changes::to(SendQueueDrained).notify_when_drained(true)).unwrap();
    assert!(paused.is_subject_of(&paused.node.event(EventKind::SendQueueDrained)));
    assert!(!paused.query().unwrap().draining);
    let target = peer.node.region(4);
    paused.post(Request::write(b"held", target.remote())).unwrap();
    peer.reaches(&paused);
    paused.modify(Changes::to(SendQueueDrained).timeout(20)).unwrap();
    assert_eq!(target.area().to_vec(), [0; 4]);
    paused.modify(Changes::to(ReadyToSend)).unwrap();
    let _ = paused.node.succeeded();
    assert_eq!(target.area().to_vec(), b"held");
}

#[test]
fn a_failed_datagram_stops_only_the_send_queue() {
    let rig = Rig::new("--strict");
    let [end, peer] = rig.pair(UD);
    end.expect_message(HEADER + 2);
    end.post_all([end.datagram(&peer, &[0; 5000], QKEY), end.datagram(&peer, b"no", QKEY)])
        .unwrap();
    let _ = (end.node.failed(Status::LocalLength), end.node.failed(Status::Flushed));
    assert_eq!(end.state().unwrap(), SendQueueError);
    let _ = peer.run(peer.datagram(&end, b"in", QKEY));
    assert_eq!(&end.node.succeeded().bytes()[HEADER..], b"in");

    end.modify(Changes::to(ReadyToSend)).unwrap();
    peer.expect_message(HEADER + 2);
    let _ = end.run(end.datagram(&peer, b"ok", QKEY));
    assert_eq!(&peer.node.succeeded().bytes()[HEADER..], b"ok");
}

#[test]
fn the_first_packet_in_rtr_raises_an_event() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.nodes().map(|node| node.end(RC));
    let (here, there) = (receiver.endpoint().unwrap(), sender.endpoint().unwrap());
    let attributes =
        PathOptions::default().attributes(&receiver.node.context, &here, &there).unwrap();
    receiver.bring_up(&attributes, ReadyToReceive).unwrap();
    sender.connect(&here).unwrap();
    sender.reaches(&receiver);
    assert!(receiver.is_subject_of(&receiver.node.event(EventKind::CommunicationEstablished)));
}

/// Two connected ends on adapters of two ports, each with its second port as the alternate path.
fn with_alternate_paths(rig: &Rig, subnet: &softib_subnet::Subnet) -> [End; 2] {
    let hosts = ["host1", "host2"].map(|name| rig.host(name));
    hosts.iter().for_each(|host| drop(host.add_adapter(Some("dual"), 2).unwrap()));
    subnet.configure_without_manager();
    let nodes = hosts.map(|host| Node::new(host.open_adapter("dual").unwrap()));
    let ends =
        pair(&nodes, RC, &PathOptions { timeout: 8, retry_count: 1, ..PathOptions::default() });
    for (end, peer) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
        let route = end.endpoint_at(2).unwrap().route_to(&peer.endpoint_at(2).unwrap());
        let alternate = AlternatePath { route, pkey_index: 0, port: 2, timeout: 14 };
        end.modify(Changes::to(ReadyToSend).alternate(alternate).migration(MigrationState::Rearm))
            .unwrap();
    }
    ends[0].reaches(&ends[1]);
    ends[1].reaches(&ends[0]);
    ends.iter().for_each(|end| {
        assert_eq!(end.query().unwrap().attributes.migration, MigrationState::Armed)
    });
    ends
}

fn assert_migrated(ends: &[End; 2]) {
    ends[0].reaches(&ends[1]);
    for end in ends {
        assert!(end.is_subject_of(&end.node.event(EventKind::PathMigrated)));
        let attributes = end.query().unwrap().attributes;
        assert_eq!((attributes.port, attributes.migration), (2, MigrationState::Migrated));
    }
    ends[1].reaches(&ends[0]);
}

#[test]
fn a_connection_migrates_when_its_path_is_cut() {
    let (rig, subnet) = Rig::unmanaged();
    let ends = with_alternate_paths(&rig, &subnet);
    subnet.port_with_lid(ends[1].endpoint().unwrap().lid).unwrap().set_cable_cut(true);
    assert_migrated(&ends);
}

#[test]
fn a_connection_migrates_when_told_to() {
    let (rig, subnet) = Rig::unmanaged();
    let ends = with_alternate_paths(&rig, &subnet);
    ends[0].modify(Changes::to(ReadyToSend).migration(MigrationState::Migrated)).unwrap();
    assert_migrated(&ends);
}

#[test]
fn a_range_of_queue_pairs_has_aligned_consecutive_numbers() {
    let rig = Rig::new("");
    let node = rig.node("host1");
    let _unaligned = node.end(UD);
    let range = node.builder(RC).build_range(8).unwrap();
    let first = range[0].number().0;
    assert_eq!(first % 8, 0);
    assert!(range.iter().map(|it| it.number().0).eq(first..first + 8));
    let [one, other] =
        [0, 7].map(|index| End { node: node.clone(), queue_pair: range[index].clone() });
    connect(&one, &other, &PathOptions::default());
    let target = node.region(2);
    let _ = one.run(Request::write(b"hi", target.remote()));
    assert_eq!(target.area().to_vec(), b"hi");
    assert!(node.builder(RC).build_range(3).is_err());
}

#[test]
fn a_retired_number_counts_until_it_is_released() {
    let rig = Rig::configured("[limits]\nqueue_pairs = 2");
    let node = rig.node("host1");
    let retired = node.builder(RC).build().unwrap();
    let number = retired.number();
    let reserved = retired.retire().unwrap();
    let other = node.end(RC);
    assert_ne!(other.number(), number);
    refused(node.builder(RC).build(), "adapter-limit");
    drop(reserved);
    node.builder(RC).build().unwrap();
}

#[test]
fn special_queue_pairs_are_not_for_programs() {
    let rig = Rig::new("");
    let node = rig.node("host1");
    for kind in [QueuePairKind::SubnetManagement, QueuePairKind::GeneralServices] {
        refused(node.builder(kind).build(), "not-permitted");
    }
}

#[test]
fn a_ticket_changes_nothing_until_it_is_redeemed_and_can_be_voided() {
    let rig = Rig::new("");
    let end = rig.node("host1").end(UD);
    let ticket = end.lend().unwrap();
    end.activate(QKEY).unwrap();
    end.revoke_loans().unwrap();
    assert_ne!(end.lend().unwrap(), ticket);
}
