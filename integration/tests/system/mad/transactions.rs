//! Registration, and who gets which request and response.

use std::sync::mpsc;
use std::time::Duration;

use softib_integration::{DEADLINE, wait_for, wait_until};
use softib_sdk::mad::wire::smp::{self, NodeInfo, PKeyTable};
use softib_sdk::mad::wire::{Attribute, Class, Header, Mad, Method, Status};
use softib_sdk::mad::*;
use softib_sdk::{Error, PKey, QKey};

use super::rig::{BRIEF, PATIENT, Rig, next, vendor_mad};

fn refusal<T>(outcome: softib_sdk::Result<T>) -> Refusal {
    match outcome {
        Err(Error::MadRefused(refusal)) => refusal,
        _ => panic!("the MAD server does not refuse"),
    }
}

fn echo(sender: &Sender, request: Message) {
    sender.send(request.address, &request.mad.response(Status::SUCCESS).0).unwrap();
}

#[test]
fn a_class_is_shared_by_role_and_method_but_never_twice() {
    let rig = Rig::new("");
    let register = |role, methods| {
        rig.two.port.register(&Registration {
            methods,
            ..rig.two.port.registration(Class::DEVICE_MANAGEMENT, role)
        })
    };
    let getter = register(Role::AGENT, Methods::of(&[Method::GET])).unwrap();
    let setter = register(Role::AGENT, Methods::of(&[Method::SET])).unwrap();
    let manager = register(Role::MANAGER, Methods::ALL).unwrap();
    assert!(matches!(
        refusal(register(Role::BOTH, Methods::of(&[Method::GET]))),
        Refusal::MethodsInUse { .. }
    ));

    let sender = rig.one.vendor_agent(Role::REQUESTER);
    for (method, agent) in
        [(Method::GET, &getter), (Method::SET, &setter), (Method::TRAP, &manager)]
    {
        sender
            .send(rig.forward(), &Mad::new(Header::new(Class::DEVICE_MANAGEMENT, method, 1, 7)).0)
            .unwrap();
        let message = next(agent);
        assert_eq!((message.mad.header().method, message.address.lid), (method, rig.one.lid()));
    }
    drop(getter);
    register(Role::AGENT, Methods::of(&[Method::GET])).unwrap();
}

#[test]
fn a_client_stays_on_its_own_host_and_with_its_own_agents() {
    let rig = Rig::new("");
    assert!(matches!(
        refusal(rig.one.port.register(&rig.two.vendor(Role::AGENT))),
        Refusal::ForeignPort(_)
    ));
    let everywhere = Registration { ports: Ports::All, ..rig.one.vendor(Role::AGENT) };
    assert_eq!(refusal(rig.one.port.register(&everywhere)), Refusal::AllPorts);
    assert!(matches!(refusal(Port::open(&rig.one.host, None, 9)), Refusal::UnknownPort { .. }));

    let (owner, stranger) = (connect(&rig.one.host).unwrap(), connect(&rig.one.host).unwrap());
    let agent = owner.register(&rig.one.vendor(Role::REQUESTER)).unwrap().agent;
    stranger
        .send(agent, rig.forward(), Expect::response(DEADLINE, 0), &vendor_mad(Method::GET, 1).0)
        .unwrap();
    assert_eq!(stranger.wait(Some(DEADLINE)).unwrap().unwrap().kind, EventKind::REFUSED);
    assert!(stranger.unregister(agent).is_err());
    owner.unregister(agent).unwrap();
}

#[test]
fn an_unanswered_request_is_repeated_and_then_times_out() {
    let rig = Rig::new("");
    let (client, silent) =
        (rig.one.vendor_agent(Role::REQUESTER), rig.two.vendor_agent(Role::AGENT));
    let outcome =
        client.request(rig.forward(), &vendor_mad(Method::GET, 0).0, Retries { count: 2, ..BRIEF });
    assert!(matches!(outcome, Err(Error::Mad(Failure::TimedOut))));
    let copies = [(); 3].map(|()| next(&silent));
    assert!(copies.iter().all(|copy| copy.mad == copies[0].mad));
    let counts = rig.one.port.own_statistics().unwrap();
    assert_eq!((counts.retries, counts.failures), (2, 1));

    echo(&silent, copies[0].clone());
    wait_until("the late response to be dropped", || {
        rig.one.port.statistics().unwrap().unclaimed == 1
    });
    drop(silent);
    let response = client.request(rig.forward(), &vendor_mad(Method::GET, 0).0, PATIENT).unwrap();
    assert_eq!(response.mad.header().status, Status::UNSUPPORTED_ATTRIBUTE);
    rig.fabric.explanation("mad-unclaimed").mentions("host2").mentions("0x35");
}

#[test]
fn a_response_must_match_in_transaction_class_method_and_sender() {
    let rig = Rig::new("");
    let (client, server) =
        (rig.one.vendor_agent(Role::REQUESTER), rig.two.vendor_agent(Role::AGENT));
    let neighbour = rig.one.vendor_agent(Role::REQUESTER);
    std::thread::scope(|scope| {
        let call =
            scope.spawn(|| client.request(rig.forward(), &vendor_mad(Method::GET, 0).0, PATIENT));
        let request = next(&server);
        let right = request.mad.header().response(Status::SUCCESS);
        let wrong = Header { modifier: 1, ..right };
        for header in [
            Header { transaction: right.transaction + 1, ..wrong },
            Header { class: Class(0x36), ..wrong },
            Header { method: Method::REPORT_RESPONSE, ..wrong },
        ] {
            server.send(request.address, &Mad::new(header).0).unwrap();
        }
        neighbour
            .send(Address::general_services(rig.one.port.id(), rig.one.lid()), &Mad::new(wrong).0)
            .unwrap();
        wait_until("the wrong ones to be dropped", || {
            rig.one.port.statistics().unwrap().unclaimed == 4
        });
        server.send(request.address, &Mad::new(right).0).unwrap();
        assert_eq!(call.join().unwrap().unwrap().mad.header(), right);
    });
}

#[test]
fn only_an_offloaded_callback_can_wait_for_an_answer() {
    let rig = Rig::new("");
    let client = rig.one.vendor_agent(Role::REQUESTER);
    for dispatch in [Dispatch::InLine, Dispatch::Offloaded] {
        let (outcomes, outcome) = mpsc::channel();
        let callback = move |sender: &Sender, request: Message| {
            outcomes
                .send(sender.request(request.address, &request.mad.0, PATIENT).map(drop))
                .unwrap();
            echo(sender, request);
        };
        let _server = rig.two.port.serve(&rig.two.vendor(Role::AGENT), dispatch, callback).unwrap();
        client.request(rig.forward(), &vendor_mad(Method::GET, 0).0, PATIENT).unwrap();
        match dispatch {
            Dispatch::InLine => {
                assert!(matches!(outcome.recv().unwrap(), Err(Error::Mad(Failure::WouldDeadlock))))
            }
            Dispatch::Offloaded => outcome.recv().unwrap().unwrap(),
        }
    }
}

#[test]
fn a_mandatory_agent_is_busy_while_it_starts_on_demand() {
    let rig = Rig::new("");
    let registration = rig.two.port.registration(Class::BASEBOARD, Role::AGENT);
    let _starter = rig
        .two
        .port
        .start_on_demand(&registration, move |port| {
            port.serve(&registration, Dispatch::InLine, echo)
        })
        .unwrap();
    let client = rig.one.vendor_agent(Role::REQUESTER);
    let request = Mad::new(Header::new(Class::BASEBOARD, Method::GET, 1, 0));
    let status = || client.request(rig.forward(), &request.0, PATIENT).unwrap().mad.header().status;
    assert_eq!(status(), Status::BUSY);
    assert_eq!(
        wait_for("the agent", || Some(status()).filter(|status| *status != Status::BUSY)),
        Status::SUCCESS
    );
}

#[test]
fn an_alternate_queue_pair_has_its_own_keys() {
    const KEYS: AlternateQueuePair = AlternateQueuePair { pkey: PKey(0x8123), qkey: QKey(0x1234) };
    let rig = Rig::new("");
    let registration = Registration { alternate: Some(KEYS), ..rig.two.vendor(Role::AGENT) };
    assert_eq!(refusal(rig.two.port.register(&registration)), Refusal::UnknownPKey(KEYS.pkey));
    for station in [&rig.one, &rig.two] {
        station.change(&[], 0, |table: &mut PKeyTable| table.pkeys[5] = KEYS.pkey);
    }
    let server = rig.two.port.serve(&registration, Dispatch::InLine, echo).unwrap();
    let client = rig.one.vendor_agent(Role::REQUESTER);
    let ask = |address, retries| client.request(address, &vendor_mad(Method::GET, 0).0, retries);
    let own = rig
        .one
        .port
        .register(&Registration { alternate: Some(KEYS), ..rig.one.vendor(Role::REQUESTER) })
        .unwrap();
    let right = Address { qpn: server.qpn(), qkey: KEYS.qkey, pkey_index: 5, ..rig.forward() };
    let response = own.request(right, &vendor_mad(Method::GET, 0).0, PATIENT).unwrap();
    assert_eq!((response.address.qpn, response.address.pkey_index), (server.qpn(), 5));
    assert!(ask(Address { qkey: QKey(0x4321), ..right }, BRIEF).is_err());
    rig.fabric.explanation("mad-qkey").mentions("0x00004321");
    assert!(ask(Address { pkey_index: 0, ..right }, BRIEF).is_err());
    rig.fabric.explanation("mad-pkey").mentions("0xffff");
    assert_eq!(
        ask(rig.forward(), PATIENT).unwrap().mad.header().status,
        Status::UNSUPPORTED_ATTRIBUTE
    );
}

#[test]
fn on_ethernet_mads_go_by_gid_and_there_is_no_subnet_management() {
    let fabric = softib_integration::Fabric::for_this_process("--link roce");
    let hosts = softib_sdk::Fabric::at(softib_sdk::Location::at(fabric.directory())).unwrap();
    let [one, two] = ["host1", "host2"].map(|name| hosts.host(name).unwrap());
    let port = Port::open(&one, None, 1).unwrap();
    assert_eq!(
        refusal(port.register(&port.registration(Class::SUBNET_LID_ROUTED, Role::REQUESTER))),
        Refusal::NoSubnetManagement
    );
    let agent = port.register(&port.registration(Class::PERFORMANCE, Role::REQUESTER)).unwrap();
    let gid = std::net::IpAddr::V4(two.address()).into();
    let address = Address::general_services(port.id(), softib_sdk::Lid(0)).with_gid(1, gid);
    let response = agent
        .request(address, &Mad::new(Header::new(Class::PERFORMANCE, Method::GET, 1, 0)).0, PATIENT)
        .unwrap();
    assert_eq!((response.mad.header().status, response.address.gid), (Status::SUCCESS, gid));
}

/// Sends `count` requests at once, and checks that each is answered once and in order.
fn pipeline(client: &Client, registration: &Registration, address: Address, count: u64) {
    let agent = client.register(registration).unwrap().agent;
    let request = |number| smp::directed(Method::GET, NodeInfo::ID, 0, number, &[1]).unwrap();
    client
        .send_all((0..count).map(|number| {
            Outgoing::new(agent, address, Expect::response(DEADLINE, 0), request(number))
        }))
        .unwrap();
    for number in 0..count {
        let response = client.wait(Some(DEADLINE)).unwrap().unwrap();
        assert_eq!(
            (response.kind, response.mad.header().transaction as u32),
            (EventKind::RESPONSE, number as u32)
        );
        assert_eq!(response.mad.get::<NodeInfo>().local_port, 1);
    }
    client.unregister(agent).unwrap();
    assert!(client.wait(Some(Duration::ZERO)).unwrap().is_none());
}

#[test]
fn a_deep_pipeline_loses_and_doubles_nothing_while_the_server_is_killed() {
    let rig = Rig::new("");
    let client = connect(&rig.one.host).unwrap();
    let registration = rig.one.port.registration(Class::SUBNET_DIRECTED_ROUTE, Role::REQUESTER);
    let killer = rig.fabric.keep_killing(&["mad"]);
    while killer.kills() < 5 {
        pipeline(&client, &registration, Address::directed(rig.one.port.id()), 2000);
    }
    killer.stop();
}

#[test]
fn hundreds_of_clients_work_at_once() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let rig = Rig::new("");
    let clients: Vec<_> = (0..256).map(|_| connect(&rig.one.host).unwrap()).collect();
    let registration = rig.one.port.registration(Class::SUBNET_DIRECTED_ROUTE, Role::REQUESTER);
    let address = Address::directed(rig.one.port.id());
    std::thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| pipeline(client, &registration, address, 4));
        }
    });
}
