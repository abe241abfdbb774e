use std::net::IpAddr;

use super::*;
use crate::grh::GlobalRoute;
use crate::{PKey, Psn, QKey, Qpn};

fn roce() -> Envelope {
    let [source, destination] =
        [[10, 0, 0, 1], [10, 0, 0, 2]].map(|octets| IpAddr::from(octets).into());
    let route = GlobalRoute { source, destination, hop_limit: 64, ..GlobalRoute::default() };
    Envelope::Roce { route, source_port: 49152 }
}

fn write_with_immediate() -> (Headers, Vec<u8>) {
    let opcode =
        Opcode { transport: Transport::ReliableConnection, kind: Kind::WriteOnlyWithImmediate };
    let headers = Headers {
        opcode,
        solicited: true,
        wants_acknowledgement: true,
        pkey: PKey::DEFAULT,
        destination: Qpn(0x11),
        psn: Psn(0xabcdef),
        address: 0x0102_0304_0506_0708,
        key: 0x0a0b_0c0d,
        length: 5,
        immediate: 0xdead_beef,
        ..Headers::default()
    };
    let mut packet = vec![0x55; Headers::packet_size(opcode, 5)];
    headers.emit(&mut packet, 5);
    (headers, packet)
}

#[test]
fn a_literal_packet_is_written_and_read() {
    let (headers, packet) = write_with_immediate();
    let literal = [
        [0x0b, 0xb0, 0xff, 0xff],
        [0, 0, 0, 0x11],
        [0x80, 0xab, 0xcd, 0xef],
        [1, 2, 3, 4],
        [5, 6, 7, 8],
        [0x0a, 0x0b, 0x0c, 0x0d],
        [0, 0, 0, 5],
        [0xde, 0xad, 0xbe, 0xef],
        [0x55; 4],
        [0x55, 0, 0, 0],
        [0x55; 4],
    ];
    assert_eq!(packet, literal.as_flattened());
    assert_eq!(Headers::parse(&packet), Ok((headers, 32..37)));
}

#[test]
fn a_reliable_datagram_names_its_context_before_its_source() {
    let literal = [
        [0x44, 0, 0xff, 0xff],
        [0, 0, 0, 0x11],
        [0, 0, 0, 7],
        [0, 0x0a, 0x0b, 0x0c],
        [1, 2, 3, 4],
        [0, 0, 0, 0x12],
        [0; 4],
    ];
    let headers = Headers {
        opcode: Opcode { transport: Transport::ReliableDatagram, kind: Kind::SendOnly },
        pkey: PKey::DEFAULT,
        destination: Qpn(0x11),
        psn: Psn(7),
        context: Qpn(0x0a_0b0c),
        qkey: QKey(0x0102_0304),
        source: Qpn(0x12),
        ..Headers::default()
    };
    let mut packet = vec![0; Headers::packet_size(headers.opcode, 0)];
    headers.emit(&mut packet, 0);
    assert_eq!(packet, literal.as_flattened());
    assert_eq!(Headers::parse(&packet), Ok((headers, 24..24)));
}

#[test]
fn every_opcode_survives_the_round_trip_and_no_prefix_of_it_parses() {
    for opcode in (0..=u8::MAX).filter_map(Opcode::parse) {
        let mut packet = vec![0; Headers::packet_size(opcode, 0)];
        let headers = Headers { opcode, ..Headers::default() };
        headers.emit(&mut packet, 0);
        assert_eq!(Headers::parse(&packet).map(|(parsed, _)| parsed), Ok(headers));
        assert!((0..packet.len()).all(|length| Headers::parse(&packet[..length]).is_err()));
    }
}

#[test]
fn the_crc_covers_the_identification_and_no_field_that_may_change() {
    let ((_, mut packet), mut sealer) = (write_with_immediate(), Sealer::new(roce()));
    for (identification, congestion) in [(0, 0), (1, 0x80), (0x1234, 0x40), (0xffff, 0xff)] {
        packet[4] = congestion;
        sealer.seal(&mut packet, identification);
        let mut frame = roce().frame(&packet);
        frame[4..6].copy_from_slice(&identification.to_be_bytes());
        [1, 8, 10, 11, 26, 27, 32].into_iter().for_each(|place| frame[place] = 0xff);
        let (covered, crc) = frame.split_at(frame.len() - CRC_BYTES);
        assert_eq!(crc32fast::hash(&[&[0xff; 8], covered].concat()).to_le_bytes(), crc);
    }
}

#[test]
fn the_crc_is_checked_whatever_the_identification() {
    let ((_, mut packet), mut sealer) = (write_with_immediate(), Sealer::new(roce()));
    for identification in [0, 1, 0x1234, 0xffff] {
        sealer.seal(&mut packet, identification);
        assert_eq!(sealer.check(&packet, 1), Ok(()));
    }
    // The fifth byte is the congestion flags, which the CRC leaves out.
    for bit in (0..8 * packet.len()).filter(|bit| bit / 8 != 4) {
        let mut spoilt = packet.clone();
        spoilt[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(sealer.check(&spoilt, 0), Err(PacketError::Crc), "bit {bit}");
    }
}

#[test]
fn only_the_next_packet_of_the_same_message_follows_another() {
    let transport = Transport::ExtendedReliableConnection;
    let opcode = Opcode { transport, kind: Kind::SendMiddle };
    let first = Headers { opcode, psn: Psn(Psn::MASK), ..Headers::default() };
    let follows = |first: Headers, next: Headers| {
        let [packet, next] = [first, next].map(|headers| {
            let mut packet = vec![0; Headers::packet_size(headers.opcode, 256)];
            headers.emit(&mut packet, 256);
            packet
        });
        first.is_followed_by(&packet, 2, &next)
    };
    let next = Headers { psn: Psn(1), ..first };
    assert!(follows(first, next));
    assert!(!follows(Headers { wants_acknowledgement: true, ..first }, next));
    let only = Opcode { transport, kind: Kind::SendOnly };
    assert!(!follows(Headers { opcode: only, ..first }, Headers { opcode: only, ..next }));
    for other in [
        Headers { psn: Psn(0), ..next },
        Headers { wants_acknowledgement: true, ..next },
        Headers { destination: Qpn(2), ..next },
        Headers { shared_queue: 2, ..next },
        Headers { opcode: Opcode { transport, kind: Kind::SendLast }, ..next },
    ] {
        assert!(!follows(first, other), "{other:?}");
    }
}
