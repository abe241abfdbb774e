//! The system's connection manager, through the calls that the SDK's connections do not make.

use std::net::SocketAddr;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_integration::{DEADLINE, wait_until};
use softib_sdk::cm::raw::{self, EventChannel, EventKind as Step, IdHandle, PortSpace};
use softib_sdk::*;

use super::rig;
use crate::sdk::rig::*;

fn channel(rig: &Rig, host: &str) -> EventChannel {
    raw::Client::new(&rig.host(host)).unwrap().create_channel().unwrap()
}

#[track_caller]
fn next(channel: &EventChannel, kind: Step) -> raw::Event {
    let event = channel.next(Some(DEADLINE)).unwrap().unwrap();
    assert_eq!(event.kind, kind, "{event:?}");
    event
}

fn has_events(channel: &EventChannel) -> bool {
    poll(&mut [PollFd::new(channel, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// A listener on `host1`, and its address.
fn listen(rig: &Rig, channel: &EventChannel, space: PortSpace) -> (IdHandle, raw::Address) {
    let id = channel.create_id(space, 0).unwrap();
    let address = SocketAddr::from((rig.host("host1").address(), 0)).into();
    channel.client().call(raw::Bind { id, address }).unwrap();
    let local = channel.client().call(raw::Listen { id, backlog: 0 }).unwrap().local;
    rig.wait_for_listener(&format!("host1:{}", local.port()));
    (id, local)
}

/// Asks `destination` for a connection of `end`'s.
fn ask(channel: &EventChannel, space: PortSpace, end: &End, destination: raw::Address) {
    let (id, client) = (channel.create_id(space, 0).unwrap(), channel.client());
    client.call(raw::ResolveAddress { id, source: None, destination }).unwrap();
    next(channel, Step::ADDRESS_RESOLVED);
    client.call(raw::ResolveRoute { id, timeout_milliseconds: 60_000 }).unwrap();
    next(channel, Step::ROUTE_RESOLVED);
    lend(channel, id, end);
    let parameters = raw::Parameters::default();
    client.call(raw::Connect { id, parameters, private_data: Vec::new() }).unwrap();
}

fn lend(channel: &EventChannel, id: IdHandle, end: &End) {
    let ticket = end.lend().unwrap();
    channel.client().call(raw::Lend { id, ticket, hold_notifications: false }).unwrap();
}

#[test]
fn a_datagram_service_is_found() {
    let rig = rig();
    let [server, client] = rig.nodes().map(|node| node.end(UD));
    let [listening, asking] = ["host1", "host2"].map(|host| channel(&rig, host));
    let (_, destination) = listen(&rig, &listening, PortSpace::UDP);
    ask(&asking, PortSpace::UDP, &client, destination);

    let id = next(&listening, Step::CONNECT_REQUEST).id;
    lend(&listening, id, &server);
    server.expect_message(HEADER + 5);
    let parameters = raw::Parameters::default();
    let accept = raw::Accept { id, user_data: 0, parameters, private_data: Vec::new() };
    listening.client().call(accept).unwrap();

    let raw::Event { route, parameters: found, .. } = next(&asking, Step::ESTABLISHED);
    let way = client.node.domain.address(route).unwrap();
    let _ = client.run(Request::send(b"hello").to(&way, found.queue_pair, found.qkey));
    assert_eq!(&server.node.succeeded().bytes()[HEADER..], b"hello");
}

#[test]
fn a_waiting_request_moves_with_its_listener_and_is_rejected_at_its_end() {
    let rig = rig();
    let [old, asking] = ["host1", "host2"].map(|host| channel(&rig, host));
    let new = old.client().create_channel().unwrap();
    let client = rig.node("host2").end(RC);
    let (id, destination) = listen(&rig, &old, PortSpace::TCP);
    ask(&asking, PortSpace::TCP, &client, destination);
    wait_until("the request", || has_events(&old));

    old.client().call(raw::Migrate { id, channel: new.handle() }).unwrap();
    assert!(has_events(&new) && !has_events(&old));
    old.client().call(raw::DestroyId { id }).unwrap();
    assert!(!has_events(&new));
    next(&asking, Step::REJECTED);
}
