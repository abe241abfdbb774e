//! What an adapter advertises is what it enforces.

use std::fmt::Debug;

use softib_sdk::*;

use super::rig::*;

const COUNTS: [&str; 7] = [
    "protection_domains",
    "completion_queues",
    "queue_pairs",
    "shared_receive_queues",
    "memory_regions",
    "memory_windows",
    "address_handles",
];

fn three_of_each(table: &str) -> Rig {
    Rig::configured(&format!("[{table}]\n{}", COUNTS.map(|key| format!("{key} = 3\n")).concat()))
}

/// Makes objects until one is refused, and checks that freeing one makes room for one.
#[track_caller]
fn exhaust<T: Debug>(room: usize, rule: &str, make: impl Fn() -> Result<T>) -> Vec<T> {
    let mut made: Vec<_> = (0..room).map(|_| make().unwrap()).collect();
    assert_eq!(refused(make(), rule).errno(), rustix::io::Errno::NOMEM);
    made.pop();
    made.push(make().unwrap());
    made
}

fn exhaust_everything(node: &Node, rule: &str) -> impl Sized + use<> {
    let Node { context, domain, .. } = node;
    let here = node.end(UD).endpoint().unwrap();
    let route = here.route_to(&here);
    (
        exhaust(2, rule, || context.protection_domain()),
        exhaust(2, rule, || context.completion_queue(1)),
        exhaust(3, rule, || node.builder(RC).build()),
        exhaust(3, rule, || domain.shared_receive_queue(1, 1)),
        exhaust(3, rule, || domain.buffer(1)),
        exhaust(3, rule, || domain.window(WindowKind::Type1)),
        exhaust(3, rule, || domain.address(route)),
    )
}

#[test]
fn an_adapter_holds_as_many_objects_as_it_says() {
    let rig = three_of_each("limits");
    let node = rig.node("host1");
    assert_eq!(node.context.attributes().limits.regions, 3);
    let _held = exhaust_everything(&node, "adapter-limit");
    refused(rig.host("host1").open().unwrap().protection_domain(), "adapter-limit");
    exhaust_everything(&rig.node("host2"), "adapter-limit");
}

#[test]
fn one_client_s_quota_leaves_room_for_the_others() {
    let rig = three_of_each("quotas");
    let _held = exhaust_everything(&rig.node("host1"), "client-quota");
    exhaust_everything(&rig.node("host1"), "client-quota");
}

#[test]
fn queues_can_be_as_large_as_advertised_and_no_larger() {
    let rig = Rig::new("");
    let node = rig.node("host1");
    let limits = node.context.attributes().limits;
    let check = |limit: u32, make: &dyn Fn(u32) -> Result<()>| {
        make(limit).unwrap();
        for beyond in [limit + 1, u32::MAX] {
            let text = refused(make(beyond), "out-of-range").to_string();
            assert!(
                text.contains(&beyond.to_string()) && text.contains(&limit.to_string()),
                "{text}"
            );
        }
    };
    check(limits.completions, &|n| node.context.completion_queue(n).map(drop));
    check(limits.work_requests, &|n| node.builder(RC).sends(n, 1).build().map(drop));
    check(limits.work_requests, &|n| node.builder(RC).receives(n, 1).build().map(drop));
    check(limits.pieces, &|n| node.builder(RC).sends(1, n).build().map(drop));
    check(limits.pieces, &|n| node.builder(RC).receives(1, n).build().map(drop));
    check(limits.shared_work_requests, &|n| node.domain.shared_receive_queue(n, 1).map(drop));
    check(limits.shared_pieces, &|n| node.domain.shared_receive_queue(1, n).map(drop));
}

#[test]
fn the_longest_list_and_the_most_inline_bytes_arrive() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let limits = nodes[0].context.attributes().limits;
    let [sender, receiver] = nodes.map(|node| {
        node.end_from(
            node.builder(RC)
                .sends(2, limits.pieces)
                .receives(2, limits.pieces)
                .inline(limits.inline_bytes),
        )
    });
    connect(&sender, &receiver, &PathOptions::default());
    let message = pattern(limits.inline_bytes as usize, 1);
    let chunks = |buffer: Buffer| {
        Parts::from_iter(buffer.into_chunks(message.len() / limits.pieces as usize))
    };
    for request in
        [Request::send(&message[..]), Request::send(chunks(sender.node.filled(&message)))]
    {
        receiver.post_receive(chunks(receiver.node.buffer(message.len()))).unwrap();
        let _ = sender.run(request);
        let arrived: Vec<u8> =
            receiver.node.succeeded().parts.into_buffers().flat_map(|it| it.to_vec()).collect();
        assert_eq!(arrived, message);
    }
}

#[test]
fn a_list_is_posted_up_to_the_first_request_that_does_not_fit() {
    let rig = Rig::new("");
    let [sender, receiver] = rig.pair(RC);
    let rejected = receiver.post_receives((0..70).map(|id| Receive::new(()).id(id))).unwrap_err();
    assert_eq!((rejected.posted, rejected.request.id, rejected.error.is_full()), (64, 64, true));
    let too_long = Request::send([(); 5].map(|()| sender.node.buffer(1)));
    let rejected =
        sender.post_all([Request::send(()).id(1), too_long, Request::send(())]).unwrap_err();
    assert_eq!((rejected.posted, rejected.error.rule()), (1, "too-many-pieces"));
    assert_eq!(sender.node.succeeded().id, 1);
    assert_eq!(sender.run(Request::send(()).id(2)).id, 2);
}

#[test]
fn what_is_in_use_cannot_be_destroyed() {
    let rig = Rig::new("");
    let [near, far] = rig.nodes();
    let channel = near.context.completion_channel().unwrap();
    let completions = near.context.completion_queue_builder(8).channel(&channel).build().unwrap();
    let (near, shared) =
        (Node { completions, ..near.clone() }, near.domain.shared_receive_queue(1, 1).unwrap());
    let (sender, receiver) =
        (near.end_from(near.builder(RC).shared_receives(&shared)), far.end(RC));
    for object in
        [near.domain.object(), near.completions.object(), channel.object(), shared.object()]
    {
        assert_eq!(
            refused(near.context.raw().destroy(object), "in-use").errno(),
            rustix::io::Errno::BUSY
        );
    }
    connect(&sender, &receiver, &PathOptions::default());
    sender.reaches(&receiver);
}
