//! The SDK's DAT interface, and what happens when processes die.

use std::time::Duration;

use softib_integration::{DEADLINE, Fabric, Signal, wait_until};
use softib_sdk::dat::{
    Adapter, Address, Alarm, Completion, CompletionFlags, ConnectionChange, Dispatcher, Endpoint,
    Event, Failure, Manner, Operation, Parts, Privileges, Quality, ServicePoint, Streams, Subtype,
    Transfer, Zone,
};
use softib_sdk::{Location, Status, raw};

const PATIENCE: Option<Duration> = Some(DEADLINE);

/// An adapter with one dispatcher for everything.
struct Side {
    adapter: Adapter,
    zone: Zone,
    events: Dispatcher,
}

impl Side {
    fn open(fabric: &Fabric, host: &str) -> Self {
        let host =
            softib_sdk::Fabric::at(Location::at(fabric.directory())).unwrap().host(host).unwrap();
        let adapter = Adapter::open(&host, None).unwrap();
        Self {
            zone: adapter.zone().unwrap(),
            events: adapter.dispatcher(64, Streams::all(), None).unwrap(),
            adapter,
        }
    }

    fn endpoint(&self) -> Endpoint {
        self.adapter.endpoint(Parts::new(&self.zone, &self.events), None).unwrap()
    }

    fn listen(&self) -> ServicePoint {
        self.adapter.listen(None, &self.events).unwrap()
    }

    fn next(&self) -> Event {
        self.events.wait(PATIENCE).unwrap().expect("an event")
    }

    #[track_caller]
    fn expect(&self, endpoint: &Endpoint, change: ConnectionChange) {
        let Event::Connection(event) = self.next() else { panic!("no connection event") };
        assert_eq!((event.endpoint, event.change), (endpoint.id(), change));
    }

    #[track_caller]
    fn completion(&self) -> Completion {
        let Event::Completion(completion) = self.next() else { panic!("no completion") };
        assert_eq!(completion.status, Status::Success);
        completion
    }

    fn call(&self, server: &Self, qualifier: u64) -> Endpoint {
        let (active, address) =
            (self.endpoint(), Address::new(server.adapter.address(), qualifier));
        active.connect(address, None, &[], Quality::empty()).unwrap();
        active
    }

    fn connect(&self, server: &Self, point: &ServicePoint) -> (Endpoint, Endpoint) {
        let (active, passive) = (self.call(server, point.qualifier()), server.endpoint());
        let Event::Request(request) = server.next() else { panic!("no request") };
        server.adapter.accept(&request, &passive, &[]).unwrap();
        self.expect(&active, ConnectionChange::ESTABLISHED);
        server.expect(&passive, ConnectionChange::ESTABLISHED);
        (active, passive)
    }
}

fn sides() -> (Side, Side, Fabric) {
    let fabric = Fabric::for_this_process("");
    (Side::open(&fabric, "host2"), Side::open(&fabric, "host1"), fabric)
}

fn queue_pairs(side: &Side) -> usize {
    raw::Connection::new(side.adapter.host()).unwrap().queue_pairs().unwrap().len()
}

#[test]
fn every_kind_of_transfer_moves_its_bytes() {
    let (client, server, _fabric) = sides();
    let (active, passive) = client.connect(&server, &server.listen());
    let [here, there] =
        [&client, &server].map(|side| side.zone.allocate(4096, Privileges::all()).unwrap());
    let run = |transfer, range: std::ops::Range<usize>| {
        active.post(transfer, &[here.local(range.clone())], 7, CompletionFlags::empty()).unwrap();
        let done = client.completion();
        assert_eq!(
            (done.endpoint, done.cookie, done.length as usize),
            (active.id(), 7, range.len())
        );
        done.operation
    };
    let pattern: Vec<u8> = (0..1000).map(|index| (index * 7) as u8).collect();
    here.write(0, &pattern);
    for length in [0, 1, 64, 65, 256, 257, 1000] {
        there.write(0, &[0; 1000]);
        passive.post_receive(&[there.local(..1000)], 8).unwrap();
        assert_eq!(run(Transfer::Send, 0..length), Operation::Send);
        assert_eq!(server.completion().length as usize, length);
        assert_eq!(there.read(..length), pattern[..length]);
    }
    passive.post_receive(&[], 9).unwrap();
    run(Transfer::WriteWithImmediate(there.remote(2000..3000), 0xfeed), 0..1000);
    assert_eq!(server.completion().operation, Operation::WrittenWithImmediate(0xfeed));
    assert_eq!(run(Transfer::Read(there.remote(2000..3000)), 1000..2000), Operation::Read);
    assert_eq!(here.read(1000..2000), pattern);

    let target = there.remote(4000..4008);
    run(Transfer::FetchAndAdd { target, add: 5 }, 0..8);
    run(Transfer::CompareAndSwap { target, compare: 5, swap: 11 }, 0..8);
    assert_eq!(
        (here.read(..8), there.read(4000..4008)),
        (5u64.to_ne_bytes().into(), 11u64.to_ne_bytes().into())
    );
}

#[test]
fn objects_of_another_adapter_are_refused_and_dropped_ones_are_freed() {
    let (client, server, _fabric) = sides();
    let refused =
        client.adapter.endpoint(Parts::new(&server.zone, &client.events), None).unwrap_err();
    assert_eq!(
        refused.status(),
        softib_sdk::dat::Status(Failure::INVALID_HANDLE, Subtype::HANDLE_PZ)
    );
    let (active, passive) = client.connect(&server, &server.listen());
    let Side { adapter, zone, events } = client;
    drop((zone, events));
    assert_eq!(adapter.close(Manner::Graceful).unwrap_err().status().1, Subtype::IA_IN_USE);
    drop(active);
    server.expect(&passive, ConnectionChange::DISCONNECTED);
    adapter.close(Manner::Graceful).unwrap();
}

#[test]
fn a_killed_programs_peer_is_told_and_all_it_held_is_freed() {
    let (client, server, fabric) = sides();
    let mut victim = fabric.exec("host1", super::compile(&fabric, "victim")).spawn();
    fabric.wait_for_listener("host1:7000");
    let active = client.call(&server, 7000);
    client.expect(&active, ConnectionChange::ESTABLISHED);
    victim.wait_for_output("connected");
    victim.signal(Signal::KILL);
    client.expect(&active, ConnectionChange::BROKEN);
    fabric.explanation("dat-connection-broken").mentions("without disconnecting");
    wait_until("the qualifier to be free", || {
        server.adapter.listen(Some(7000), &server.events).is_ok()
    });
    wait_until("the queue pair to go", || queue_pairs(&server) == 1);
}

#[test]
fn each_event_comes_once_while_the_dat_server_is_killed() {
    let (client, server, fabric) = sides();
    let (point, killer) = (server.listen(), fabric.keep_killing(&["dapl"]));
    for round in (0..).take_while(|&round| round < 20 || killer.kills() < 20) {
        let (active, passive) = client.connect(&server, &point);
        active.disconnect([Manner::Abrupt, Manner::Graceful][round % 2]).unwrap();
        client.expect(&active, ConnectionChange::DISCONNECTED);
        server.expect(&passive, ConnectionChange::DISCONNECTED);
    }
    killer.stop();
    assert_eq!((client.events.dequeue().unwrap(), server.events.dequeue().unwrap()), (None, None));
    wait_until("the queue pairs to go", || queue_pairs(&server) == 0);
}

#[test]
fn transfers_go_on_while_the_dat_server_is_stopped() {
    let (client, server, fabric) = sides();
    let (active, passive) = client.connect(&server, &server.listen());
    let exchange = || {
        passive.post_receive(&[], 1).unwrap();
        active.post(Transfer::Send, &[], 2, CompletionFlags::empty()).unwrap();
        assert_eq!((server.completion().cookie, client.completion().cookie), (1, 2));
    };
    exchange();
    let pid = fabric.service("dapl").pid.unwrap();
    softib_integration::signal(pid, Signal::STOP);
    (0..10).for_each(|_| exchange());
    softib_integration::signal(pid, Signal::CONT);
}

#[test]
fn the_end_of_the_fabric_ends_a_wait() {
    let (client, _, fabric) = sides();
    drop(fabric);
    assert!(client.events.wait(PATIENCE).is_err());
    assert_eq!(
        client.adapter.asynchronous_events().dequeue().unwrap(),
        Some(Event::Alarm(Alarm::Catastrophe))
    );
}

fn connects_many(endpoints: usize) -> usize {
    let (client, server, fabric) = sides();
    let resident = || {
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            fabric.service("dapl").pid.unwrap()
        ))
        .unwrap();
        let kibibytes = |name| {
            status
                .split(name)
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .parse::<usize>()
                .unwrap()
        };
        (kibibytes("RssAnon:") + kibibytes("RssShmem:")) * 1024
    };
    let (point, before) = (server.listen(), resident());
    let pairs: Vec<_> = (0..endpoints / 2).map(|_| client.connect(&server, &point)).collect();
    for (cookie, (active, passive)) in (0..).zip(&pairs) {
        passive.post_receive(&[], cookie).unwrap();
        active.post(Transfer::Send, &[], cookie, CompletionFlags::SUPPRESS).unwrap();
        let received = server.completion();
        assert_eq!((received.endpoint, received.cookie), (passive.id(), cookie));
    }
    resident().saturating_sub(before) / endpoints
}

#[test]
fn many_endpoints_share_a_dispatcher() {
    connects_many(100);
}

#[test]
#[ignore = "it takes a minute in a debug build"]
fn ten_thousand_endpoints_take_under_two_kibibytes_each() {
    let bytes = connects_many(10_000);
    assert!(bytes < 2048, "{bytes} bytes each");
    println!("{bytes} bytes each");
}
