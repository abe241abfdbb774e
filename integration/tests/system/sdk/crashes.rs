//! The HCA server is killed again and again, and its clients notice nothing.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use softib_integration::DEADLINE;
use softib_sdk::*;

use super::pages::Pages;
use super::rig::*;

const KILLS: u32 = 8;

/// Calls each of `workers` with 0, 1, 2 and so on, on a thread of its own, while the server is
/// killed. Returns how many rounds each has done.
fn under_fire<const N: usize>(rig: &Rig, workers: [&(dyn Fn(u64) + Sync); N]) -> [u64; N] {
    let (killer, enough) = (rig.keep_killing(&["hca"]), &AtomicBool::new(false));
    let rounds = std::thread::scope(|scope| {
        let rounds = || (0..).take_while(|&round| round < 3 || !enough.load(Relaxed));
        let threads = workers.map(|work| scope.spawn(move || rounds().map(work).count() as u64));
        killer.wait_for_kills(KILLS);
        enough.store(true, Relaxed);
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(killer.stop() >= KILLS);
    rounds
}

#[test]
fn messages_arrive_once_whole_and_in_order() {
    const SIZES: [usize; 6] = [0, 40, 300, 5000, 64, 300_000];
    let rig = Rig::new("");
    let stream = |[sender, receiver]: &[End; 2], round: u64| {
        let bytes = pattern(300_000, round);
        let buffer = |node: &Node, bytes: &[u8]| match round % 2 {
            0 => node.filled(bytes),
            _ => node.domain.adopt(bytes.to_vec()).unwrap(),
        };
        receiver.post_receives(SIZES.map(|size| buffer(&receiver.node, &vec![0; size]))).unwrap();
        let send = |size: usize| {
            Request::send_with_immediate(buffer(&sender.node, &bytes[..size]), round as u32)
        };
        sender.post_all(SIZES.map(|size| send(size).id(size as u64))).unwrap();
        for size in SIZES {
            assert_eq!(sender.node.succeeded().id, size as u64);
            let received = receiver.node.succeeded();
            assert!(received.immediate == Some(round as u32) && received.bytes() == &bytes[..size]);
        }
    };
    let pairs = [rig.pair(RC), rig.pair(UC)];
    under_fire(&rig, [&|round| stream(&pairs[0], round), &|round| stream(&pairs[1], round)]);
    pairs
        .iter()
        .flatten()
        .for_each(|end| assert!(end.node.completions.raw().take(1, |_, _| ()) == 0));
}

#[test]
fn each_atomic_is_applied_once() {
    const BATCH: u64 = 32;
    let rig = Rig::new("");
    let pairs = [rig.pair(RC), rig.pair(RC)];
    let pages = Pages::new(8);
    let counters =
        [pairs[0][1].node.region(8), pages.register(&pairs[1][1].node.domain, ALL_RIGHTS)];
    let old = pairs.each_ref().map(|[adder, _]| adder.node.region(8 * BATCH as usize));
    let add = |which: usize, round: u64| {
        let (adder, old, slots) =
            (&pairs[which][0], &old[which], (0..BATCH as usize).map(|index| index * 8));
        let request =
            |at| Request::fetch_and_add(old.slice(at..at + 8), counters[which].remote(), 1);
        adder.post_all(slots.clone().map(request)).unwrap();
        for (at, expected) in slots.zip(round * BATCH..) {
            let _ = adder.node.succeeded();
            assert_eq!(old.area().word(at).load(Relaxed), expected);
        }
    };
    let rounds = under_fire(&rig, [&|round| add(0, round), &|round| add(1, round)]);
    assert_eq!(counters[0].area().word(0).load(Relaxed), rounds[0] * BATCH);
    assert_eq!(pages.read(0, 8), (rounds[1] * BATCH).to_ne_bytes());
}

#[test]
fn each_event_and_each_announcement_comes_once() {
    let rig = Rig::new("");
    let [paused, _peer] = rig.pair(RC);
    let drain = |round| {
        paused.import_data(round).unwrap();
        paused
            .modify(Changes::to(QueuePairState::SendQueueDrained).notify_when_drained(true))
            .unwrap();
        assert_eq!(paused.node.event(EventKind::SendQueueDrained).user_data, round);
        paused.modify(Changes::to(QueuePairState::ReadyToSend)).unwrap();
    };
    let [near, far] = rig.nodes();
    let channel = far.context.completion_channel().unwrap();
    let completions = far.context.completion_queue_builder(8).channel(&channel).build().unwrap();
    let [sender, receiver] =
        pair(&[near, Node { completions, ..far }], RC, &PathOptions::default());
    let announce = |round| {
        receiver.post_receive(Receive::new(()).id(round)).unwrap();
        receiver.node.completions.arm(false);
        let _ = sender.run(Request::send(()));
        assert_eq!(channel.wait(DEADLINE).unwrap().poll().unwrap().id, round);
    };
    under_fire(&rig, [&drain, &announce]);
    assert!(channel.try_next().unwrap().is_none());
    assert_eq!(paused.node.context.events().try_next().unwrap(), None);
}

#[test]
fn each_verb_takes_effect_once() {
    let limits =
        "protection_domains = 1\ncompletion_queues = 1\nqueue_pairs = 1\nmemory_regions = 1";
    let rig = Rig::configured(&format!("[limits]\n{limits}"));
    // With room for one of everything, a verb that is done twice or not at all fails the next round.
    under_fire(
        &rig,
        [&|_| {
            let [one, other] = rig.pair(RC);
            one.node.completions.resize(7).unwrap();
            one.reaches(&other);
        }],
    );
}

#[test]
fn a_send_that_waits_for_a_receive_goes_on_waiting() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    sender.post(Request::send(b"patient")).unwrap();
    rig.explanation("receiver-not-ready");
    rig.kill("hca");
    receiver.expect_message(7);
    let _ = sender.node.succeeded();
    assert_eq!(receiver.node.succeeded().bytes(), b"patient");
}
