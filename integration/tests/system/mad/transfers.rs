//! RMPP between the server's own two ends, and against a peer that the test plays.

use softib_integration::{DEADLINE, wait_until};
use softib_mad_protocol::{EventKind, Expect, Outgoing, limits};
use softib_sdk::Error;
use softib_sdk::mad::wire::rmpp::{RmppHeader, RmppStatus, RmppType};
use softib_sdk::mad::wire::{Header, Mad, Method, Status};
use softib_sdk::mad::{Agent, Dispatch, Failure, Message, Role, Sender};
use softib_tap::Effect;

use super::rig::*;

/// Answers a long request with its data reversed.
fn mirror(rig: &Rig) -> Agent {
    let reverse = |sender: &Sender, request: Message| {
        let data: Vec<u8> = data_of(&request).iter().rev().copied().collect();
        sender
            .send(request.address, &long_message(&request.mad.response(Status::SUCCESS), &data))
            .unwrap();
    };
    rig.two.port.serve(&rig.two.vendor(Role::AGENT), Dispatch::Offloaded, reverse).unwrap()
}

#[track_caller]
fn exchange(rig: &Rig, client: &Agent, length: usize) {
    let mut data = pattern(length, length);
    let response = client
        .request(rig.forward(), &long_message(&vendor_mad(Method::SET, 0), &data), PATIENT)
        .unwrap();
    data.reverse();
    assert!(data_of(&response) == data, "{length} bytes come back wrong");
}

pub fn segment(transaction: u64, number: u32, last: bool, length_or_window: u32) -> Mad {
    let header = RmppHeader {
        segment: number,
        first: number == 1,
        last,
        length_or_window,
        ..RmppHeader::new(RmppType::DATA)
    };
    vendor_mad(Method::SET, transaction).with(&header)
}

fn acknowledgement(segment: u32, length_or_window: u32) -> RmppHeader {
    RmppHeader { segment, length_or_window, ..RmppHeader::new(RmppType::ACK) }
}

fn answer(peer: &Agent, message: &Message, control: RmppHeader) {
    let header = message.mad.header();
    let header = Header { method: Method(header.method.0 ^ Method::RESPONSE_BIT), ..header };
    peer.send(message.address, &message.mad.with(&header).with(&control).0).unwrap();
}

/// The next segment or control packet that `is_wanted`, skipping repeats of earlier ones.
fn next_where(peer: &Agent, is_wanted: impl Fn(RmppHeader) -> bool) -> Message {
    std::iter::repeat_with(|| next(peer)).find(|message| is_wanted(message.mad.get())).unwrap()
}

#[test]
fn messages_of_any_length_go_both_ways() {
    let rig = Rig::new("");
    let (_server, client) = (mirror(&rig), rig.one.vendor_agent(Role::REQUESTER));
    for length in [0, 1, 215, 216, 217, 432, 65 * 216, 65 * 216 + 1, 500_000] {
        exchange(&rig, &client, length);
    }
}

#[test]
fn transfers_survive_the_loss_of_a_fifth_of_all_packets() {
    let rig = Rig::new("--seed 7");
    let (_server, client) = (mirror(&rig), rig.one.vendor_agent(Role::REQUESTER));
    let lost = rig.inject(Effect::Drop, 20, 0);
    for length in [10, 1000, 20_000] {
        exchange(&rig, &client, length);
    }
    assert!(lost() > 20);
    assert!(
        rig.one.port.own_statistics().unwrap().retries
            + rig.two.port.own_statistics().unwrap().retries
            > 0
    );
}

#[test]
fn transfers_survive_corruption_duplication_reordering_and_delay() {
    let rig = Rig::new("--seed 7");
    let (_server, client) = (mirror(&rig), rig.one.vendor_agent(Role::REQUESTER));
    let faults = [
        (Effect::Corrupt, 0),
        (Effect::Duplicate, 0),
        (Effect::Reorder, 0),
        (Effect::Delay, 1_000_000),
    ];
    let tallies = faults.map(|(effect, amount)| rig.inject(effect, 5, amount));
    exchange(&rig, &client, 40_000);
    assert!(tallies.iter().all(|hits| hits() > 0));
}

#[test]
fn a_response_that_nobody_acknowledges_gives_way_to_a_new_one() {
    let rig = Rig::new("");
    let [(_silent, _), (server, agent)] = [&rig.one, &rig.two].map(|station| {
        let client = softib_sdk::mad::connect(&station.host).unwrap();
        let agent = client.register(&station.vendor(Role::AGENT)).unwrap().agent;
        (client, agent)
    });
    // Unanswered requests use up the server's limit too, and are not repeated.
    let (back, wait) = (rig.backward(), Expect::response(DEADLINE, 0));
    let request = |id: u32| Outgoing::new(agent, back, wait, vendor_mad(Method::GET, id.into()));
    server.send_all((1..limits::TRANSACTIONS).map(request)).unwrap();
    let response =
        |request: &Mad| long_message(&request.response(Status::SUCCESS), &pattern(999, 0));

    let client = rig.one.vendor_agent(Role::REQUESTER);
    std::thread::scope(|scope| {
        let asker =
            scope.spawn(|| client.request(rig.forward(), &vendor_mad(Method::GET, 0).0, PATIENT));
        let asked = server.wait(Some(DEADLINE)).unwrap().unwrap();
        for request in [vendor_mad(Method::GET, 0), asked.mad] {
            server.send(agent, back, Expect::Acknowledgement, &response(&request)).unwrap();
        }
        let fate = || server.wait(Some(DEADLINE)).unwrap().unwrap().kind;
        assert!(matches!(fate(), EventKind::ABORTED | EventKind::TIMED_OUT));
        assert_eq!(fate(), EventKind::ACKNOWLEDGED);
        assert_eq!(data_of(&asker.join().unwrap().unwrap()), pattern(999, 0));
    });
}

#[test]
fn transfers_survive_the_server() {
    let rig = Rig::new("");
    let (_server, client) = (mirror(&rig), rig.one.vendor_agent(Role::REQUESTER));
    let killer = rig.fabric.keep_killing(&["mad"]);
    while killer.kills() < 5 {
        exchange(&rig, &client, 300_000);
    }
    killer.stop();
}

#[test]
fn the_sender_keeps_to_the_window_repeats_itself_and_turns_the_transfer_round() {
    let rig = Rig::new("");
    let (client, peer) = (rig.one.vendor_agent(Role::REQUESTER), rig.two.raw_agent(Role::AGENT));
    let request = long_message(&vendor_mad(Method::SET, 0), &pattern(4 * 216, 0));
    std::thread::scope(|scope| {
        let call = scope.spawn(|| client.request(rig.forward(), &request, PATIENT));
        let first = next(&peer);
        assert_eq!(first.mad.get::<RmppHeader>().length_or_window, 4 * 220);
        assert_eq!(next(&peer).mad, first.mad);
        answer(&peer, &first, acknowledgement(1, 3));
        next_where(&peer, |header| header.segment == 3);
        assert_eq!(next(&peer).mad.get::<RmppHeader>().segment, 2);
        answer(&peer, &first, acknowledgement(3, 9));
        assert!(next_where(&peer, |header| header.segment == 4).mad.get::<RmppHeader>().last);
        answer(&peer, &first, acknowledgement(4, 9));
        let turn: RmppHeader = next_where(&peer, |header| header.kind == RmppType::ACK).mad.get();
        assert!(turn.segment == 0 && turn.length_or_window > 1);
        peer.send(
            first.address,
            &first.mad.response(Status::SUCCESS).with(&RmppHeader::default()).0,
        )
        .unwrap();
        call.join().unwrap().unwrap();
    });
}

#[test]
fn a_stop_or_a_senseless_acknowledgement_ends_the_transfer() {
    let rig = Rig::new("");
    let (client, peer) = (rig.one.vendor_agent(Role::REQUESTER), rig.two.raw_agent(Role::AGENT));
    let stop =
        RmppHeader { status: RmppStatus::RESOURCES_EXHAUSTED, ..RmppHeader::new(RmppType::STOP) };
    let cases = [
        (stop, None),
        (acknowledgement(2, 5), Some(RmppStatus::SEGMENT_TOO_BIG)),
        (acknowledgement(1, 0), Some(RmppStatus::WINDOW_TOO_SMALL)),
    ];
    for (transaction, (control, abort)) in (1..).zip(cases) {
        let message = long_message(&vendor_mad(Method::SET, transaction), &[7; 1000]);
        std::thread::scope(|scope| {
            let call = scope.spawn(|| client.transfer(rig.forward(), &message));
            let is_current =
                |message: &Message| message.mad.header().transaction as u32 == transaction as u32;
            answer(
                &peer,
                &std::iter::repeat_with(|| next(&peer)).find(is_current).unwrap(),
                control,
            );
            assert!(matches!(call.join().unwrap(), Err(Error::Mad(Failure::Aborted))));
        });
        if let Some(status) = abort {
            assert_eq!(
                next_where(&peer, |header| header.kind == RmppType::ABORT)
                    .mad
                    .get::<RmppHeader>()
                    .status,
                status
            );
        }
    }
    rig.fabric.explanation("rmpp-aborted").mentions("RESOURCES_EXHAUSTED");
}

#[test]
fn a_late_duplicate_is_acknowledged_again_but_not_delivered_again() {
    let rig = Rig::new("");
    let (peer, server) = (rig.one.raw_agent(Role::REQUESTER), rig.two.vendor_agent(Role::AGENT));
    for _ in 0..2 {
        for (number, mad) in [(1, segment(1, 1, false, 230)), (2, segment(1, 2, true, 10))] {
            peer.send(rig.forward(), &mad.0).unwrap();
            let answer: RmppHeader = next(&peer).mad.get();
            assert!(answer.kind == RmppType::ACK && answer.segment >= number);
        }
        rig.fabric.kill("mad");
    }
    peer.send(rig.forward(), &segment(2, 1, true, 5).0).unwrap();
    assert_eq!([next(&server), next(&server)].map(|message| data_of(&message).len()), [222, 1]);
    wait_until("the count", || rig.two.port.own_statistics().unwrap().late_duplicates == 2);
}
