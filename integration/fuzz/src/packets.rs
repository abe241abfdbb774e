//! Formats from the wire, and the connection state machine, without a server.

use std::hint::black_box;
use std::net::IpAddr;
use std::time::Duration;

use softib_cm_protocol::{Parameters, Path, Transport};
use softib_connection::{Connection, Identity, Offer, answer_stray};
use softib_wire::cm::{Message, Packet, RejectReason};
use softib_wire::grh::GlobalRoute;
use softib_wire::mad::{MAD_SIZE, Mad};
use softib_wire::packet::{Envelope, Headers, Opcode, Sealer};
use softib_wire::{Guid, Psn};

use crate::Target;

/// The payload of a RoCEv2 datagram. Headers that parse must be written back as they were read.
pub struct Packets(Envelope);

impl Target for Packets {
    fn start() -> Self {
        let address = IpAddr::from([127, 0, 0, 1]).into();
        let route = GlobalRoute { source: address, destination: address, ..GlobalRoute::default() };
        Self(Envelope::Roce { route, source_port: 49152 })
    }

    fn seeds(&self) -> Vec<Vec<u8>> {
        let packet = |opcode| {
            let mut packet = vec![0; Headers::packet_size(opcode, 0)];
            Headers { opcode, ..Headers::default() }.emit(&mut packet, 0);
            self.0.seal(&mut packet);
            packet
        };
        (0..=u8::MAX).filter_map(Opcode::parse).map(packet).collect()
    }

    fn run(&self, input: &[u8]) -> bool {
        let Ok((headers, payload)) = Headers::parse(input) else { return false };
        let mut again = vec![0; Headers::packet_size(headers.opcode, payload.len())];
        headers.emit(&mut again, payload.len());
        assert_eq!(Headers::parse(&again), Ok((headers, payload)));
        Sealer::new(self.0).check(input, 0).is_ok()
    }
}

/// A run of CM messages, each followed by a byte that says what the consumer does next. Every
/// message goes to an active end, to a lookup, and to the passive end that the first request makes.
pub struct CmMessages;

const IDENTITY: Identity = Identity { id: 1, adapter: Guid(1), first_psn: Psn(1) };
const START: Duration = Duration::from_secs(1);

fn active_ends() -> [(Connection, Packet); 2] {
    let offer = Offer {
        service: 7,
        transport: Transport::Reliable,
        path: Path::default(),
        alternate_path: None,
        parameters: Parameters::default(),
        private_data: b"hello",
    };
    let lookup = Offer { transport: Transport::Datagram, ..offer };
    [Connection::connect(START, IDENTITY, &offer), Connection::look_up(START, IDENTITY, &lookup)]
        .map(|started| started.map(|(end, outcome)| (end, outcome.transmit.unwrap())).unwrap())
}

fn passive_end(Packet { transaction, message }: &Packet) -> Option<Connection> {
    match message {
        Message::Request(request) => {
            Some(Connection::requested(IDENTITY, *transaction, request, Transport::Reliable))
        }
        Message::LookupRequest(request) => {
            Some(Connection::asked(IDENTITY, *transaction, request, Path::default()))
        }
        _ => None,
    }
}

/// What the end sends in consequence.
fn act(end: &mut Connection, now: Duration, choice: u8) -> Option<Packet> {
    let outcome = match choice % 10 {
        0 => end.accept(now, Parameters::default(), b"welcome"),
        1 => end.confirm(),
        2 => end.propose_alternate_path(now, Path::default()),
        3 => Ok(end.disconnect(now)),
        4 => end.reject(now, RejectReason::CONSUMER, b"no"),
        5 => Ok(end.abandon(now)),
        6 => end.data_arrived(),
        7 => Ok(end.handle_timeout(end.deadline()?)),
        8 => return end.path_migrated().ok().and(None),
        _ => return None,
    };
    outcome.ok()?.transmit
}

impl Target for CmMessages {
    fn start() -> Self {
        Self
    }

    /// What two right ends say to each other.
    fn seeds(&self) -> Vec<Vec<u8>> {
        let exchange = |(active, request): (Connection, Packet)| {
            let mut ends = [passive_end(&request).unwrap(), active];
            let mut said = vec![request];
            for (speaker, choice) in [(0, 0), (1, 1), (1, 2), (1, 3), (0, 3)] {
                let Some(packet) = act(&mut ends[speaker], START, choice) else { continue };
                let answer = ends[1 - speaker].handle_packet(START, &packet).transmit;
                said.extend([packet].into_iter().chain(answer));
            }
            let step = |(packet, choice): (&Packet, u8)| [&packet.emit().0[..], &[choice]].concat();
            said.iter().zip([0, 1].into_iter().cycle()).flat_map(step).collect()
        };
        active_ends().map(exchange).into()
    }

    fn run(&self, input: &[u8]) -> bool {
        let mut ends = Vec::from(active_ends().map(|(end, _)| end));
        for step in input.chunks(MAD_SIZE + 1) {
            let Ok(packet) = Packet::parse(&Mad::from_prefix(step)) else { return false };
            assert_eq!(Packet::parse(&packet.emit()), Ok(packet));
            black_box(answer_stray(&packet));
            for end in ends.iter_mut().filter(|end| end.is_from_peer(&packet.message)) {
                let _ = end.handle_packet(START, &packet);
            }
            ends.extend(passive_end(&packet).filter(|_| ends.len() == 2));
            for end in &mut ends {
                black_box(act(end, START, step[step.len() - 1]).map(|sent| sent.emit()));
            }
        }
        true
    }
}
