//! Clients that write their channel's memory by hand.

use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::wires::Wires;
use super::{Departure, Endpoint, Garbage, Incoming, Protocol, Roster};
use crate::memory::SharedMemory;
use crate::rig::Rig;
use crate::ring::{Label, RingMemory};
use crate::store::Store;
use crate::{broker, message};

enum Echo {}

impl Protocol for Echo {
    const SERVICE: &'static str = "echo";
    const RING_SIZE: u32 = 1024;
    type Request = String;
    type Reply = String;
}

/// An echo server, and the reasons for which its clients leave.
fn start() -> (Rig, Receiver<Departure>) {
    let (rig, (sender, departures)) = (Rig::new(&[Echo::SERVICE]), mpsc::channel());
    rig.spawn(Echo::SERVICE, move |link| {
        let (store, roster) = Store::open(link.store_file(), 1, Roster::new).unwrap();
        let (mut endpoint, mut journal) =
            (Endpoint::<Echo>::new(link, roster).unwrap(), store.journal(0));
        let step = journal.step();
        loop {
            match endpoint.next(&step, None) {
                Incoming::Request(request) => {
                    endpoint.reply(&step, request.reply_to, &request.message.decode())
                }
                Incoming::Disconnected(_, cause) => _ = sender.send(cause),
                Incoming::Shutdown => return,
                _ => {}
            }
        }
    });
    (rig, departures)
}

fn connect_raw(rig: &Rig) -> (Wires, SharedMemory) {
    let descriptors = broker::introduce(rig.path(), Echo::SERVICE, 0, Echo::RING_SIZE).unwrap();
    let memory = SharedMemory::map(descriptors[1].as_fd()).unwrap();
    (Wires::open(descriptors, Echo::RING_SIZE).unwrap(), memory)
}

/// Why a client that does `misbehave` is dropped. A client beside it must not notice.
fn fate_of(misbehave: impl FnOnce(&Wires)) -> Garbage {
    let (rig, departures) = start();
    let (bystander, (wires, _)) = (rig.connect::<Echo>(0), connect_raw(&rig));
    misbehave(&wires);
    wires.wake_server();
    let departure = departures.recv_timeout(Duration::from_secs(60)).unwrap();
    assert!(wires.is_closed());
    assert_eq!(bystander.call(&"still here".into()).unwrap().as_str(), "still here");
    match departure {
        Departure::Garbage(garbage) => garbage,
        other => panic!("the client left because {other}"),
    }
}

#[test]
fn a_tail_beyond_the_ring_drops_the_client() {
    assert_eq!(
        fate_of(|wires| wires.requests.publish(2048)),
        Garbage::Cursors { head: 0, tail: 2048, size: 1024 }
    );
}

#[test]
fn a_reply_head_beyond_the_tail_drops_the_client() {
    assert_eq!(
        fate_of(|wires| wires.replies.release(8)),
        Garbage::Cursors { head: 8, tail: 0, size: 1024 }
    );
}

#[test]
fn a_frame_longer_than_what_is_published_drops_the_client() {
    let fate = fate_of(|wires| {
        wires.requests.0.write(16, &u32::MAX.to_ne_bytes());
        wires.requests.publish(64);
    });
    assert_eq!(fate, Garbage::Length { length: u32::MAX, max: 44 });
}

#[test]
fn an_invalid_archive_drops_the_client() {
    let fate = fate_of(|wires| {
        wires.requests.publish(wires.requests.write(0, Label::default(), &[0xbf; 8]))
    });
    assert_eq!(fate, Garbage::Archive);
}

#[test]
fn promised_descriptors_that_never_come_drop_the_client() {
    let (label, payload) =
        (Label { call: 1, parcel: 3, ..Label::default() }, message::encode(&String::new()));
    assert_eq!(
        fate_of(|wires| wires.requests.publish(wires.requests.write(0, label, &payload))),
        Garbage::Descriptors
    );
}

#[test]
fn random_scribbles_harm_only_the_scribbler() {
    let (rig, _departures) = start();
    let bystander = rig.connect::<Echo>(0);
    let mut seed = 1u64;
    let mut random = move || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize
    };
    for round in 0..100 {
        let (wires, memory) = connect_raw(&rig);
        let payload = message::encode(&"a text too long to be inline".to_owned());
        let end = (1..10).fold(0, |tail, call| {
            wires.requests.write(tail, Label { call, ..Label::default() }, &payload)
        });
        wires.requests.publish(end);
        for _ in 0..round {
            memory.write(random() % memory.len(), &(random() as u8)).unwrap();
        }
        wires.wake_server();
        assert_eq!(bystander.call(&round.to_string()).unwrap().decode(), round.to_string());
    }
}
