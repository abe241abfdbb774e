use std::time::Duration;

use softib_ipc::channel::Protocol;
use softib_ipc::event::EventError;

use crate::ledger::{self, Back, Reply, Request, ask, subscribe};
use crate::{PATIENCE, is_readable, wait_until};

#[test]
fn the_descriptor_is_readable_exactly_while_events_wait() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    let events = subscribe(&connection);
    let mut total = 0;
    for burst in 0..20 {
        (0..burst).for_each(|_| _ = ask(&connection, Request::Add(1)));
        for _ in 0..burst {
            total += 1;
            assert!(is_readable(&events));
            assert_eq!(events.pop().unwrap().unwrap().decode(), total);
        }
        assert!(!is_readable(&events));
        assert!(events.pop().unwrap().is_none());
    }
    assert_eq!(events.wait(Some(Duration::from_millis(1))).unwrap_err(), EventError::TimedOut);
}

#[test]
fn a_full_queue_is_the_servers_to_deal_with() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    let events = subscribe(&connection);
    let fitted = (0..100)
        .take_while(|_| ask(&connection, Request::Add(1)) != Reply::QueueFull)
        .count() as u64;
    assert_eq!(fitted, 1024 / 32);
    assert_eq!(events.pop().unwrap().unwrap().decode(), 1);
    assert_eq!(ask(&connection, Request::Add(1)), Reply::Total(fitted + 1));
}

#[test]
fn a_receiver_that_races_the_sender_misses_nothing() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    let events = subscribe(&connection);
    for first in (1..600).step_by(20) {
        connection.post_all((0..20).map(|_| Request::Add(1))).unwrap();
        for total in first..first + 20 {
            assert_eq!(events.wait(Some(PATIENCE)).unwrap().decode(), total);
        }
    }
}

#[test]
fn a_closed_queue_gives_its_last_events_and_then_says_so() {
    let rig = ledger::start();
    let connection = rig.connect::<Back>(0);
    let events = subscribe(&connection);
    ask(&connection, Request::Add(4));
    ask(&connection, Request::Unsubscribe);
    assert_eq!(events.wait(Some(PATIENCE)).unwrap().decode(), 4);
    assert_eq!(events.wait(Some(PATIENCE)).unwrap_err(), EventError::Closed);
    wait_until(|| rig.with_broker(|broker| broker.deposit_count(Back::SERVICE)) == 0);
}

#[test]
fn a_queue_ends_with_the_broker() {
    let rig = ledger::start();
    let events = subscribe(&rig.connect::<Back>(0));
    drop(rig);
    assert_eq!(events.wait(Some(PATIENCE)).unwrap_err(), EventError::Closed);
}
