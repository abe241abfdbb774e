//! Faults that act on single packets.

use std::time::{Duration, Instant};

use softib_sdk::{Fault, Request, Status};
use softib_subnet::{Counter, Subnet};

use super::*;
use crate::sdk::rig::{HEADER, QKEY, UD, fetched, pattern};

fn counter(rig: &Rig, host: &str, counter: Counter) -> u64 {
    let subnet = Subnet::open(rig.fabric.location().subnet().unwrap()).unwrap();
    subnet.host_named(host).unwrap().ports().map(|port| port.counter(counter)).sum()
}

/// Sends datagrams numbered from 0, clears the faults, and returns the numbers that arrived.
fn arrivals(rig: &Rig, faults: &[Fault], count: u8) -> Vec<u8> {
    const LAST: u8 = u8::MAX;
    let [sender, receiver] = rig.pair(UD);
    (0..2 * u32::from(count) + 1).for_each(|_| receiver.expect_message(HEADER + 1));
    faults.iter().for_each(|fault| drop(inject(rig, fault.clone().operation("send"))));
    (0..count).for_each(|number| drop(sender.run(sender.datagram(&receiver, &[number], QKEY))));
    // A datagram completes before it meets the faults. A call waits for the engine that sends it.
    sender.query().unwrap();
    rig.fabric.clear_faults().unwrap();
    let _ = sender.run(sender.datagram(&receiver, &[LAST], QKEY));
    let numbers = std::iter::repeat_with(|| receiver.node.succeeded().bytes()[HEADER]);
    numbers.take_while(|&number| number != LAST).collect()
}

#[test]
fn a_reliable_connection_hides_each_kind_of_damage() {
    let rig = Rig::new("--seed 1");
    for fault in [Fault::drop(), Fault::corrupt(), Fault::duplicate(), Fault::reorder()] {
        let [one, other] =
            pair(&rig.nodes(), RC, &PathOptions { timeout: 12, ..PathOptions::default() });
        let (target, counter) = (other.node.region(40_000), other.node.region(8));
        let injected = inject(&rig, fault.clone().host("host1").chance(0.04));
        for round in 0..8 {
            let bytes = pattern(40_000, round);
            let _ = one.run(Request::write(one.node.filled(&bytes), target.remote()));
            let read = one.run(Request::read(one.node.buffer(bytes.len()), target.remote()));
            assert!(read.bytes() == bytes, "{fault}");
            let added = one.run(Request::fetch_and_add(one.node.buffer(8), counter.remote(), 1));
            assert_eq!(fetched(added), round, "{fault}");
            one.reaches(&other);
        }
        assert_ne!(hits(&injected), 0, "{fault}");
        injected.clear().unwrap();
    }
}

#[test]
fn datagrams_show_exactly_what_was_done_to_them() {
    let rig = Rig::new("");
    assert_eq!(arrivals(&rig, &[Fault::drop().nth(2)], 4), [0, 2, 3]);
    assert_eq!(arrivals(&rig, &[Fault::drop().nth(2).times(2)], 4), [0, 3]);
    assert_eq!(arrivals(&rig, &[Fault::duplicate().nth(3)], 4), [0, 1, 2, 2, 3]);
    assert_eq!(counter(&rig, "host2", Counter::ReceiveErrors), 0);
    assert_eq!(arrivals(&rig, &[Fault::corrupt().nth(1)], 3), [1, 2]);
    assert_eq!(counter(&rig, "host2", Counter::ReceiveErrors), 1);
}

#[test]
fn a_fault_spares_what_it_is_not_aimed_at() {
    let rig = Rig::new("--topology fat-tree:4");
    let elsewhere = [
        Fault::drop().from("host2"),
        Fault::drop().to("host1"),
        Fault::drop().host("host3,host4"),
        Fault::drop().link("host3"),
        Fault::drop().queue_pair(softib_sdk::Qpn(0xabcde)),
        Fault::drop().mad_class(7),
        Fault::drop().after(Duration::from_secs(3600)),
    ];
    assert_eq!(arrivals(&rig, &elsewhere, 2), [0, 1]);
    for fault in
        [Fault::drop().from("host1"), Fault::drop().to("host2"), Fault::drop().link("host2")]
    {
        assert!(arrivals(&rig, &[fault], 2).is_empty());
    }
}

#[test]
fn the_same_seed_loses_the_same_packets() {
    let with_seed = |seed| arrivals(&Rig::new(["--seed", seed]), &[Fault::drop().chance(0.5)], 30);
    let first = with_seed("7");
    assert!((5..25).contains(&first.len()), "{first:?}");
    assert_eq!(with_seed("7"), first);
    assert_ne!(with_seed("8"), first);
}

#[test]
fn a_delay_and_a_cap_make_a_transfer_take_at_least_so_long() {
    let rig = Rig::new("");
    let [one, other] =
        pair(&rig.nodes(), RC, &PathOptions { timeout: 0, ..PathOptions::default() });
    let target = other.node.region(50_000);
    for (seed, fault) in (0..).zip([Fault::delay(Duration::from_millis(50)), Fault::cap(1_000_000)])
    {
        let (injected, bytes) = (inject(&rig, fault.from("host1")), pattern(50_000, seed));
        let start = Instant::now();
        let _ = one.run(Request::write(one.node.filled(&bytes), target.remote()));
        assert!(start.elapsed() >= Duration::from_millis(50));
        assert!(target.area().to_vec() == bytes);
        injected.clear().unwrap();
    }
}

#[test]
fn retries_that_run_out_name_the_fault_and_its_link() {
    let rig = Rig::new("");
    let [one, other] = hasty_pair(&rig);
    other.expect_message(1);
    let fault = inject(&rig, Fault::drop().link("host2").operation("send"));
    one.fails(Request::send(b"x"), Status::RetriesExceeded);
    assert_eq!(hits(&fault), 8);
    rig.explanation("retry-exceeded").mentions("injected fault 1").mentions("host2 softib0 port 1");
}

#[test]
fn a_partition_stops_only_what_crosses_it_and_only_while_it_lasts() {
    let rig = Rig::new("--topology fat-tree:4");
    let across = hasty_pair(&rig);
    let within = pair(&["host1", "host3"].map(|host| rig.node(host)), RC, &PathOptions::default());
    let partition = inject(&rig, Fault::partition(&["host1", "host3"]));
    within[0].reaches(&within[1]);
    across[1].fails(Request::send(b"x"), Status::RetriesExceeded);
    partition.clear().unwrap();

    wait_until_over(&inject(&rig, Fault::partition(&["host1"]).lasting(Duration::from_millis(5))));
    let again = rig.pair(RC);
    again[0].reaches(&again[1]);
}
