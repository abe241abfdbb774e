//! Identifiers, addresses, events and rejects.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use softib_integration::wait_until;
use softib_sdk::QueuePairState;
use softib_sdk::cm::raw::*;

use super::rig::*;

fn is_readable(end: &End) -> bool {
    poll(&mut [PollFd::new(&end.0, PollFlags::IN)], Some(&Timespec::default())).unwrap() == 1
}

#[test]
fn private_data_and_depths_arrive_at_their_limits() {
    for link in LINKS {
        let rig = Rig::new(link);
        let (server, client) = rig.server_and_client();
        let id = client.routed(rig.address("host1", PORT));
        let too_long = refusal(client.connect(id, 5, &pattern(57)));
        assert!(matches!(too_long, Refusal::PrivateDataTooLong { length: 57, limit: 56, .. }));
        let offered = Parameters { responder_resources: 4, initiator_depth: 2, ..parameters(5) };
        client.call(Connect { id, parameters: offered, private_data: pattern(56) }).unwrap();

        let request = server.expect(EventKind::CONNECT_REQUEST);
        assert_eq!(request.private_data, pattern(56));
        assert_eq!(request.details.local, rig.address("host1", PORT));
        assert_eq!(request.details.remote, client.call(Query { id }).unwrap().local);
        let Parameters { responder_resources, initiator_depth, .. } = request.parameters;
        assert_eq!((responder_resources, initiator_depth), (2, 4));
        assert_eq!(refusal(server.accept(request.id, 6, &pattern(197))).errno(), Errno::INVAL);
        let parameters = Parameters { responder_resources: 1, initiator_depth: 3, ..parameters(6) };
        server
            .call(Accept { id: request.id, user_data: 9, parameters, private_data: pattern(196) })
            .unwrap();

        assert_eq!(client.expect(EventKind::CONNECT_RESPONSE).private_data, pattern(196));
        let plan = |state| client.call(PlanTransition { id, state }).unwrap().attributes;
        assert_eq!(plan(QueuePairState::ReadyToReceive).responder_depth, 3);
        assert_eq!(plan(QueuePairState::ReadyToSend).initiator_depth, 1);
        client.call(Confirm { id }).unwrap();
        assert_eq!(server.expect(EventKind::ESTABLISHED).user_data, 9);
    }
}

/// Scenario 11.
#[test]
fn nobody_listening_is_reason_8_and_a_reject_is_reason_28_with_its_data() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    client.connect(client.routed(rig.address("host1", PORT + 1)), 5, b"").unwrap();
    assert_eq!(client.expect(EventKind::REJECTED).status, 8);
    let listener = format!("process {} on host1 listens at 0.0.0.0:{PORT}", std::process::id());
    let wanted = format!("nobody listens at {}", rig.address("host1", PORT + 1));
    rig.explanation("no-listener").mentions(&wanted).mentions(&listener).mentions("on host2");

    client.connect(client.routed(rig.address("host1", PORT)), 5, b"").unwrap();
    let id = server.expect(EventKind::CONNECT_REQUEST).id;
    let reject =
        |length| Reject { id, reason: RejectReason::CONSUMER, private_data: pattern(length) };
    assert_eq!(refusal(server.call(reject(149))).errno(), Errno::INVAL);
    server.call(reject(148)).unwrap();
    let rejected = client.expect(EventKind::REJECTED);
    assert_eq!((rejected.status, rejected.private_data), (28, pattern(148)));
    let place = rig.address("host1", PORT).to_string();
    rig.explanation("connection-rejected").mentions(&place).mentions("on host2").mentions("148");
}

/// Scenario 12.
#[test]
fn a_queue_pair_that_is_still_connected_is_stale() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    let [old, second, third] = [(); 3].map(|()| client.routed(rig.address("host1", PORT)));
    let accepted = client.establish(old, &server, 0x77);
    let ends = server.call(Query { id: accepted }).unwrap();

    client.connect(second, 0x77, b"").unwrap();
    let rejected = client.expect(EventKind::REJECTED);
    assert_eq!((rejected.id, rejected.status), (second, 10));
    let old_connection = format!("{} to {}", ends.remote, ends.local);
    rig.explanation("stale-connection").mentions("queue pair 0x77").mentions(&old_connection);

    assert_eq!(client.expect(EventKind::DISCONNECTED).id, old);
    client.call(Disconnect { id: old }).unwrap();
    // If the reject was slow, the request has been repeated, and the repeat was no longer stale.
    let mut event = server.next();
    if event.kind == EventKind::CONNECT_REQUEST {
        assert_eq!(event.details.remote, client.call(Query { id: second }).unwrap().local);
        server.call(DestroyId { id: event.id }).unwrap();
        event = server.next();
    }
    assert_eq!((event.kind, event.id), (EventKind::DISCONNECTED, accepted));
    client.establish(third, &server, 0x77);
}

#[test]
fn another_clients_handles_are_useless() {
    let rig = Rig::new("");
    let (owner, stranger) = (rig.end("host1"), rig.end("host1"));
    let (id, channel) = (owner.listen(PORT, 0), owner.0.handle());
    assert_eq!(refusal(stranger.call(DestroyId { id })).errno(), Errno::NOENT);
    assert_eq!(refusal(stranger.call(TakeEvent { channel })).errno(), Errno::NOENT);
    assert_eq!(
        refusal(stranger.call(Migrate { id: stranger.id(), channel })).errno(),
        Errno::NOENT
    );
    let on_behalf_of = Some(Process { host: 1, pid: 1 });
    assert_eq!(refusal(stranger.call(CreateChannel { on_behalf_of })), Refusal::NotAService);

    owner.call(DestroyId { id }).unwrap();
    owner.id();
    assert_eq!(refusal(owner.call(Query { id })).errno(), Errno::NOENT);
}

#[test]
fn destroying_or_moving_an_identifier_takes_only_its_events() {
    let rig = Rig::new("");
    let end = rig.end("host1");
    let other = End(end.0.client().create_channel().unwrap());
    let destination = rig.address("host2", PORT);
    let [first, second, third] = [(); 3].map(|()| end.id());
    assert!(!is_readable(&end));
    for id in [first, second, third] {
        end.call(ResolveAddress { id, source: None, destination }).unwrap();
    }
    assert_eq!(end.call(DestroyId { id: first }).unwrap(), 0);
    assert_eq!(end.expect(EventKind::ADDRESS_RESOLVED).id, second);
    assert_eq!(end.call(DestroyId { id: second }).unwrap(), 1);

    assert!(is_readable(&end));
    end.call(Migrate { id: third, channel: other.0.handle() }).unwrap();
    assert!(!is_readable(&end) && is_readable(&other));
    end.call(DestroyId { id: third }).unwrap();
    assert!(!is_readable(&other));
}

#[test]
fn requests_in_the_wrong_state_or_for_the_wrong_address_are_explained() {
    let rig = Rig::new("");
    let end = rig.end("host1");
    let id = end.id();
    let route = ResolveRoute { id, timeout_milliseconds: 1 };
    for result in [
        end.connect(id, 5, b""),
        end.accept(id, 5, b""),
        end.call(route),
        end.call(Disconnect { id }),
    ] {
        assert_eq!(refusal(result).errno(), Errno::INVAL);
    }
    rig.explanation("cm-state").mentions("cannot connect").mentions("not bound");

    let foreign = refusal(end.call(Bind { id, address: rig.address("host2", PORT) }));
    assert_eq!(foreign.errno(), Errno::ADDRNOTAVAIL);
    let own = rig.address("host1", PORT);
    end.call(Bind { id, address: own }).unwrap();
    assert_eq!(refusal(end.call(Bind { id: end.id(), address: own })).errno(), Errno::ADDRINUSE);
    rig.explanation("address-in-use").mentions(&format!("process {}", std::process::id()));

    end.call(ResolveAddress { id, source: None, destination: address("192.0.2.1:1") }).unwrap();
    end.expect(EventKind::ADDRESS_ERROR);
    rig.explanation("unknown-address").mentions("192.0.2.1");
}

#[test]
fn every_family_reaches_other_hosts_and_its_own() {
    for link in LINKS {
        let rig = Rig::new(link);
        let (here, there) = (rig.end("host1"), rig.end("host2"));
        let server = rig.end("host1");
        let listen = |address| {
            let id = server.id();
            server.call(Bind { id, address }).unwrap();
            server.call(Listen { id, backlog: 0 }).unwrap().local.port()
        };
        let port = listen(address("[::]:0"));
        let (ipv4, gid) = (
            rig.host("host1").address(),
            rig.host("host1").open().unwrap().query_port(1).unwrap().gids[0],
        );
        let service = PortSpace::TCP.service(PORT);
        listen(Address::infiniband(Default::default(), Default::default(), service));
        let rows = [
            (&here, address(&format!("127.0.0.1:{port}"))),
            (&here, address(&format!("[::1]:{port}"))),
            (&here, rig.address("host1", port)),
            (&there, rig.address("host1", port)),
            (&there, address(&format!("[::ffff:{ipv4}]:{port}"))),
            (&there, address(&format!("[{gid}]:{port}"))),
            (&there, Address::infiniband(gid, softib_sdk::PKey::DEFAULT, service)),
        ];
        for (number, (client, destination)) in (1..).zip(rows) {
            let id = client.establish(client.routed(destination), &server, number);
            let local = server.call(Query { id }).unwrap().local;
            assert_eq!(local.to_string(), destination.to_string());
        }
    }
}

#[test]
fn a_datagram_service_is_looked_up_accepted_or_refused() {
    for link in LINKS {
        let rig = Rig::new(link);
        let (server, client) = (rig.end("host1"), rig.end("host2"));
        let ask = |port: u16, data: &[u8]| {
            let id = client.0.create_id(PortSpace::UDP, 0).unwrap();
            client.resolve(id, rig.address("host1", port));
            client.connect(id, 0, data).unwrap();
        };
        // At another port, or a late repeat of this lookup would reach the listener below.
        ask(PORT + 1, b"");
        assert_eq!(client.next().lookup_status(), Some(LookupStatus::UNSUPPORTED));

        let id = server.0.create_id(PortSpace::UDP, 0).unwrap();
        server.call(Bind { id, address: rig.address("host1", PORT) }).unwrap();
        server.call(Listen { id, backlog: 0 }).unwrap();
        ask(PORT, &pattern(180));
        let request = server.expect(EventKind::CONNECT_REQUEST);
        assert_eq!(request.private_data, pattern(180));
        server.accept(request.id, 0x42, &pattern(136)).unwrap();
        let found = client.expect(EventKind::ESTABLISHED);
        assert_eq!((found.parameters.queue_pair.0, found.parameters.qkey.0), (0x42, 0x0123_4567));
        assert_eq!(found.private_data, pattern(136));

        ask(PORT, b"");
        server.call(DestroyId { id: server.expect(EventKind::CONNECT_REQUEST).id }).unwrap();
        assert_eq!(client.next().lookup_status(), Some(LookupStatus::REJECTED));
    }
}

#[test]
fn a_flood_stops_at_the_backlog_and_spares_other_listeners() {
    let rig = Rig::new("");
    let (flooded, flood) = (rig.end("host1"), rig.end("host2"));
    let listener = flooded.listen(PORT + 1, 3);
    let ids: Vec<_> = (0..50).map(|_| flood.routed(rig.address("host1", PORT + 1))).collect();
    (1..).zip(ids).for_each(|(number, id)| flood.connect(id, number, b"").unwrap());
    rig.explanation("backlog-full").mentions("backlog of 3");

    let (server, client) = rig.server_and_client();
    client.establish(client.routed(rig.address("host1", PORT)), &server, 100);

    // The three that waited are rejected with the listener; the others then find nobody.
    flooded.call(DestroyId { id: listener }).unwrap();
    let reasons: Vec<_> = (0..50).map(|_| flood.expect(EventKind::REJECTED).status).collect();
    assert_eq!(reasons.iter().filter(|&&reason| reason == 28).count(), 3);
    assert_eq!(reasons.iter().filter(|&&reason| reason == 8).count(), 47);
    rig.explanation("connection-abandoned").mentions("on host2");
}

#[test]
fn closing_a_channel_disconnects_its_peers_and_frees_its_ports() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    for number in 0..40 {
        client.establish(client.routed(rig.address("host1", PORT)), &server, number);
    }
    drop(server);
    assert_eq!(client.call(ListListeners::default()).unwrap(), []);
    (0..40).for_each(|_| drop(client.expect(EventKind::DISCONNECTED)));
    rig.end("host1").listen(PORT, 0);
}

#[test]
fn a_disconnect_ends_in_time_wait_at_both_ends() {
    let rig = Rig::new("--link roce");
    let (server, client) = rig.server_and_client();
    let id = client.id();
    client.call(SetOption { id, option: IdOption::AckTimeout(8) }).unwrap();
    client.resolve(id, rig.address("host1", PORT));
    let accepted = client.establish(id, &server, 5);
    let plan = PlanTransition { id, state: QueuePairState::ReadyToSend };
    assert_eq!(client.call(plan).unwrap().attributes.timeout, 8);

    client.call(Disconnect { id }).unwrap();
    server.call(Disconnect { id: accepted }).unwrap();
    for end in [&server, &client] {
        end.expect(EventKind::DISCONNECTED);
    }
    server.call(Disconnect { id: accepted }).unwrap();
    for end in [&server, &client] {
        let event = end.0.next(Some(softib_integration::DEADLINE)).unwrap().unwrap();
        assert_eq!(event.kind, EventKind::TIME_WAIT_OVER);
    }
}

#[test]
fn a_path_can_be_given_and_an_alternate_loaded() {
    let rig = Rig::new("--link roce");
    let (server, client) = rig.server_and_client();
    let (id, destination) = (client.id(), rig.address("host1", PORT));
    let path = Path { traffic_class: 32, ..client.resolve(client.id(), destination).path };
    client.call(ResolveAddress { id, source: None, destination }).unwrap();
    client.expect(EventKind::ADDRESS_RESOLVED);
    client.call(SetOption { id, option: IdOption::Path(path) }).unwrap();
    client.expect(EventKind::ROUTE_RESOLVED);
    let accepted = client.establish(id, &server, 5);
    assert_eq!(server.call(Query { id: accepted }).unwrap().path.traffic_class, 32);

    let [local_gid, remote_gid] = ["host2", "host1"]
        .map(|host| rig.host(host).open().unwrap().query_port(1).unwrap().gids[0]);
    let alternate = Path { local_gid, remote_gid, ..path };
    client.call(SetOption { id, option: IdOption::AlternatePath(alternate) }).unwrap();
    wait_until("the APR", || client.call(Query { id }).unwrap().alternate_path == Some(alternate));
    server.call(Notify { id: accepted, notice: Notice::PathMigrated }).unwrap();
    assert_eq!(server.call(Query { id: accepted }).unwrap().path.remote_gid, local_gid);
}

#[test]
fn a_process_has_a_quota() {
    let rig = Rig::with_quota(2);
    let end = rig.end("host1");
    let [id, _] = [end.id(), end.id()];
    assert_eq!(refusal(rig.end("host1").0.create_id(PortSpace::TCP, 0)).errno(), Errno::NOMEM);
    rig.end("host2").id();
    end.call(DestroyId { id }).unwrap();
    end.id();
}

#[test]
fn a_process_cannot_heap_up_events_over_its_identifiers() {
    let rig = Rig::with_quota(2);
    let end = rig.end("host1");
    let ids = [end.id(), end.id()];
    let destination = address("192.0.2.1:1");
    let fail_to_resolve = |id| end.call(ResolveAddress { id, source: None, destination });
    (0..4096 + 2).for_each(|count| _ = fail_to_resolve(ids[count % 2]).unwrap());
    assert_eq!(refusal(fail_to_resolve(ids[0])).errno(), Errno::NOMEM);
    rig.kill("cm");
    assert_eq!(refusal(fail_to_resolve(ids[1])).errno(), Errno::NOMEM);
    rig.end("host2").routed(rig.address("host1", PORT));
    end.expect(EventKind::ADDRESS_ERROR);
    fail_to_resolve(ids[0]).unwrap();
    end.call(DestroyId { id: ids[1] }).unwrap();
    fail_to_resolve(ids[0]).unwrap();
}

#[test]
fn a_removed_adapter_is_an_event() {
    let rig = Rig::new("");
    let (server, client) = rig.server_and_client();
    let id = client.routed(rig.address("host1", PORT));
    client.establish(id, &server, 5);
    let host = rig.host("host2");
    host.remove_adapter(&host.adapter(None).unwrap().name, true).unwrap();
    assert_eq!(client.expect(EventKind::ADAPTER_REMOVED).id, id);
    assert_eq!(refusal(client.call(Disconnect { id })).errno(), Errno::INVAL);
    client.call(DestroyId { id }).unwrap();
    let destination = rig.address("host1", PORT);
    let resolve = ResolveAddress { id: client.id(), source: None, destination };
    assert_eq!(refusal(client.call(resolve)).errno(), Errno::NODEV);
}

#[test]
fn without_a_manager_there_is_no_path() {
    let rig = Rig::new("--sm none");
    let (end, destination) = (rig.end("host2"), rig.address("host1", PORT));
    let id = end.id();
    end.call(ResolveAddress { id, source: None, destination }).unwrap();
    end.expect(EventKind::ADDRESS_RESOLVED);
    end.call(ResolveRoute { id, timeout_milliseconds: 100 }).unwrap();
    end.expect(EventKind::ROUTE_ERROR);
    rig.explanation("no-path").mentions("no subnet manager");
}

#[test]
fn a_new_lid_is_an_event() {
    let rig = Rig::new("--sm none");
    let (subnet, end) = (rig.subnet(), rig.end("host1"));
    subnet.configure_without_manager();
    let id = end.id();
    end.call(Bind { id, address: rig.address("host1", PORT) }).unwrap();
    let port = subnet.host(0).unwrap().ports().next().unwrap();
    port.change_settings(|settings| settings.lid = softib_sdk::Lid(99));
    assert_eq!(end.expect(EventKind::ADDRESS_CHANGED).id, id);
}

#[test]
#[ignore = "the retries take 34 seconds"]
fn a_peer_behind_a_cut_cable_is_unreachable() {
    let rig = Rig::new("--link roce");
    let (_server, client) = rig.server_and_client();
    let id = client.routed(rig.address("host1", PORT));
    rig.subnet().host(0).unwrap().ports().next().unwrap().set_cable_cut(true);
    client.connect(id, 5, b"").unwrap();
    assert_eq!(client.expect(EventKind::UNREACHABLE).status, -Errno::TIMEDOUT.raw_os_error());
    rig.explanation("peer-unreachable").mentions("host1");
}
