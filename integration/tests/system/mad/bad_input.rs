//! Malformed MADs, and transfers that never end.

use softib_integration::{DEADLINE, wait_until};
use softib_sdk::mad::wire::rmpp::{RmppHeader, RmppStatus, RmppType};
use softib_sdk::mad::wire::smp::{self, NodeInfo};
use softib_sdk::mad::wire::{Class, Header, Mad, Method};
use softib_sdk::mad::*;
use softib_sdk::{Error, Lid};

use super::rig::*;
use super::transfers::segment;

#[test]
fn a_bad_version_or_class_is_dropped_and_counted() {
    let rig = Rig::new("");
    let (client, server) =
        (rig.one.vendor_agent(Role::REQUESTER), rig.two.vendor_agent(Role::AGENT));
    let good = vendor_mad(Method::SEND, 5);
    for header in [
        Header { base_version: 2, ..good.header() },
        Header { class: Class(0x70), ..good.header() },
        good.header(),
    ] {
        client.send(rig.forward(), &good.with(&header).0).unwrap();
    }
    assert_eq!(next(&server).mad, good);
    assert_eq!(rig.two.port.statistics().unwrap().malformed, 2);
    rig.fabric.explanation("mad-malformed").mentions("base version 2");
}

#[test]
fn a_message_that_cannot_be_sent_is_refused() {
    let rig = Rig::new("");
    let client = rig.one.vendor_agent(Role::REQUESTER);
    let too_long_for_one = [&vendor_mad(Method::SET, 0).0[..], &[0]].concat();
    let wrong_queue_pair = smp::lid_routed(Method::GET, 0x11, 0, 0);
    for message in [&too_long_for_one[..], &wrong_queue_pair.0] {
        assert!(matches!(
            client.request(rig.forward(), message, PATIENT),
            Err(Error::Mad(Failure::Refused))
        ));
    }
    rig.fabric.explanation("mad-refused").mentions("257 bytes");
    assert!(matches!(
        client.send(rig.forward(), &vec![0; limits::MESSAGE + 1]),
        Err(Error::MadRefused(Refusal::TooLong { .. }))
    ));
}

#[test]
fn abandoned_and_oversized_transfers_are_stopped_and_freed() {
    let rig = Rig::new("");
    let (peer, server) = (rig.one.raw_agent(Role::REQUESTER), rig.two.vendor_agent(Role::AGENT));
    let address = rig.forward();
    let answer_to = |mad: Mad| {
        peer.send(address, &mad.0).unwrap();
        next(&peer).mad.get::<RmppHeader>()
    };
    assert_eq!(answer_to(segment(0, 1, false, u32::MAX)).status, RmppStatus::RESOURCES_EXHAUSTED);
    assert_eq!(answer_to(segment(0, 1, true, 221)).status, RmppStatus::INCONSISTENT_LENGTH);

    let begin = |transaction| segment(transaction, 1, false, 0);
    let kinds =
        (0..=u64::from(limits::RECEPTIONS)).map(|transaction| answer_to(begin(transaction)).kind);
    let accepted = kinds.take_while(|kind| *kind == RmppType::ACK).count();
    let expired = rig.two.port.own_statistics().unwrap().failures;
    assert!(accepted == limits::RECEPTIONS as usize || expired > 0, "{accepted} were accepted");

    drop(server);
    let server = rig.two.vendor_agent(Role::AGENT);
    rig.one
        .vendor_agent(Role::REQUESTER)
        .transfer(address, &long_message(&vendor_mad(Method::SET, 0), &[3; 500]))
        .unwrap();
    assert_eq!(data_of(&next(&server)), [3; 500]);
}

#[test]
#[ignore = "waits 15 seconds for the receiver's timer"]
fn an_abandoned_transfer_is_aborted_in_the_end() {
    let rig = Rig::new("");
    let (peer, _server) = (rig.one.raw_agent(Role::REQUESTER), rig.two.vendor_agent(Role::AGENT));
    peer.send(rig.forward(), &segment(0, 1, false, 0).0).unwrap();
    assert_eq!(
        [next(&peer), next(&peer)].map(|message| message.mad.get::<RmppHeader>().status),
        [RmppStatus::NORMAL, RmppStatus::TOTAL_TIME_TOO_LONG]
    );
}

#[test]
fn a_client_cannot_have_more_than_its_share_of_transactions() {
    let rig = Rig::new("");
    let client = connect(&rig.one.host).unwrap();
    let agent = client.register(&rig.one.vendor(Role::REQUESTER)).unwrap().agent;
    let address = rig.forward();
    let deaf = connect(&rig.two.host).unwrap();
    deaf.register(&rig.two.vendor(Role::AGENT)).unwrap();
    let request = |number: u32| {
        Outgoing::new(
            agent,
            address,
            Expect::response(2 * DEADLINE, 0),
            vendor_mad(Method::GET, number.into()),
        )
    };
    client.send_all((0..=limits::TRANSACTIONS).map(request)).unwrap();
    let refused = client.wait(Some(DEADLINE)).unwrap().unwrap();
    assert_eq!(
        (refused.kind, refused.mad.header().transaction),
        (EventKind::REFUSED, limits::TRANSACTIONS.into())
    );
    assert_eq!(rig.one.get::<NodeInfo>(&[], 0).local_port, 1);
}

/// Random bytes, with likely values in the fields that decide how far a MAD gets.
fn noise(seed: usize, classes: &[Class]) -> Mad {
    let mut state = seed as u64;
    let mut random = || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize
    };
    let mut mad = Mad(std::array::from_fn(|_| [0, 0, 0, 1, 2, 0xff, random() as u8][random() % 7]));
    let class = classes[random() % classes.len()];
    let method = Method([1, 2, 2, 3, 5, 7, 0x81, 0x82, random() as u8][random() % 9]);
    let header = Header::new(class, method, 0x10 + random() as u16 % 17, random() as u64 % 3);
    let class_specific = [0, 1, 2, random() as u16][random() % 4];
    mad.set(&Header { class_specific, modifier: mad.header().modifier, ..header });
    if class == VENDOR {
        let (first, last, status) =
            (random() % 2 == 0, random() % 4 == 0, RmppStatus([0, 0, 0, 1, 127][random() % 5]));
        let (segment, length_or_window) =
            (random() as u32 % 3, [0, 4, 220, 440, u32::MAX][random() % 5]);
        let rmpp = RmppHeader {
            first,
            last,
            status,
            segment,
            length_or_window,
            ..RmppHeader::new(RmppType(random() as u8 % 5))
        };
        mad.0[36..40].copy_from_slice(&vendor_mad(method, 0).0[36..40]);
        mad.set(&rmpp);
    } else if class.is_subnet_management() && random() % 4 != 0 {
        mad.0[24..36].copy_from_slice(&[0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]);
        mad.0[129..131].copy_from_slice(&[1, 2]);
    }
    mad
}

#[test]
fn no_mad_harms_the_server() {
    let rig = Rig::new("");
    let client = connect(&rig.one.host).unwrap();
    let _server = rig.two.vendor_agent(Role::AGENT);
    let (general, lid) = (rig.forward(), rig.two.lid());
    let port = rig.one.port.id();
    let smps = rig.one.port.registration(Class::SUBNET_LID_ROUTED, Role::REQUESTER);
    for (registration, address, classes) in [
        (
            Registration { rmpp: false, ..rig.one.vendor(Role::BOTH) },
            general,
            &[VENDOR, VENDOR, Class::PERFORMANCE][..],
        ),
        (rig.one.vendor(Role::REQUESTER), general, &[VENDOR]),
        (smps, Address::subnet_management(port, lid), &[Class::SUBNET_LID_ROUTED]),
        (smps, Address::subnet_management(port, Lid::PERMISSIVE), &[Class::SUBNET_DIRECTED_ROUTE]),
    ] {
        let agent = client.register(&registration).unwrap().agent;
        let expect =
            |seed| if seed % 2 == 0 { Expect::Nothing } else { Expect::response(BRIEF.timeout, 1) };
        client
            .send_all(
                (0..1500)
                    .map(|seed| Outgoing::new(agent, address, expect(seed), noise(seed, classes))),
            )
            .unwrap();
    }
    wait_until("all to be sent", || client.statistics(None).unwrap().sent > 4000);
    assert_eq!(rig.fabric.service("mad").restarts, 0);
}
