//! What the back end refuses, and what the SDK's own tests leave out.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use softib_sdk::protocol::{Features, Moderation};
use softib_sdk::*;

use super::rig;
use crate::sdk::rig::*;
use crate::sdk::scenarios::members_receive_until_they_leave;

#[test]
fn what_only_a_simulation_has_is_refused_and_not_advertised() {
    let rig = rig();
    let node = rig.node("host1");
    let Node { context, domain, completions } = &node;
    let lacking = Features::RELIABLE_DATAGRAMS
        | Features::XRC
        | Features::ON_DEMAND_PAGING
        | Features::MEMORY_EXTENSIONS
        | Features::REGION_POOLS
        | Features::MODERATION;
    assert!(!context.attributes().features.intersects(lacking));
    refused(domain.adopt(vec![0; 8]), "unsupported");
    rig.explanation("unsupported").mentions("memory that the SDK did not allocate");
    refused(domain.region(8, Access::ON_DEMAND), "missing-feature");
    refused(domain.reserve_key(1), "unsupported");
    refused(context.datagram_domain(), "unsupported");
    refused(context.xrc_domain(), "unsupported");
    refused(node.builder(QueuePairKind::XrcSend).build(), "unsupported");
    refused(completions.moderate(Moderation::default()), "unsupported");
    refused(rig.host("host1").add_adapter(None, 1), "unsupported");
    rig.softib("fault list").fails().says("real adapter");
    rig.softib("capture packets.pcap").fails().says("real adapter");
    assert_eq!(Vec::from_iter(rig.services().into_iter().map(|it| it.name)), ["hca", "cm"]);
}

#[test]
fn a_request_that_the_adapter_is_not_given_fails_in_its_turn() {
    let rig = rig();
    let [sender, receiver] = rig.pair(RC);
    let word = receiver.node.region(8);
    let requests = [
        Request::send(b"first"),
        Request::atomic_write(b"12345678", word.remote()),
        Request::send(b"last"),
    ];
    sender.post_all((0..).zip(requests).map(|(id, request)| request.id(id))).unwrap();
    receiver.expect_message(8);
    assert_eq!(sender.node.succeeded().id, 0);
    let failed = sender.node.failed(Status::LocalOperation);
    assert!(matches!((failed.id, failed.failure.unwrap().cause), (1, Some(Cause::Unsupported(_)))));
    assert_eq!(sender.node.failed(Status::Flushed).id, 2);
    assert_eq!(word.area().to_vec(), [0; 8]);
}

#[test]
fn a_multicast_group_reaches_its_members_until_they_leave() {
    let rig = rig();
    let (group, _joined) = group_for(&rig.node("host1").end(UD).endpoint().unwrap());
    members_receive_until_they_leave(&rig, group);
}

/// Soft-RoCE hears a group through the IP stack, and so only while a socket has joined it.
fn group_for(end: &Endpoint) -> (Gid, Option<UdpSocket>) {
    const GROUP: Ipv4Addr = Ipv4Addr::new(239, 255, 77, 1);
    match end.gid.address() {
        IpAddr::V4(own) => {
            let socket = UdpSocket::bind((own, 0)).unwrap();
            socket.join_multicast_v4(&GROUP, &own).unwrap();
            (IpAddr::from(GROUP).into(), Some(socket))
        }
        _ => (Gid::new(0xff12_401b_ffff_0000, Guid(1)), None),
    }
}

#[test]
fn on_roce_the_hosts_have_the_adapter_s_address_and_its_gid_comes_first() {
    let rig = Rig::of(softib_integration::Fabric::on_simulated_device("--link roce", ""));
    let [one, other] = rig.pair(RC);
    let address = rig.host("host1").address();
    assert_eq!(
        (one.endpoint().unwrap().gid.address(), rig.host("host2").address()),
        (address.into(), address)
    );
    one.reaches(&other);
    super::failures::carries_a_message(&rig);
}
