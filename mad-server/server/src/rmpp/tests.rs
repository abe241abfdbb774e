use softib_wire::mad::Class;
use softib_wire::mad::rmpp::{last_payload, segment_count};

use super::*;

const CLASS: Class = Class::SUBNET_ADMINISTRATION;
const LONGEST: usize = 1 << 20;

fn sender(length: usize) -> Sender {
    Sender::new(segment_count(CLASS, length) as u32, last_payload(CLASS, length), 1)
}

fn data(segment: u32, last: bool, length_or_window: u32) -> RmppHeader {
    RmppHeader {
        segment,
        first: segment == 1,
        last,
        length_or_window,
        ..RmppHeader::new(RmppType::DATA)
    }
}

/// Runs a transfer over a link that loses what `loses` picks, and gives the lengths delivered.
fn transfer(length: usize, mut loses: impl FnMut() -> bool) -> Vec<usize> {
    let (mut sender, mut receiver) = (sender(length), Receiver::default());
    let (mut delivered, mut kept) = (Vec::new(), 0);
    while !sender.is_done() {
        let burst: Vec<_> = std::iter::from_fn(|| sender.poll_segment()).collect();
        if burst.is_empty() {
            sender.handle_timeout().unwrap();
        }
        for segment in burst {
            check(&segment).unwrap();
            if loses() {
                continue;
            }
            let progress = receiver.handle_data(CLASS, &segment, LONGEST).unwrap();
            if progress != Progress::None {
                kept += 1;
                assert_eq!(segment.segment, kept);
            }
            if let Progress::Message(length) = progress {
                delivered.push(length);
            }
            if let Some(ack) = receiver.poll_acknowledgement().filter(|_| !loses()) {
                check(&ack).unwrap();
                sender.handle_acknowledgement(&ack).unwrap();
            }
        }
    }
    delivered
}

#[test]
fn a_message_arrives_once_and_in_order_whatever_is_lost() {
    for seed in 0..50u64 {
        for length in [56, 256, 257, 13_056, 13_057, 60_001] {
            let mut state = seed;
            let loses = || {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                (state >> 33) % 100 < seed % 25
            };
            assert_eq!(transfer(length, loses), [length], "seed {seed}");
        }
    }
}

#[test]
fn only_the_first_segment_goes_out_before_an_acknowledgement() {
    let mut sender = sender(1000);
    assert_eq!(sender.poll_segment(), Some(data(1, false, 4 * 220 + 164)));
    assert_eq!(sender.poll_segment(), None);
    assert_eq!(sender.handle_acknowledgement(&acknowledgement(1, 3)), Ok(true));
    assert_eq!(std::iter::from_fn(|| sender.poll_segment()).count(), 2);
    assert_eq!(sender.handle_acknowledgement(&acknowledgement(1, 3)), Ok(false));
    assert_eq!(
        sender.handle_acknowledgement(&acknowledgement(4, 9)),
        Err(RmppStatus::SEGMENT_TOO_BIG)
    );
}

#[test]
fn a_silent_receiver_is_given_up() {
    let mut sender = sender(1000);
    let outcome = (0..100).try_for_each(|_| sender.handle_timeout());
    assert_eq!(outcome, Err(RmppStatus::TOO_MANY_RETRIES));
}

#[test]
fn a_shut_window_is_probed() {
    let mut sender = sender(1000);
    sender.poll_segment();
    sender.handle_acknowledgement(&acknowledgement(1, 1)).unwrap();
    assert_eq!(sender.poll_segment(), None);
    sender.handle_timeout().unwrap();
    assert_eq!(sender.poll_segment().map(|header| header.segment), Some(1));
}

#[test]
fn the_receivers_response_time_lengthens_the_wait() {
    let mut sender = sender(1000);
    sender
        .handle_acknowledgement(&RmppHeader { response_time: 19, ..acknowledgement(1, 2) })
        .unwrap();
    assert!(sender.patience() > softib_wire::timeout(19));
}

#[test]
fn lengths_must_agree() {
    let outcome = |headers: &[RmppHeader]| {
        let mut receiver = Receiver::default();
        headers.iter().try_for_each(|header| receiver.handle_data(CLASS, header, LONGEST).map(drop))
    };
    let inconsistent = Err(RmppStatus::INCONSISTENT_LENGTH);
    assert_eq!(outcome(&[data(1, false, 0), data(2, true, 30)]), Ok(()));
    assert_eq!(outcome(&[data(1, false, 251), data(2, true, 30)]), inconsistent);
    assert_eq!(outcome(&[data(1, false, 250), data(2, false, 0)]), inconsistent);
    assert_eq!(outcome(&[data(1, true, 221)]), inconsistent);
    assert_eq!(outcome(&[data(1, false, u32::MAX)]), Err(RmppStatus::RESOURCES_EXHAUSTED));
    let endless: Vec<_> = (1..6000).map(|segment| data(segment, false, 0)).collect();
    assert_eq!(outcome(&endless), Err(RmppStatus::RESOURCES_EXHAUSTED));
}

#[test]
fn malformed_headers_get_their_status() {
    let good = data(1, true, 30);
    for (header, status) in [
        (RmppHeader { version: 2, ..good }, RmppStatus::UNSUPPORTED_VERSION),
        (RmppHeader { kind: RmppType(9), ..good }, RmppStatus::BAD_TYPE),
        (RmppHeader { status: RmppStatus(1), ..good }, RmppStatus::ILLEGAL_STATUS),
        (RmppHeader { first: false, ..good }, RmppStatus::INCONSISTENT_FIRST),
        (acknowledgement(5, 4), RmppStatus::WINDOW_TOO_SMALL),
        (RmppHeader::new(RmppType::ABORT), RmppStatus::ILLEGAL_STATUS),
    ] {
        assert_eq!(check(&header), Err(status));
    }
}
