//! The face for tokio.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use softib_integration::DEADLINE;
use softib_sdk::*;

use super::rig::*;

pub fn block_on(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(DEADLINE, test).await.unwrap() });
}

pub fn connected(nodes: &[Node; 2], depth: u32) -> [AsyncQueuePair; 2] {
    let ends = nodes
        .each_ref()
        .map(|node| node.domain.async_queue_pair(RC, depth, |builder| builder).unwrap());
    connect(ends[0].queue_pair(), ends[1].queue_pair(), &PathOptions::default());
    ends
}

/// Polls a future once, and drops it.
pub async fn cancel(future: impl Future) {
    let mut future = pin!(future);
    assert!(poll_fn(|context| Poll::Ready(future.as_mut().poll(context).is_pending())).await);
}

#[test]
fn more_tasks_than_the_queue_is_deep_each_get_their_own_completion() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let source = nodes[1].region(100 * 100);
    source.area().write(0, &pattern(100 * 100, 1));
    block_on(async {
        let [reader, _peer] = connected(&nodes, 4).map(Arc::new);
        let mut tasks = tokio::task::JoinSet::new();
        for (id, buffer) in (0..).zip(nodes[0].buffer(100 * 100).into_chunks(100)) {
            let (reader, from) = (reader.clone(), source.remote().slice(id * 100..));
            tasks.spawn(async move {
                (id, reader.run(Request::read(buffer, from).id(id as u64)).await.unwrap())
            });
        }
        for (id, read) in tasks.join_all().await {
            assert_eq!(
                (read.id, read.bytes()),
                (id as u64, &pattern(100 * 100, 1)[id * 100..][..100])
            );
        }
    });
}

#[test]
fn a_cancelled_receive_loses_no_message() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    block_on(async {
        let [sender, receiver] = connected(&nodes, 4);
        for index in 0..20 {
            receiver.queue_pair().post_receive(nodes[1].buffer(1)).unwrap();
            cancel(receiver.receive()).await;
            let message = [index];
            let (received, sent) =
                tokio::join!(receiver.receive(), sender.run(Request::send(&message)));
            assert_eq!(
                (received.unwrap().bytes(), sent.unwrap().status()),
                (&message[..], Status::Success)
            );
        }
    });
}

#[test]
fn a_failure_comes_as_an_error_with_its_cause_and_as_an_event() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    block_on(async {
        let [writer, target] = connected(&nodes, 4);
        let (events, region) = (nodes[1].context.event_stream().unwrap(), nodes[1].region(2));
        let (event, outcome) =
            tokio::join!(events.next(), writer.run(Request::write(b"long", region.remote())));
        assert!(target.queue_pair().is_subject_of(&event.unwrap()));
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains("status 10"), "{error}");
        assert!(!is_simulated() || error.contains("covers 2 bytes"), "{error}");
    });
}
