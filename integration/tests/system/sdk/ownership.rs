//! Handles free what they own, and fabrics end with their last handle.

use softib_integration::{DEADLINE, softib_binary};
use softib_sdk::*;

use super::rig::*;

#[test]
fn a_private_fabric_lasts_as_long_as_anything_in_it() {
    let fabric = PrivateFabric::new()
        .program(softib_binary())
        .options(["--topology", "fat-tree:4"])
        .start()
        .unwrap();
    let directory = fabric.location().directory().to_owned();
    assert_eq!(fabric.hosts().count(), 4);
    assert!(matches!(fabric.host("host5"), Err(Error::Fabric(_))));
    let nodes =
        ["host1", "host4"].map(|host| Node::new(fabric.host(host).unwrap().open().unwrap()));
    drop(fabric);
    let [one, other] = pair(&nodes, RC, &PathOptions::default());
    one.reaches(&other);
    drop((nodes, one, other));
    assert!(!directory.exists());
}

#[test]
fn a_fabric_that_cannot_start_says_so() {
    let missing = PrivateFabric::new().program("/nonexistent/softib").start().unwrap_err();
    assert!(missing.to_string().contains("/nonexistent/softib"), "{missing}");
    let refusing =
        PrivateFabric::new().program(softib_binary()).options(["--link", "token-ring"]).start();
    assert!(matches!(refusing, Err(Error::Start { .. })));
}

#[test]
fn handles_dropped_parents_first_free_everything() {
    let counts =
        "protection_domains = 1\ncompletion_queues = 1\nqueue_pairs = 1\nmemory_windows = 1";
    let rig = Rig::configured(&format!("locked_memory = 4096\n[limits]\n{counts}"));
    let contexts = ["host1", "host2"].map(|host| rig.host(host).open().unwrap());
    for _ in 0..2 {
        let [end, _peer] = pair(&contexts.clone().map(Node::new), RC, &PathOptions::default());
        let region =
            end.node.domain.region(4096, Access::LOCAL_WRITE | Access::WINDOW_BIND).unwrap();
        let window = end.node.domain.window(WindowKind::Type1).unwrap();
        let _ = end.run(window.bind(region.slice(..), Access::REMOTE_READ).unwrap().0);
        end.post_receive(region.slice(..)).unwrap();
        let End { node, queue_pair } = end;
        drop((node, region, queue_pair, window));
    }
}

#[test]
fn a_raw_handle_does_not_keep_a_queue_pair_at_work_on_freed_buffers() {
    let rig = Rig::new("");
    let [end, _peer] = rig.pair(RC);
    end.expect_message(8);
    let raw = end.queue_pair.raw().clone();
    drop(end);
    refused(raw.query(), "bad-handle");
}

#[test]
fn memory_and_queues_of_another_context_are_refused() {
    let rig = Rig::new("");
    let [end, _peer] = rig.pair(RC);
    let other = rig.node("host1");
    assert_eq!(
        end.post(Request::send(other.buffer(1))).unwrap_err().error,
        PostError::OtherContext
    );
    assert_eq!(end.post_receive(other.buffer(1)).unwrap_err().error, PostError::OtherContext);
    refused(end.node.domain.queue_pair(RC, &other.completions).build(), "bad-handle");
}

#[test]
fn no_peer_can_write_a_buffer_even_with_its_key() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let buffer = nodes[1].filled(b"private");
    let neighbour = nodes[1].region(1).remote().key;
    let keys = (neighbour >> 8).saturating_sub(1)..=(neighbour >> 8) + 1;
    let mut denials = 0;
    for key in keys.map(|index| index << 8 | neighbour & 0xff) {
        let guess = RemoteSlice { address: buffer.as_ptr().addr() as u64, length: 7, key };
        let problem = super::keys::write_problem(&nodes, guess);
        denials += u32::from(matches!(problem, Some(protocol::queues::KeyProblem::Denied { .. })));
    }
    assert_eq!((denials, &buffer[..]), (is_simulated().into(), &b"private"[..]));
}

#[test]
fn the_end_of_the_fabric_ends_every_wait() {
    let rig = Rig::new("");
    let [end, _peer] = rig.pair(RC);
    let channel = end.node.context.completion_channel().unwrap();
    end.expect_message(8);
    drop(rig);
    assert!(matches!(end.node.completions.wait(DEADLINE), Err(Error::FabricGone)));
    assert!(matches!(channel.wait(DEADLINE), Err(Error::FabricGone)));
    assert!(matches!(end.node.context.protection_domain(), Err(Error::FabricGone)));
    let last = std::iter::repeat_with(|| end.node.context.events().next_within(Some(DEADLINE)))
        .find_map(Result::err);
    assert!(matches!(last, Some(Error::FabricGone)));
}
