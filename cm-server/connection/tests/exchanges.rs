//! Two ends, a wire that loses, repeats and reorders packets, and a virtual clock.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};
use softib_cm_protocol::{Parameters, Path, Transport};
use softib_connection::{
    Connection, Error, Event, Identity, MAX_RETRIES, Offer, Outcome, State, answer_stray,
};
use softib_wire::cm::{Message, Packet, RejectReason};
use softib_wire::{Guid, Lid, Psn, QKey, Qpn};

const ACTIVE: usize = 0;
const PASSIVE: usize = 1;
const HOP: Duration = Duration::from_micros(10);

fn identity(end: usize) -> Identity {
    let number = end as u32 + 1;
    Identity { id: number, adapter: Guid(number.into()), first_psn: Psn(number * 100) }
}

fn path(local: u16, remote: u16) -> Path {
    Path { local_lid: Lid(local), remote_lid: Lid(remote), packet_lifetime: 18, ..Path::default() }
}

fn parameters(end: usize) -> Parameters {
    let number = end as u8 + 1;
    Parameters {
        queue_pair: Qpn(u32::from(number) * 10),
        qkey: QKey(7),
        responder_resources: number,
        initiator_depth: number + 2,
        retry_count: number,
        rnr_retry_count: number + 4,
        ..Parameters::default()
    }
}

fn offer(private_data: &[u8]) -> Offer<'_> {
    Offer {
        service: 7,
        transport: Transport::Reliable,
        path: path(1, 2),
        alternate_path: None,
        parameters: parameters(ACTIVE),
        private_data,
    }
}

struct Wire {
    now: Duration,
    ends: [Option<Connection>; 2],
    events: [Vec<Event>; 2],
    /// When it arrives, and at which end.
    flying: Vec<(Duration, usize, Packet)>,
    sent: Vec<&'static str>,
    loss_percent: u32,
    random: TestRng,
}

impl Wire {
    fn start(seed: u64, loss_percent: u32, transport: Transport) -> Self {
        let now = Duration::from_secs(1);
        let begin = match transport {
            Transport::Datagram => Connection::look_up,
            _ => Connection::connect,
        };
        let offer = Offer { transport, ..offer(b"hello") };
        let (connection, outcome) = begin(now, identity(ACTIVE), &offer).unwrap();
        let mut wire = Self {
            now,
            ends: [Some(connection), None],
            events: Default::default(),
            flying: Vec::new(),
            sent: Vec::new(),
            loss_percent,
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed.to_le_bytes(); 4].concat()),
        };
        wire.carry(ACTIVE, outcome);
        wire
    }

    fn established(seed: u64, loss_percent: u32) -> Self {
        let mut wire = Self::start(seed, loss_percent, Transport::Reliable);
        wire.run_until(PASSIVE, State::RequestReceived);
        wire.accept();
        wire.run_until(ACTIVE, State::ReplyReceived);
        wire.act(ACTIVE, |end, _| end.confirm().unwrap());
        wire.run_until(PASSIVE, State::Established);
        wire
    }

    fn end(&self, end: usize) -> &Connection {
        self.ends[end].as_ref().unwrap()
    }

    fn accept(&mut self) {
        self.act(PASSIVE, |end, now| end.accept(now, parameters(PASSIVE), b"welcome").unwrap());
    }

    fn act(&mut self, end: usize, action: impl FnOnce(&mut Connection, Duration) -> Outcome) {
        let outcome = action(self.ends[end].as_mut().unwrap(), self.now);
        self.carry(end, outcome);
    }

    fn carry(&mut self, from: usize, outcome: Outcome) {
        self.events[from].extend(outcome.event);
        let Some(packet) = outcome.transmit else { return };
        self.sent.push(packet.message.name());
        let packet = Packet::parse(&packet.emit()).unwrap();
        let mut chance = || self.random.next_u32() % 100 < self.loss_percent;
        let copies = if chance() { 0 } else { 1 + u32::from(chance()) };
        for _ in 0..copies {
            let jitter = self.random.next_u32() % (1 + self.loss_percent * 1000);
            self.flying.push((self.now + HOP * (1 + jitter), 1 - from, packet));
        }
    }

    fn deliver(&mut self, to: usize, packet: Packet) {
        self.ends[to] = Some(match (&self.ends[to], &packet.message) {
            (Some(end), message) => {
                assert!(end.is_from_peer(message));
                return self.act(to, |end, now| end.handle_packet(now, &packet));
            }
            (None, Message::Request(request)) => {
                let codes = (request.transport_type, request.extended_transport_type);
                let transport = Transport::requested_by(codes).unwrap();
                Connection::requested(identity(to), packet.transaction, request, transport)
            }
            (None, Message::LookupRequest(request)) => {
                Connection::asked(identity(to), packet.transaction, request, path(2, 1))
            }
            _ => return self.carry(to, Outcome { transmit: answer_stray(&packet), event: None }),
        });
    }

    /// Does the next thing that is due by `limit`, if there is one.
    fn advance(&mut self, limit: Duration) -> bool {
        let arrivals = self.flying.iter().map(|flying| flying.0);
        let deadlines = self.ends.iter().flatten().filter_map(Connection::deadline);
        let Some(next) = arrivals.chain(deadlines).min().filter(|&next| next <= limit) else {
            return false;
        };
        self.now = next;
        if let Some(index) = self.flying.iter().position(|flying| flying.0 == next) {
            let (_, to, packet) = self.flying.remove(index);
            self.deliver(to, packet);
        }
        for end in [ACTIVE, PASSIVE] {
            if self.ends[end].is_some() {
                self.act(end, Connection::handle_timeout);
            }
        }
        true
    }

    fn run_until(&mut self, end: usize, state: State) {
        while self.ends[end].is_none_or(|end| end.state() != state) {
            assert!(self.advance(Duration::MAX), "never {state:?}; sent {:?}", self.sent);
        }
    }

    fn pass(&mut self, time: Duration) {
        let limit = self.now + time;
        while self.advance(limit) {}
        self.now = limit;
    }

    fn settle(&mut self) {
        while self.advance(Duration::MAX) {}
    }
}

#[test]
fn a_clean_connection_takes_five_packets_and_agrees_on_its_terms() {
    let mut wire = Wire::established(0, 0);
    let (active, passive) = (wire.end(ACTIVE).terms, wire.end(PASSIVE).terms);
    assert_eq!((active.remote_queue_pair, passive.remote_queue_pair), (Qpn(20), Qpn(10)));
    assert_eq!((active.send_psn, passive.send_psn), (passive.receive_psn, active.receive_psn));
    assert_eq!((passive.responder_resources, passive.initiator_depth), (2, 4));
    assert_eq!((active.responder_resources, active.initiator_depth), (4, 2));
    assert_eq!((active.retry_count, passive.retry_count), (1, 1));
    assert_eq!((active.rnr_retry_count, passive.rnr_retry_count), (6, 5));
    assert_eq!(wire.end(PASSIVE).path, path(2, 1));

    wire.act(ACTIVE, Connection::disconnect);
    wire.run_until(PASSIVE, State::DisconnectReceived);
    wire.act(PASSIVE, Connection::disconnect);
    wire.settle();
    assert_eq!(wire.sent, ["REQ", "REP", "RTU", "DREQ", "DREP"]);
}

#[test]
fn a_silent_peer_is_unreachable_after_every_retry() {
    let mut wire = Wire::start(0, 100, Transport::Reliable);
    wire.settle();
    assert_eq!(wire.sent.len(), usize::from(MAX_RETRIES) + 1);
    assert_eq!(wire.events[ACTIVE], [Event::Unreachable]);
}

#[test]
fn a_slow_consumer_is_waited_for() {
    let mut wire = Wire::start(0, 0, Transport::Reliable);
    wire.pass(Duration::from_secs(300));
    assert!(wire.sent.contains(&"MRA"));
    assert_eq!(wire.end(ACTIVE).state(), State::RequestSent);
}

#[test]
fn an_unanswered_disconnect_still_ends() {
    let mut wire = Wire::established(0, 0);
    wire.loss_percent = 100;
    wire.act(ACTIVE, Connection::disconnect);
    wire.settle();
    assert_eq!(wire.events[ACTIVE][1..], [Event::DisconnectUnanswered, Event::TimeWaitOver]);
}

#[test]
fn a_withdrawn_reply_ends_the_connection_after_an_outage() {
    let mut wire = Wire::start(0, 0, Transport::Reliable);
    wire.run_until(PASSIVE, State::RequestReceived);
    wire.accept();
    wire.run_until(ACTIVE, State::ReplyReceived);
    wire.loss_percent = 100;
    wire.act(PASSIVE, Connection::abandon);
    wire.act(ACTIVE, |end, _| end.confirm().unwrap());
    wire.pass(Duration::from_secs(10));
    assert_eq!(wire.end(ACTIVE).state(), State::Established);
    wire.loss_percent = 0;
    wire.settle();
    assert_eq!(wire.events[ACTIVE], [Event::Replied, Event::Rejected, Event::TimeWaitOver]);
    assert_eq!((wire.end(PASSIVE).state(), wire.events[PASSIVE].len()), (State::Closed, 0));
}

#[test]
fn private_data_fits_to_the_byte() {
    let (now, identity) = (Duration::ZERO, identity(ACTIVE));
    let [requested, asked] = [Transport::Reliable, Transport::Datagram].map(|transport| {
        let mut wire = Wire::start(0, 0, transport);
        wire.pass(HOP);
        *wire.end(PASSIVE)
    });
    type Send<'a> = &'a dyn Fn(&[u8]) -> Result<Outcome, Error>;
    let rows: [(usize, Send); 5] = [
        (92, &|data| Connection::connect(now, identity, &offer(data)).map(|pair| pair.1)),
        (216, &|data| Connection::look_up(now, identity, &offer(data)).map(|pair| pair.1)),
        (196, &|data| { requested }.accept(now, parameters(PASSIVE), data)),
        (148, &|data| { requested }.reject(now, RejectReason::CONSUMER, data)),
        (136, &|data| { asked }.accept(now, parameters(PASSIVE), data)),
    ];
    for (most, send) in rows {
        let data = vec![0x5a; most + 1];
        let packet = send(&data[1..]).unwrap().transmit.unwrap();
        assert_eq!(packet.message.private_data(), &data[1..]);
        assert!(
            matches!(send(&data), Err(Error::PrivateDataTooLong { limit, .. }) if limit == most)
        );
    }
}

#[test]
fn an_xrc_sender_meets_a_receiver() {
    let mut wire = Wire::start(0, 0, Transport::XrcSend);
    wire.run_until(PASSIVE, State::RequestReceived);
    assert_eq!(wire.end(PASSIVE).transport(), Transport::XrcReceive);
    wire.accept();
    wire.run_until(ACTIVE, State::ReplyReceived);
    assert_eq!(wire.end(ACTIVE).terms.remote_queue_pair, Qpn(20));
}

#[test]
fn the_primary_path_is_no_alternate() {
    let mut wire = Wire::established(0, 0);
    wire.act(ACTIVE, |end, now| end.propose_alternate_path(now, path(1, 2)).unwrap());
    wire.settle();
    assert_eq!(wire.events[ACTIVE].last(), Some(&Event::AlternatePathRefused));
    assert_eq!(wire.end(PASSIVE).alternate_path(), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_event_comes_once_despite_loss(seed: u64, first in 0..2usize, crossing: bool) {
        let mut wire = Wire::established(seed, 20);
        wire.act(first, Connection::disconnect);
        if !crossing {
            wire.run_until(1 - first, State::DisconnectReceived);
        }
        wire.act(1 - first, Connection::disconnect);
        wire.settle();
        let ending = [Event::Disconnected, Event::TimeWaitOver];
        prop_assert_eq!(&wire.events[ACTIVE], &[&[Event::Replied][..], &ending].concat());
        prop_assert_eq!(&wire.events[PASSIVE], &[&[Event::Established][..], &ending].concat());
    }

    #[test]
    fn a_late_reject_arrives_despite_loss(seed: u64, delay in 0..20_000u64) {
        let mut wire = Wire::start(seed, 20, Transport::Reliable);
        wire.run_until(PASSIVE, State::RequestReceived);
        wire.pass(Duration::from_millis(delay));
        wire.act(PASSIVE, |end, now| end.reject(now, RejectReason::CONSUMER, b"no").unwrap());
        wire.settle();
        prop_assert_eq!(&wire.events[ACTIVE], &[Event::Rejected]);
    }

    #[test]
    fn an_abandoned_connection_is_ended_despite_loss(seed: u64, gone in 0..2usize) {
        let mut wire = Wire::established(seed, 20);
        wire.act(gone, Connection::abandon);
        wire.run_until(1 - gone, State::DisconnectReceived);
        wire.act(1 - gone, Connection::abandon);
        wire.settle();
        prop_assert!(wire.ends.iter().flatten().all(|end| end.state() == State::Closed));
    }

    #[test]
    fn accepting_an_abandoned_request_ends_in_a_reject(seed: u64) {
        let mut wire = Wire::start(seed, 20, Transport::Reliable);
        wire.run_until(PASSIVE, State::RequestReceived);
        wire.act(ACTIVE, Connection::abandon);
        wire.accept();
        wire.settle();
        prop_assert_eq!(wire.events[PASSIVE].first(), Some(&Event::Rejected));
    }

    #[test]
    fn a_lookup_is_answered_once_despite_loss(seed: u64) {
        let mut wire = Wire::start(seed, 20, Transport::Datagram);
        wire.run_until(PASSIVE, State::LookupReceived);
        wire.accept();
        wire.settle();
        prop_assert_eq!(&wire.events[ACTIVE], &[Event::LookupAnswered]);
    }

    #[test]
    fn an_alternate_path_is_loaded_once_despite_loss(seed: u64) {
        let mut wire = Wire::established(seed, 20);
        wire.act(ACTIVE, |end, now| end.propose_alternate_path(now, path(3, 4)).unwrap());
        wire.settle();
        for (end, path) in [(ACTIVE, path(3, 4)), (PASSIVE, path(4, 3))] {
            prop_assert_eq!(&wire.events[end][1..], &[Event::AlternatePathLoaded]);
            wire.ends[end].as_mut().unwrap().path_migrated().unwrap();
            prop_assert_eq!(wire.end(end).path, path);
        }
    }
}
