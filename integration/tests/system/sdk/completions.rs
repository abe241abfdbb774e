//! Completion queues and their channels.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_integration::DEADLINE;
use softib_sdk::protocol::{CompletionQueueFlags, Moderation};
use softib_sdk::*;

use super::rig::*;

/// A sender, and a receiver with 32 receives whose completion queue has the channel.
fn with_channel(rig: &Rig) -> (End, End, CompletionChannel) {
    let [near, far] = rig.nodes();
    let channel = far.context.completion_channel().unwrap();
    let completions = far.context.completion_queue_builder(64).channel(&channel).build().unwrap();
    let [sender, receiver] =
        pair(&[near, Node { completions, ..far }], RC, &PathOptions::default());
    receiver.post_receives([(); 32]).unwrap();
    (sender, receiver, channel)
}

/// Sends, and returns once the receiver's side of it is done.
fn deliver(sender: &End, receiver: &End, request: Request<'_>) {
    let _ = (sender.run(request), receiver.node.succeeded());
    // The engines stand still for a call, so none is in the middle of announcing.
    receiver.query().unwrap();
}

fn is_readable(channel: &CompletionChannel) -> bool {
    poll(&mut [PollFd::new(channel, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

#[test]
fn an_armed_queue_announces_once() {
    let rig = Rig::new("");
    let (sender, receiver, channel) = with_channel(&rig);
    deliver(&sender, &receiver, Request::send(()));
    assert!(!is_readable(&channel));
    for _ in 0..3 {
        receiver.node.completions.arm(false);
        (0..2).for_each(|_| deliver(&sender, &receiver, Request::send(())));
        assert_eq!(channel.wait(DEADLINE).unwrap().object(), receiver.node.completions.object());
        assert!(!is_readable(&channel));
    }
}

#[test]
fn a_queue_armed_for_solicited_completions_ignores_the_others_but_not_errors() {
    let rig = Rig::new("");
    let (sender, receiver, channel) = with_channel(&rig);
    receiver.node.completions.arm(true);
    deliver(&sender, &receiver, Request::send(()));
    assert!(!is_readable(&channel));
    deliver(&sender, &receiver, Request::send(()).solicited());
    channel.wait(DEADLINE).unwrap();
    receiver.node.completions.arm(true);
    receiver.modify(Changes::to(QueuePairState::Failed)).unwrap();
    channel.wait(DEADLINE).unwrap();
}

#[test]
fn sleeping_on_the_channel_misses_no_completion() {
    const MESSAGES: u32 = 500;
    let rig = Rig::new("");
    let (sender, receiver, channel) = with_channel(&rig);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..MESSAGES)
                .for_each(|index| drop(sender.run(Request::send_with_immediate((), index))))
        });
        let (completions, mut next) = (&receiver.node.completions, 0);
        loop {
            completions.arm(false);
            while let Some(completion) = completions.poll() {
                assert_eq!(completion.immediate, Some(next));
                receiver.post_receive(()).unwrap();
                next += 1;
            }
            if next == MESSAGES {
                break;
            }
            channel.wait(DEADLINE).unwrap();
        }
    });
}

#[test]
fn moderation_announces_after_its_count_or_its_time() {
    let rig = Rig::new("");
    let (sender, receiver, channel) = with_channel(&rig);
    let completions = &receiver.node.completions;
    for (moderation, messages) in [
        (Moderation { completions: 4, microseconds: u16::MAX }, 4),
        (Moderation { completions: 100, microseconds: 500 }, 1),
    ] {
        completions.moderate(moderation).unwrap();
        assert_eq!(completions.query().unwrap().moderation, moderation);
        completions.arm(false);
        (0..messages).for_each(|_| deliver(&sender, &receiver, Request::send(())));
        channel.wait(DEADLINE).unwrap();
    }
}

#[test]
fn resizing_under_load_loses_and_reorders_nothing() {
    const MESSAGES: u32 = 1000;
    let rig = Rig::new("");
    let (sender, receiver, _channel) = with_channel(&rig);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..MESSAGES)
                .for_each(|index| drop(sender.run(Request::send_with_immediate((), index))))
        });
        for index in 0..MESSAGES {
            if index % 20 == 0 {
                receiver.node.completions.resize(40 + index * 7 % 300).unwrap();
            }
            assert_eq!(receiver.node.succeeded().immediate, Some(index));
            receiver.post_receive(()).unwrap();
        }
    });
    (0..3).for_each(|_| drop(sender.run(Request::send(()))));
    refused(receiver.node.completions.resize(2), "resize-too-small");
    receiver.node.completions.resize(3).unwrap();
    assert_eq!(receiver.node.completions.query().unwrap().entries, 3);
    (0..3).for_each(|_| drop(receiver.node.succeeded()));
}

#[test]
fn timestamps_lie_between_the_post_and_the_poll() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let completions = near
        .context
        .completion_queue_builder(8)
        .flags(CompletionQueueFlags::TIMESTAMPS)
        .build()
        .unwrap();
    let [sender, receiver] =
        pair(&[Node { completions, ..near }, far], RC, &PathOptions::default());
    let now = || {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    };
    receiver.post_receive(()).unwrap();
    let before = now();
    let timestamp = sender.run(Request::send(())).timestamp;
    assert!((before..=now()).contains(&timestamp));
}

#[test]
fn a_scheduling_group_gives_out_its_vectors_in_turn() {
    let rig = Rig::new("");
    let context = rig.host("host1").open().unwrap();
    let vectors = context.attributes().limits.completion_vectors;
    let group = context.scheduling_group(0, vectors).unwrap();
    let build = |_| context.completion_queue_builder(1).group(&group).build().unwrap();
    let queues: Vec<_> = (0..2 * vectors).map(build).collect();
    (0..vectors)
        .for_each(|vector| assert_eq!(context.query_vector(vector).unwrap().completion_queues, 2));
    queues[0].set_vector(vectors - 1).unwrap();
    assert_eq!(queues[0].query().unwrap().vector, vectors - 1);
    refused(queues[0].set_vector(vectors), "out-of-range");
    refused(context.scheduling_group(1, vectors), "out-of-range");
}

#[test]
fn threads_can_post_and_poll_on_the_same_queues() {
    const EACH: u64 = 300;
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    let target = receiver.node.region(8 * 4 * EACH as usize);
    let mut completed: Vec<u64> = std::thread::scope(|scope| {
        let write = |id: u64| {
            let place = target.remote().slice(id as usize * 8..);
            sender.run(Request::write(&id.to_ne_bytes(), place).id(id)).id
        };
        let threads = [0, 1, 2, 3].map(|thread| {
            scope.spawn(move || Vec::from_iter((thread * EACH..).take(EACH as usize).map(write)))
        });
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    completed.sort_unstable();
    assert_eq!(completed, Vec::from_iter(0..4 * EACH));
    assert!(target.area().to_vec().into_iter().eq((0..4 * EACH).flat_map(u64::to_ne_bytes)));
}
