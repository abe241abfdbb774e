//! What the back end refuses, and what the SDK's own tests leave out.

use softib_integration::DEADLINE;
use softib_sdk::cm::raw::{self, EventKind as Step, PortSpace};
use softib_sdk::protocol::{Features, Moderation};
use softib_sdk::*;

use super::rig;
use crate::sdk::rig::*;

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
fn a_datagram_service_is_found_through_the_connection_manager() {
    let rig = rig();
    let [server, client] = rig.nodes().map(|node| node.end(UD));
    let [listening, asking] = ["host1", "host2"]
        .map(|host| raw::Client::new(&rig.host(host)).unwrap().create_channel().unwrap());
    let next = |channel: &raw::EventChannel, kind: Step| {
        let event = channel.next(Some(DEADLINE)).unwrap().unwrap();
        assert_eq!(event.kind, kind, "{event:?}");
        event
    };
    let lend =
        |id, end: &End| raw::Lend { id, ticket: end.lend().unwrap(), hold_notifications: false };
    let (parameters, address) = (
        raw::Parameters::default(),
        std::net::SocketAddr::from((rig.host("host1").address(), 0)).into(),
    );

    let id = listening.create_id(PortSpace::UDP, 0).unwrap();
    listening.client().call(raw::Bind { id, address }).unwrap();
    let destination = listening.client().call(raw::Listen { id, backlog: 0 }).unwrap().local;
    rig.wait_for_listener(&format!("host1:{}", destination.port()));

    let id = asking.create_id(PortSpace::UDP, 0).unwrap();
    asking.client().call(raw::ResolveAddress { id, source: None, destination }).unwrap();
    next(&asking, Step::ADDRESS_RESOLVED);
    asking.client().call(raw::ResolveRoute { id, timeout_milliseconds: 60_000 }).unwrap();
    next(&asking, Step::ROUTE_RESOLVED);
    asking.client().call(lend(id, &client)).unwrap();
    asking.client().call(raw::Connect { id, parameters, private_data: Vec::new() }).unwrap();

    let id = next(&listening, Step::CONNECT_REQUEST).id;
    listening.client().call(lend(id, &server)).unwrap();
    server.expect_message(HEADER + 5);
    listening
        .client()
        .call(raw::Accept { id, user_data: 0, parameters, private_data: Vec::new() })
        .unwrap();

    let found = next(&asking, Step::ESTABLISHED);
    let way = client.node.domain.address(found.route).unwrap();
    let _ = client.run(Request::send(b"hello").to(
        &way,
        found.parameters.queue_pair,
        found.parameters.qkey,
    ));
    assert_eq!(&server.node.succeeded().bytes()[HEADER..], b"hello");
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
