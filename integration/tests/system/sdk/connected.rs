//! Every opcode of the connected transports, with the bytes checked.

use std::sync::atomic::Ordering::Relaxed;

use softib_sdk::*;

use super::pages::Pages;
use super::rig::*;

/// On both sides of what travels in the rings, of an MTU, and of a slice of a long copy.
const SIZES: [usize; 9] = [0, 1, 64, 65, 1000, 4096, 4097, 70_000, (1 << 20) + 3];
const LARGEST: usize = SIZES[SIZES.len() - 1];

/// A region of the SDK's memory and, where the adapter reaches them, one over `pages`.
fn both_kinds(node: &Node, pages: &Pages, bytes: usize) -> Vec<Region> {
    let ordinary = is_simulated().then(|| pages.register(&node.domain, ALL_RIGHTS));
    [node.region(bytes)].into_iter().chain(ordinary).collect()
}

#[test]
fn messages_of_every_size_arrive_from_and_into_both_kinds_of_memory() {
    let rig = Rig::new("");
    let buffer = |node: &Node, bytes: &[u8], ordinary| {
        if ordinary && is_simulated() {
            node.domain.adopt(bytes.to_vec()).unwrap()
        } else {
            node.filled(bytes)
        }
    };
    for [sender, receiver] in [RC, UC].map(|kind| rig.pair(kind)) {
        for (size, kinds) in
            SIZES.into_iter().flat_map(|size| (0..4).map(move |kinds| (size, kinds)))
        {
            let message = pattern(size, kinds);
            let room = buffer(&receiver.node, &vec![0xee; size + 1], kinds & 1 != 0);
            receiver.post_receive(Receive::new(room).id(7)).unwrap();
            let sent =
                sender.run(Request::send(buffer(&sender.node, &message, kinds & 2 != 0)).id(8));
            assert_eq!(
                (sent.id, sent.opcode, sent.queue_pair),
                (8, CompletionOpcode::Send, sender.number())
            );
            let received = receiver.node.succeeded();
            assert_eq!(
                (received.id, received.opcode, received.immediate),
                (7, CompletionOpcode::Receive, None)
            );
            assert!(received.bytes() == message, "{size} bytes, memory {kinds}");
            assert_eq!(received.into_buffer().unwrap()[size], 0xee);
        }
    }
}

#[test]
fn writes_and_reads_touch_exactly_their_bytes() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let pages = Pages::new(LARGEST + 2);
    let regions = both_kinds(&responder.node, &pages, LARGEST + 2);
    for (size, region) in
        SIZES.into_iter().flat_map(|size| regions.iter().map(move |it| (size, it)))
    {
        let message = pattern(size, 1);
        let written = requester
            .run(Request::write(requester.node.filled(&message), region.remote().slice(1..)));
        assert_eq!(written.opcode, CompletionOpcode::Write);
        let read = requester.run(Request::read(requester.node.buffer(size + 2), region.remote()));
        assert_eq!((read.opcode, read.length as usize), (CompletionOpcode::Read, size + 2));
        assert!(read.bytes() == [&[0], &message[..], &[0]].concat(), "{size} bytes");
    }
    assert!(regions[0].area().part(1..=LARGEST).to_vec() == pattern(LARGEST, 1));
    assert!(!is_simulated() || pages.read(1, LARGEST) == pattern(LARGEST, 1));
    assert!(responder.node.completions.poll().is_none());
}

#[test]
fn immediates_complete_a_receive() {
    let rig = Rig::new("");
    for [sender, receiver] in [RC, UC].map(|kind| rig.pair(kind)) {
        let target = receiver.node.region(5000);
        receiver.expect_message(8);
        receiver.post_receive(()).unwrap();
        let _ = sender.run(Request::send_with_immediate(b"hello", 0x0102_0304));
        let message = sender.node.filled(&pattern(5000, 2));
        let _ = sender.run(Request::write_with_immediate(message, target.remote(), 5));
        let received = receiver.node.succeeded();
        assert_eq!((received.bytes(), received.immediate), (&b"hello"[..], Some(0x0102_0304)));
        let written = receiver.node.succeeded();
        assert_eq!(written.opcode, CompletionOpcode::ReceiveWriteWithImmediate);
        assert_eq!((written.length, written.immediate), (5000, Some(5)));
        assert_eq!(target.area().to_vec(), pattern(5000, 2));
    }
}

#[test]
fn atomics_return_the_old_value_and_leave_the_new() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let pages = Pages::new(8);
    let regions = both_kinds(&responder.node, &pages, 8);
    for word in regions.iter().map(Region::remote) {
        let old = || requester.node.buffer(8);
        let forty = &40u64.to_ne_bytes();
        let _ = requester.run(match is_simulated() {
            true => Request::atomic_write(forty, word),
            false => Request::write(forty, word),
        });
        assert_eq!(fetched(requester.run(Request::fetch_and_add(old(), word, 2))), 40);
        assert_eq!(fetched(requester.run(Request::compare_and_swap(old(), word, 41, 1))), 42);
        assert_eq!(
            fetched(requester.run(Request::compare_and_swap(old(), word, 42, u64::MAX))),
            42
        );
        assert_eq!(fetched(requester.run(Request::fetch_and_add(old(), word, 8))), u64::MAX);
    }
    assert_eq!(regions[0].area().word(0).load(Relaxed), 7);
    assert!(!is_simulated() || pages.read(0, 8) == 7u64.to_ne_bytes());

    let unaligned = responder.node.region(16);
    let request =
        Request::fetch_and_add(requester.node.buffer(8), unaligned.remote().slice(4..), 1);
    if is_soft_roce() {
        // Its library refuses the request before the responder can.
        requester.fails(request, Status::LocalOperation);
        return;
    }
    let cause = requester.fails(request, Status::RemoteInvalidRequest);
    check_cause(cause, |it| matches!(it, Cause::BadAtomic { .. }));
}

#[test]
fn atomics_from_several_connections_add_up() {
    const EACH: u64 = 200;
    let rig = Rig::new("");
    let owner = rig.node("host1");
    let counter = owner.region(8);
    let mut seen: Vec<u64> = std::thread::scope(|scope| {
        let add = || {
            let [_target, adder] =
                pair(&[owner.clone(), rig.node("host2")], RC, &PathOptions::default());
            let old = adder.node.buffer(8 * EACH as usize).into_chunks(8);
            old.map(|old| fetched(adder.run(Request::fetch_and_add(old, counter.remote(), 1))))
                .collect::<Vec<_>>()
        };
        [(); 3]
            .map(|()| scope.spawn(add))
            .into_iter()
            .flat_map(|adder| adder.join().unwrap())
            .collect()
    });
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..3 * EACH));
}

#[test]
fn pieces_are_gathered_and_scattered_in_order() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    for (gather, scatter) in [([3usize, 0, 20], [1, 30, 2]), ([5000, 1, 4000], [4097, 0, 6000])] {
        let message = pattern(gather.iter().sum(), 3);
        let mut rest = &message[..];
        let pieces = gather.map(|length| sender.node.filled(rest.split_off(..length).unwrap()));
        receiver.post_receive(scatter.map(|length| receiver.node.buffer(length))).unwrap();
        let _ = sender.run(Request::send(pieces));
        let received = receiver.node.succeeded();
        assert_eq!(received.length as usize, message.len());
        let bytes: Vec<u8> =
            received.parts.into_buffers().flat_map(|buffer| buffer.to_vec()).collect();
        assert_eq!(bytes[..message.len()], message);
    }
}

#[test]
fn a_fenced_send_carries_what_the_read_before_it_brought() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let (source, relay) = (responder.node.region(16), requester.node.region(16));
    source.area().write(0, &pattern(16, 4));
    responder.expect_message(16);
    let read = Request::read(relay.slice(..), source.remote()).unsignalled();
    requester.post_all([read, Request::send(relay.slice(..)).fenced()]).unwrap();
    assert_eq!(responder.node.succeeded().bytes(), pattern(16, 4));
}

#[test]
fn a_stream_keeps_its_order_and_completes_only_what_is_signalled() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    let (source, target) = (sender.node.region(200), receiver.node.region(200));
    for round in 0..10u32 {
        receiver.post_receives((0..50).map(|_| target.slice(..))).unwrap();
        let request = |index: u32| {
            let request = Request::send_with_immediate(
                source.slice(..index as usize * 4),
                round * 50 + index,
            );
            if index == 49 { request.id(round.into()) } else { request.unsignalled() }
        };
        assert_eq!(sender.post_all((0..50).map(request)).unwrap(), 50);
        assert_eq!(sender.node.succeeded().id, u64::from(round));
        for index in 0..50 {
            let received = receiver.node.succeeded();
            assert_eq!(
                (received.immediate, received.length),
                (Some(round * 50 + index), index * 4)
            );
        }
    }
    assert!(sender.node.completions.poll().is_none());
}

#[test]
fn sequence_numbers_wrap() {
    let rig = Rig::new("");
    let [one, other] = rig.nodes().map(|node| node.end(RC));
    let [here, there] =
        [&one, &other].map(|end| Endpoint { psn: Psn(Psn::MASK - 2), ..end.endpoint().unwrap() });
    let options = PathOptions { mtu: Some(Mtu::Bytes256), ..PathOptions::default() };
    one.connect_with(&here, &there, &options).unwrap();
    other.connect_with(&there, &here, &options).unwrap();
    (0..3).for_each(|_| one.reaches(&other));
    assert_eq!(other.query().unwrap().attributes.receive_psn, Psn(3));
}

#[test]
fn a_message_longer_than_its_receive_fails_both_ends() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    receiver.expect_message(99);
    let status = or_on_soft_roce(Status::RemoteInvalidRequest, Status::RemoteOperation);
    let cause = sender.fails(Request::send(sender.node.buffer(100)), status);
    check_cause(cause, |it| it == Cause::ReceiveTooShort { needed: 100, room: 99 });
    let _ = receiver.node.failed(or_on_soft_roce(Status::LocalLength, Status::LocalOperation));
    [sender, receiver].iter().for_each(|end| end.wait_for_state(QueuePairState::Failed));
}

#[test]
fn an_unreliable_connection_drops_what_finds_no_receive_and_has_no_reads() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(UC);
    let _ = sender.run(Request::send(b"lost"));
    sender.reaches(&receiver);
    let source = receiver.node.region(8);
    let cause =
        sender.fails(Request::read(sender.node.buffer(8), source.remote()), Status::LocalOperation);
    assert!(matches!(cause, Cause::Unsupported(_)), "{cause}");
}

#[test]
fn connections_work_on_ethernet_across_a_fat_tree_and_within_one_adapter() {
    for (options, far) in
        [("--link roce", "host2"), ("--topology fat-tree:16", "host16"), ("", "host1")]
    {
        let rig = Rig::new(options);
        let [one, other] = pair(&[rig.node("host1"), rig.node(far)], RC, &PathOptions::default());
        one.reaches(&other);
        other.reaches(&one);
    }
}

#[test]
fn a_fenced_send_to_ordinary_memory_waits_for_the_read_too() {
    let rig = Rig::new("");
    let [requester, responder] = rig.pair(RC);
    let (source, relay) = (responder.node.region(16), requester.node.region(16));
    source.area().write(0, &pattern(16, 4));
    responder.post_receive(responder.node.domain.adopt(vec![0; 16]).unwrap()).unwrap();
    let read = Request::read(relay.slice(..), source.remote()).unsignalled();
    requester.post_all([read, Request::send(relay.slice(..)).fenced()]).unwrap();
    assert_eq!(responder.node.succeeded().bytes(), pattern(16, 4));
}

#[test]
fn writes_behind_a_duplicate_are_placed() {
    let rig = Rig::new("");
    let [requester, responder] = rig.nodes().map(|node| node.end(RC));
    let (here, there) = (requester.endpoint().unwrap(), responder.endpoint().unwrap());
    requester.connect_with(&here, &there, &PathOptions::default()).unwrap();
    let ahead = Endpoint { psn: here.psn.plus(1), ..here };
    responder.connect_with(&there, &ahead, &PathOptions::default()).unwrap();

    let (source, targets) = (requester.node.region(8), [(); 3].map(|()| responder.node.region(8)));
    source.area().fill(7);
    requester
        .post_all(targets.iter().map(|target| Request::write(source.slice(..), target.remote())))
        .unwrap();
    targets.iter().for_each(|_| drop(requester.node.succeeded()));
    assert_eq!(targets.map(|target| target.area().to_vec()), [[0; 8], [7; 8], [7; 8]]);
}
