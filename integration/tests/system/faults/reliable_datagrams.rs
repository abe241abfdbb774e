//! Reliable datagrams as packets.

use softib_sdk::{QKey, Request, Status};

use super::*;
use crate::sdk::bridge::Bridge;
use crate::sdk::rig::{QKEY, fetched, pattern};

const BRISK: u8 = 12;
const LENGTH: usize = 40_000;

fn bridge(rig: &Rig, timeout: u8) -> Bridge {
    Bridge::between(rig.nodes(), &PathOptions { timeout, ..PathOptions::default() })
}

#[test]
fn a_context_hides_each_kind_of_damage_from_its_queue_pairs() {
    let rig = Rig::new("--seed 1");
    for fault in [Fault::drop(), Fault::corrupt(), Fault::duplicate(), Fault::reorder()] {
        let bridge = bridge(&rig, BRISK);
        let (senders, receiver) = ([bridge.end(0), bridge.end(0)], bridge.end(1));
        let [near, far] = &bridge.nodes;
        let (target, counter) = (far.region(LENGTH), far.region(8));
        let injected = inject(&rig, fault.clone().host("host1").chance(0.04));
        for (round, sender) in (0..8).zip(senders.iter().cycle()) {
            let run = |request| sender.run(bridge.to(&receiver, request));
            let bytes = pattern(LENGTH, round);
            let _ = run(Request::write(near.filled(&bytes), target.remote()));
            assert!(run(Request::read(near.buffer(LENGTH), target.remote())).bytes() == bytes);
            let added = run(Request::fetch_and_add(near.buffer(8), counter.remote(), 1));
            assert_eq!(fetched(added), round, "{fault}");
            receiver.expect_message(LENGTH);
            let _ = run(Request::send(near.filled(&bytes)));
            let received = far.succeeded();
            assert!(received.bytes() == bytes && received.source.queue_pair == sender.number());
        }
        assert_ne!(hits(&injected), 0, "{fault}");
        injected.clear().unwrap();
    }
}

#[test]
fn two_contexts_take_turns_at_one_receive_queue_though_packets_are_lost() {
    const EACH: usize = 6;
    let rig = Rig::new("--seed 1");
    let (bridge, options) =
        (bridge(&rig, BRISK), PathOptions { timeout: BRISK, ..PathOptions::default() });
    let second = bridge.more_paths(&options);
    let (senders, receiver) = ([bridge.end(0), bridge.end(0)], bridge.end(1));
    let loss = inject(&rig, Fault::drop().operation("send,acknowledge").chance(0.04));
    (0..2 * EACH).for_each(|_| receiver.expect_message(LENGTH));
    for (sender, path) in senders.iter().zip([&bridge.paths[0], &second[0]]) {
        let message = || sender.node.filled(&pattern(LENGTH, sender.number().0.into()));
        let send = |_| Request::send(message()).through(path, receiver.number(), QKEY);
        sender.post_all((0..EACH).map(send)).unwrap();
    }
    for _ in 0..2 * EACH {
        let (_, received) = (bridge.nodes[0].succeeded(), bridge.nodes[1].succeeded());
        assert!(received.bytes() == pattern(LENGTH, received.source.queue_pair.0.into()));
    }
    assert_ne!(hits(&loss), 0);
}

#[test]
fn a_refusal_spares_the_context_and_retries_that_run_out_name_the_fault() {
    let rig = Rig::new("");
    let bridge = bridge(&rig, BRISK);
    let receiver = bridge.end(1);
    let send = |qkey| {
        Request::send(bridge.nodes[0].buffer(LENGTH)).through(
            &bridge.paths[0],
            receiver.number(),
            qkey,
        )
    };
    inject(&rig, Fault::duplicate().operation("send"));
    bridge.end(0).fails(send(QKey(1)), Status::RemoteInvalidDatagram);
    receiver.expect_message(LENGTH);
    let _ = (bridge.end(0).run(send(QKEY)), receiver.node.succeeded());

    inject(&rig, Fault::drop().link("host2").operation("send"));
    bridge.end(0).fails(send(QKEY), Status::RetriesExceeded);
    rig.explanation("retry-exceeded").mentions("injected fault 2").mentions("host2 softib0 port 1");
}
