//! A client that misbehaves, or dies, harms nobody else.
#![allow(unsafe_code)]

use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;

use softib_integration::{DEADLINE, wait_for, wait_until};
use softib_sdk::protocol::queues::{Piece, Placement, Side};
use softib_sdk::protocol::{self, CreateWindow, Object, ProtectionDomainHandle, QueryRegion};
use softib_sdk::*;

use super::keys::send_piece;
use super::pages::Pages;
use super::rig::*;

#[test]
fn forged_stale_and_foreign_handles_are_refused() {
    let rig = Rig::new("");
    let [owner, peer] = rig.pair(RC);
    let region = owner.node.region(8);
    let stale = owner.node.context.protection_domain().unwrap().handle();
    let _successor = owner.node.context.protection_domain().unwrap();
    let (own, stranger) = (owner.node.context.raw(), rig.host("host1").open().unwrap());

    for object in [
        owner.object(),
        region.object(),
        owner.node.completions.object(),
        owner.node.domain.object(),
    ] {
        refused(stranger.raw().destroy(object), "bad-handle");
        refused(own.destroy(Object { kind: protocol::ObjectKind::Window, ..object }), "bad-handle");
    }
    refused(stranger.raw().call(QueryRegion { region: region.attributes().handle }), "bad-handle");
    let forged = [0, u64::MAX, 1 << 32, region.object().handle].map(ProtectionDomainHandle);
    for domain in forged.into_iter().chain([stale]) {
        refused(own.call(CreateWindow { domain, kind: WindowKind::Type1 }), "bad-handle");
    }
    owner.reaches(&peer);
    assert_eq!(rig.service("hca").restarts, 0);
}

/// Overwrites memory of one of `node`'s segments, as a stray pointer would.
pub fn scribble(node: &Node, at: Placement, bytes: &[u8]) {
    let landmark = node.context.raw().allocate(1).unwrap();
    assert_eq!(landmark.placement().segment, at.segment);
    let address = landmark.address() - landmark.placement().offset + at.offset;
    // SAFETY: the bytes lie in the mapped segment, in rings that are only ever copied from.
    unsafe {
        std::ptr::with_exposed_provenance_mut::<u8>(address as usize)
            .copy_from(bytes.as_ptr(), bytes.len())
    };
}

/// Posts and forgets a request, which makes an engine look at the rings.
fn provoke(end: &End) {
    let _ = end.post(Request::send(b"provocation"));
}

#[test]
fn garbage_in_its_rings_fails_only_that_queue_pair() {
    const CONTROL_WORDS: u64 = protocol::queues::Geometry::ALIGNMENT as u64 * 3;
    let rig = Rig::new("");
    let [bystander, its_peer] = rig.pair(RC);
    for seed in 0..12 {
        let [vandal, peer] = pair(
            &rig.nodes(),
            RC,
            &PathOptions { timeout: 6, rnr_retry: 0, ..PathOptions::default() },
        );
        let rings = vandal.export_data().unwrap().rings;
        vandal.modify(Changes::to(QueuePairState::SendQueueDrained)).unwrap();
        (0..8).for_each(|_| provoke(&vandal));
        // Half of the rounds spare the ring's positions, so that its entries are read.
        let from = Placement::new(rings[0].segment, rings[0].offset + seed % 2 * CONTROL_WORDS);
        scribble(&vandal.node, from, &pattern(1024, seed));
        scribble(&vandal.node, rings[1], &pattern(1024, seed + 100));
        vandal.modify(Changes::to(QueuePairState::ReadyToSend)).unwrap_or_default();
        provoke(&peer);
        vandal.wait_for_state(QueuePairState::Failed);
        assert_ne!(peer.node.next().status(), Status::Success);
        bystander.reaches(&its_peer);
    }
    rig.explanation("ring-corrupt").mentions("written over");
    assert_eq!(rig.service("hca").restarts, 0);
}

#[test]
fn garbage_in_a_completion_queue_or_the_doorbell_harms_nobody_else() {
    let rig = Rig::new("");
    let [bystander, its_peer] = rig.pair(RC);
    for seed in 0..4 {
        let [vandal, peer] =
            pair(&rig.nodes(), RC, &PathOptions { timeout: 6, ..PathOptions::default() });
        vandal.post_receives([(); 8]).unwrap();
        let ring = vandal.node.completions.export_data().unwrap().rings[0];
        scribble(&vandal.node, ring, &pattern(4096, seed));
        // The doorbell comes first in the first segment. This rings for every queue pair there is.
        scribble(&vandal.node, Placement::new(ring.segment, 0), &[0xff; 1024]);
        vandal.node.completions.raw().idle();
        provoke(&peer);
        let _ = peer.node.next();
        bystander.reaches(&its_peer);
    }
    assert_eq!(rig.service("hca").restarts, 0);
}

#[test]
fn memory_unmapped_while_registered_fails_the_request_that_meets_it() {
    let rig = Rig::new("");
    let nodes = rig.nodes();
    let connect = || pair(&nodes, RC, &PathOptions::default());
    let pages = Pages::new(8192);
    let region = pages.register(&nodes[0].domain, ALL_RIGHTS);
    nodes[0].context.raw().memory_unmapped(pages.address(), 8192);
    pages.withdraw();
    let unmapped = |side| Some(Cause::Unmapped { side, address: pages.address() });
    for length in [8, 8192] {
        let [owner, peer] = connect();
        peer.expect_message(8192);
        let piece = Piece {
            address: pages.address(),
            length: length as u32,
            key: region.attributes().local_key,
        };
        assert_eq!(send_piece(&owner, piece), (Status::LocalProtection, unmapped(Side::Local)));

        let [owner, peer] = connect();
        owner.post_receive(region.slice(..length)).unwrap();
        peer.post(Request::send(nodes[1].buffer(length))).unwrap();
        let _ = (owner.node.failed(Status::LocalProtection), peer.node.next());

        for request in [
            Request::write(nodes[1].buffer(length), region.remote()),
            Request::read(nodes[1].buffer(length), region.remote()),
        ] {
            let [_owner, peer] = connect();
            assert_eq!(Some(peer.fails(request, Status::RemoteAccess)), unmapped(Side::Remote));
        }
    }
    rig.explanation("unmapped-memory");
}

/// Tells the test below that it is the client to be killed: the fabric, and its peer's offer.
const VICTIM: &str = "SOFTIB_TEST_VICTIM";
const STREAM_BYTES: usize = 1 << 20;

#[test]
fn a_client_killed_in_mid_transfer_is_cleared_away() {
    if let Ok(orders) = std::env::var(VICTIM) {
        stream_for_ever(serde_json::from_str(&orders).unwrap());
    }
    let budget = "[hosts.host2]\nlocked_memory = \"1536 KiB\"";
    let rig = Rig::configured(if is_simulated() { budget } else { "" });
    let survivor = rig.node("host1").end(RC);
    let target = survivor.node.region(STREAM_BYTES);
    let orders =
        (rig.directory(), survivor.endpoint().unwrap().to_bytes(), target.remote().to_bytes());
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "sdk::bad_input::a_client_killed_in_mid_transfer_is_cleared_away"])
        .env(VICTIM, serde_json::to_string(&orders).unwrap())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let observer = raw::Connection::new(&rig.host("host2")).unwrap();
    let victim_s = || observer.queue_pairs().unwrap().into_iter().find(|it| it.host == 1);
    let number = wait_for("the victim's queue pair", victim_s).number;
    let there = Endpoint { number, ..rig.node("host2").end(UD).endpoint().unwrap() };
    // Soft-RoCE takes seven retries to mean that it never gives up.
    let options = PathOptions { timeout: 8, retry_count: 6, ..PathOptions::default() };
    survivor.connect_with(&survivor.endpoint().unwrap(), &there, &options).unwrap();
    wait_until("some rounds", || target.area().word(0).load(Relaxed) > 3);
    victim.kill().unwrap();
    victim.wait().unwrap();

    wait_until("the victim's queue pair to go", || victim_s().is_none());
    survivor.fails(Request::send(b"still there?"), Status::RetriesExceeded);
    let node = rig.node("host2");
    wait_for("the victim's locked memory to be freed", || node.domain.buffer(STREAM_BYTES).ok());
    assert_eq!(rig.service("hca").restarts, 0);
}

fn stream_for_ever(
    (fabric, peer, target): (String, [u8; Endpoint::BYTES], [u8; RemoteSlice::BYTES]),
) -> ! {
    let host = Fabric::at(Location::at(fabric)).unwrap().host("host2").unwrap();
    let end = Node::new(host.open().unwrap()).end(RC);
    // It may start before its peer is ready, and then connects again.
    let options = PathOptions { timeout: 12, ..PathOptions::default() };
    let mut buffer = match is_simulated() {
        true => end.node.domain.adopt(vec![0; STREAM_BYTES]).unwrap(),
        false => end.node.buffer(STREAM_BYTES),
    };
    let mut round = 0u64;
    loop {
        if end.state().unwrap() != QueuePairState::ReadyToSend {
            end.modify(Changes::to(QueuePairState::Reset)).unwrap();
            end.connect_with(&end.endpoint().unwrap(), &Endpoint::from_bytes(peer), &options)
                .unwrap();
        }
        round += 1;
        buffer[..8].copy_from_slice(&round.to_ne_bytes());
        end.post(Request::write(buffer, RemoteSlice::from_bytes(target))).unwrap();
        buffer = end.node.completions.wait(DEADLINE).unwrap().into_buffer().unwrap();
    }
}
