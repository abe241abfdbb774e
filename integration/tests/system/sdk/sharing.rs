//! Shared receive queues, plain and XRC.

use softib_sdk::protocol::OpenXrcDomain;
use softib_sdk::*;

use super::rig::*;

fn connect_through(sender: &Node, receiver: &Node, queue: &SharedReceiveQueue) -> [End; 2] {
    let ends = [sender.end(RC), receiver.end_from(receiver.builder(RC).shared_receives(queue))];
    connect(&ends[0], &ends[1], &PathOptions::default());
    ends
}

fn stock(node: &Node, queue: &SharedReceiveQueue, ids: std::ops::Range<u64>) {
    queue.post_receives(ids.map(|id| Receive::new(node.buffer(200)).id(id))).unwrap();
}

#[test]
fn several_queue_pairs_draw_on_one_queue_in_order() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let queue = far.domain.shared_receive_queue(8, 1).unwrap();
    let pairs = [(); 3].map(|()| connect_through(&near, &far, &queue));
    stock(&far, &queue, 0..6);
    for (id, [sender, receiver]) in (0..6).zip(pairs.iter().cycle()) {
        let message = pattern(id as usize * 40, id);
        let _ = sender.run(Request::send(near.filled(&message)));
        let received = far.succeeded();
        assert_eq!(
            (received.id, received.queue_pair, received.bytes()),
            (id, receiver.number(), &message[..])
        );
    }
    assert_eq!(
        pairs[0][1].post_receive(()).unwrap_err().error,
        PostError::NoSuchQueue(Queue::Receive)
    );
}

#[test]
fn the_limit_event_comes_once_when_the_queue_runs_low() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let queue = far.domain.shared_receive_queue(8, 1).unwrap();
    let [sender, _receiver] = connect_through(&near, &far, &queue);
    stock(&far, &queue, 0..4);
    queue.arm_limit(3).unwrap();
    let _ = sender.run(Request::send(()));
    assert_eq!(queue.query().unwrap().limit, 3);
    (0..3).for_each(|_| drop(sender.run(Request::send(()))));
    assert!(queue.is_subject_of(&far.event(EventKind::SharedReceiveQueueLimit)));
    assert_eq!(queue.query().unwrap().limit, 0);
    assert_eq!(far.context.events().try_next().unwrap(), None);
}

#[test]
fn a_resize_keeps_the_receives() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let queue = far.domain.shared_receive_queue(4, 1).unwrap();
    let [sender, _receiver] = connect_through(&near, &far, &queue);
    stock(&far, &queue, 0..4);
    assert!(queue.post_receive(()).unwrap_err().error.is_full());
    refused(queue.resize(3), "resize-too-small");
    queue.resize(20).unwrap();
    stock(&far, &queue, 4..20);
    for id in 0..20 {
        let _ = sender.run(Request::send(&[id as u8]));
        let received = far.succeeded();
        assert_eq!((received.id, received.bytes()), (id, &[id as u8][..]));
    }
}

#[test]
fn a_failed_queue_pair_says_that_it_takes_no_more_and_flushes_nothing_shared() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let queue = far.domain.shared_receive_queue(4, 1).unwrap();
    let [[_, failing], [sender, _receiver]] =
        [(); 2].map(|()| connect_through(&near, &far, &queue));
    stock(&far, &queue, 0..1);
    failing.modify(Changes::to(QueuePairState::Failed)).unwrap();
    assert!(failing.is_subject_of(&far.event(EventKind::LastReceiveReached)));
    let _ = sender.run(Request::send(b"still"));
    assert_eq!(far.succeeded().bytes(), b"still");
}

#[test]
fn one_xrc_connection_reaches_the_queues_of_several_contexts() {
    let rig = Rig::new("");
    let file = tempfile::tempfile().unwrap();
    let open = |node: &Node, create, exclusive| {
        node.context.shared_xrc_domain(&file, OpenXrcDomain { create, exclusive })
    };
    let [first, second] = [(); 2].map(|()| rig.node("host2"));
    refused(open(&first, false, false), "no-such-xrc-domain");
    let domains = [open(&first, true, true).unwrap(), open(&second, false, false).unwrap()];
    refused(open(&second, true, true), "xrc-domain-exists");

    let sender = rig.node("host1").end(QueuePairKind::XrcSend);
    let created = domains[0].receive_queue_pair().unwrap();
    connect(&sender, &created, &PathOptions::default());
    let _opened = domains[1].open_queue_pair(created.number()).unwrap();
    drop(created);

    for (seed, (node, domain)) in (0..).zip([&first, &second].into_iter().zip(&domains)) {
        let queue = node.domain.xrc_receive_queue(domain, &node.completions, 4, 1).unwrap();
        stock(node, &queue, 0..2);
        for message in [pattern(10, seed), pattern(200, seed)] {
            let _ = sender
                .run(Request::send(sender.node.filled(&message)).to_shared_queue(queue.number()));
            assert_eq!(node.succeeded().bytes(), message);
        }
        let target = node.region(4);
        let _ =
            sender.run(Request::write(b"mine", target.remote()).to_shared_queue(queue.number()));
        assert_eq!(target.area().to_vec(), b"mine");
    }
}

#[test]
fn an_xrc_connection_does_not_reach_another_domain() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let [own, other] = [(); 2].map(|()| far.context.xrc_domain().unwrap());
    let (sender, receiver) = (near.end(QueuePairKind::XrcSend), own.receive_queue_pair().unwrap());
    connect(&sender, &receiver, &PathOptions::default());
    refused(other.open_queue_pair(receiver.number()), "no-such-queue-pair");
    let queue = far.domain.xrc_receive_queue(&other, &far.completions, 4, 1).unwrap();
    stock(&far, &queue, 0..1);
    let cause = sender
        .fails(Request::send(b"no").to_shared_queue(queue.number()), Status::RemoteInvalidRequest);
    assert_eq!(cause, Cause::BadSharedQueue(queue.number()));
    assert!(far.completions.poll().is_none());
}

#[test]
fn remote_keys_are_of_the_queue_pairs_domain_and_not_of_its_shared_queues() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let other = Node::new(far.context.clone());
    let [sender, _receiver] =
        connect_through(&near, &far, &other.domain.shared_receive_queue(8, 1).unwrap());
    let (own, foreign) = (far.region(4), other.region(4));
    let _ = sender.run(Request::write(near.filled(b"mine"), own.remote()));
    assert_eq!(own.area().to_vec(), b"mine");
    sender.fails(Request::write(near.filled(b"mine"), foreign.remote()), Status::RemoteAccess);
    assert_eq!(foreign.area().to_vec(), [0; 4]);
}
