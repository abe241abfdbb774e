//! Queue pairs that are lent to the connection manager.

use softib_integration::{DEADLINE, wait_until};
use softib_sdk::cm::raw::*;
use softib_sdk::protocol::queues::Status;
use softib_sdk::{
    CompletionChannel, CompletionQueue, QueuePair, QueuePairKind, QueuePairState, Request,
};

use super::rig::*;

struct Lent {
    queue_pair: QueuePair,
    completions: CompletionQueue,
    announcements: CompletionChannel,
}

/// With two receives posted, and its completion queue armed.
fn lend(end: &End, id: IdHandle) -> Lent {
    let context = end.0.client().host().open().unwrap();
    let announcements = context.completion_channel().unwrap();
    let completions = context.completion_queue_builder(8).channel(&announcements).build().unwrap();
    let domain = context.protection_domain().unwrap();
    let queue_pair =
        domain.queue_pair(QueuePairKind::ReliableConnected, &completions).build().unwrap();
    end.call(Lend { id, ticket: queue_pair.lend().unwrap(), hold_notifications: true }).unwrap();
    (0..2).for_each(|_| queue_pair.post_receive(domain.buffer(64).unwrap()).unwrap());
    completions.arm(false);
    Lent { queue_pair, completions, announcements }
}

/// The server has yet to take its `ESTABLISHED`.
fn connect(rig: &Rig, server: &End, client: &End) -> [(IdHandle, Lent); 2] {
    let id = client.routed(rig.address("host1", PORT));
    let active = lend(client, id);
    client.connect(id, 0, b"").unwrap();
    let accepted = server.expect(EventKind::CONNECT_REQUEST).id;
    let passive = lend(server, accepted);
    server.accept(accepted, 0, b"").unwrap();
    client.expect(EventKind::ESTABLISHED);
    [(accepted, passive), (id, active)]
}

#[test]
fn notifications_wait_for_the_established_event_and_a_disconnect_flushes() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    let [(_, passive), (id, active)] = connect(&rig, &server, &client);
    active.queue_pair.post(Request::send(b"early")).unwrap();
    assert!(active.completions.wait(DEADLINE).unwrap().failure.is_none());
    assert_eq!(passive.completions.wait(DEADLINE).unwrap().bytes(), b"early");
    assert!(passive.announcements.try_next().unwrap().is_none());
    server.expect(EventKind::ESTABLISHED);
    passive.announcements.wait(DEADLINE).unwrap();

    client.call(Disconnect { id }).unwrap();
    for (end, lent) in [(&server, &passive), (&client, &active)] {
        end.expect(EventKind::DISCONNECTED);
        assert_eq!(lent.completions.wait(DEADLINE).unwrap().status(), Status::Flushed);
    }
    client.call(DestroyId { id }).unwrap();
    active.queue_pair.modify(softib_sdk::Changes::to(QueuePairState::Reset)).unwrap();
}

#[test]
fn destroying_a_lent_queue_pair_disconnects() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    let [(_, passive), (_, active)] = connect(&rig, &server, &client);
    server.expect(EventKind::ESTABLISHED);
    drop(active);
    server.expect(EventKind::DISCONNECTED);
    client.expect(EventKind::DISCONNECTED);
    wait_until("the flush", || passive.queue_pair.state().unwrap() == QueuePairState::Failed);
}

#[test]
fn a_queue_pair_of_another_adapter_or_kind_is_refused_and_given_back() {
    let rig = Rig::new("");
    let client = rig.end("host2");
    let id = client.routed(rig.address("host1", PORT));
    let kinds = [QueuePairKind::ReliableConnected, QueuePairKind::UnreliableDatagram];
    for (host, kind) in ["host1", "host2"].into_iter().zip(kinds) {
        let context = rig.host(host).open().unwrap();
        let completions = context.completion_queue(1).unwrap();
        let queue_pair =
            context.protection_domain().unwrap().queue_pair(kind, &completions).build().unwrap();
        let lend = Lend { id, ticket: queue_pair.lend().unwrap(), hold_notifications: true };
        assert!(matches!(refusal(client.call(lend)), Refusal::Invalid { .. }));
        queue_pair.modify(softib_sdk::Changes::to(QueuePairState::Reset)).unwrap();
    }
}
