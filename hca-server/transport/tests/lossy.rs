//! Drives both ends through a network that loses, duplicates and reorders, in virtual time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use softib_transport::{
    Admission, Answer, Burst, Failure, Operation, Policy, Replays, Requester, Requests, Responder,
    Service, Shape, Target, packets_for,
};
use softib_wire::Psn;

const MTU: u32 = 256;
const LATENCY: u64 = 1_000;

#[derive(Clone, Copy, Debug)]
struct Message {
    operation: Operation,
    length: u32,
    fenced: bool,
}

struct Queue {
    messages: Vec<Message>,
    completed: Vec<u32>,
}

impl Requests for Queue {
    fn shape(&mut self, position: u32) -> Shape {
        let Message { operation, length, fenced } = self.messages[position as usize];
        Shape { packets: packets_for(length, MTU), fetches: operation.fetches(), fenced }
    }

    fn complete(&mut self, position: u32) {
        self.completed.push(position);
    }
}

#[derive(Clone, Copy)]
enum Packet {
    /// With the message's position and the offset of the payload, which stand for its bytes.
    Request(Burst, u32, u32),
    /// With an atomic's result.
    Answer(Answer, u64),
}

#[derive(Clone, Copy, Debug, Default)]
struct Weather {
    seed: u64,
    /// In percent.
    loss: u64,
    duplication: u64,
    reordering: u64,
    not_ready: u64,
}

struct Simulation {
    weather: Weather,
    policy: Policy,
    now: u64,
    packets: Vec<Packet>,
    arrivals: BinaryHeap<Reverse<(u64, usize)>>,
    queue: Queue,
    requester: Requester,
    responder: Responder,
    replays: Replays,
    /// The bytes of each message that have been placed, at whichever end they go to.
    placed: Vec<u32>,
    /// The sends, writes and atomics in the order of their execution.
    executed: Vec<u32>,
    counter: u64,
    results: Vec<u64>,
}

impl Simulation {
    fn new(messages: Vec<Message>, first: Psn, policy: Policy, weather: Weather) -> Self {
        Self {
            weather,
            policy,
            now: 1,
            packets: Vec::new(),
            arrivals: BinaryHeap::new(),
            placed: vec![0; messages.len()],
            queue: Queue { messages, completed: Vec::new() },
            requester: Requester::new(0, first),
            responder: Responder::new(first),
            replays: Replays::default(),
            executed: Vec::new(),
            counter: 0,
            results: Vec::new(),
        }
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.weather.seed =
            self.weather.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.weather.seed >> 33) % bound
    }

    fn transmit(&mut self, packet: Packet) {
        for _ in 0..1 + u32::from(self.below(100) < self.weather.duplication) {
            let detour = if self.below(100) < self.weather.reordering {
                self.below(20 * LATENCY)
            } else {
                0
            };
            if self.below(100) >= self.weather.loss {
                self.arrivals.push(Reverse((self.now + LATENCY + detour, self.packets.len())));
                self.packets.push(packet);
            }
        }
    }

    fn send(&mut self) {
        while let Some(&message) = self.queue.messages.get(self.requester.current() as usize) {
            let position = self.requester.current();
            let shape = self.queue.shape(position);
            let Some(mut run) = self.requester.next_run(shape, &self.policy) else { break };
            if !shape.fetches {
                run.packets = 1 + self.below(run.packets.into()) as u32;
            }
            let target = Target { length: message.length, ..Target::default() };
            self.transmit(Packet::Request(
                run.burst(message.operation, target, MTU),
                position,
                run.offset * MTU,
            ));
            self.requester.sent(shape, run);
        }
        self.requester.arm_timer(&self.policy, || self.now);
    }

    fn receive_request(&mut self, burst: Burst, position: u32, start: u32) {
        let answer = match self.responder.admit(&burst, Service::ReliableConnection, MTU) {
            Admission::Execute { .. }
                if burst.operation == Operation::Send
                    && burst.first
                    && self.below(100) < self.weather.not_ready =>
            {
                self.responder.not_ready(1)
            }
            Admission::Execute { offset, .. } => {
                self.execute(&burst, position, offset, start);
                self.responder.executed(&burst)
            }
            Admission::Repeat => Answer::Response { psn: burst.psn, packets: burst.packets },
            Admission::Answer(answer) => answer,
            Admission::Ignore => return,
            Admission::Invalid(violation) => panic!("{burst:?} is invalid: {violation:?}"),
        };
        match (answer, burst.operation) {
            (Answer::Response { psn, packets }, Operation::Read) => {
                (0..packets).for_each(|index| {
                    self.transmit(Packet::Answer(
                        Answer::Response { psn: psn.plus(index), packets: 1 },
                        0,
                    ))
                });
            }
            (Answer::Response { psn, .. }, _) => {
                // One that is too old to be remembered is a stray copy, which nobody waits for.
                self.replays
                    .find(psn)
                    .into_iter()
                    .for_each(|result| self.transmit(Packet::Answer(answer, result)));
            }
            _ => self.transmit(Packet::Answer(answer, 0)),
        }
    }

    fn execute(&mut self, burst: &Burst, position: u32, offset: u32, start: u32) {
        match burst.operation {
            Operation::Read => return,
            Operation::Atomic => {
                self.replays.record(burst.psn, self.counter);
                self.counter += 1;
            }
            _ => {
                assert_eq!(
                    (offset, self.placed[position as usize]),
                    (start, start),
                    "bytes were skipped or placed twice"
                );
                self.placed[position as usize] += burst.length;
            }
        }
        if burst.last {
            self.executed.push(position);
        }
    }

    fn receive_answer(&mut self, answer: Answer, result: u64) -> Result<(), Failure> {
        if let Answer::Response { psn, .. } = answer
            && let Some((position, packet)) = self.requester.expects_response(psn, &mut self.queue)
        {
            let (message, placed) =
                (self.queue.messages[position as usize], &mut self.placed[position as usize]);
            assert_eq!(*placed, packet * MTU, "a response was skipped or placed twice");
            *placed = message.length.min(*placed + MTU);
            if message.operation == Operation::Atomic {
                self.results.push(result);
            }
        }
        self.requester.handle_answer(answer, &self.policy, &mut self.queue, || self.now)
    }

    fn run(&mut self) -> Result<(), Failure> {
        loop {
            self.send();
            let arrival = self.arrivals.peek().map(|Reverse((time, _))| *time);
            let Some(next) = arrival.into_iter().chain(self.requester.deadline()).min() else {
                return Ok(());
            };
            self.now = next;
            match self
                .arrivals
                .peek()
                .filter(|_| arrival == Some(next))
                .map(|Reverse((_, index))| self.packets[*index])
            {
                None => self.requester.handle_timeout(self.now, &self.policy)?,
                Some(packet) => {
                    self.arrivals.pop();
                    match packet {
                        Packet::Request(burst, position, start) => {
                            self.receive_request(burst, position, start)
                        }
                        Packet::Answer(answer, result) => self.receive_answer(answer, result)?,
                    }
                }
            }
        }
    }
}

fn policy(retries: u8, not_ready_retries: u8) -> Policy {
    Policy {
        timeout: Some(50 * LATENCY),
        retries,
        not_ready_retries,
        fetch_depth: 4,
        slice: 4,
        window: 32,
    }
}

fn messages() -> impl Strategy<Value = Vec<Message>> {
    let operation = prop::sample::select(&[
        Operation::Send,
        Operation::Write,
        Operation::Read,
        Operation::Atomic,
    ]);
    let length = prop_oneof![0..=3000u32, (0..10u32).prop_map(|packets| packets * MTU)];
    let message =
        (operation, length, prop::bool::weighted(0.1)).prop_map(|(operation, length, fenced)| {
            Message {
                operation,
                length: if operation == Operation::Atomic { 8 } else { length },
                fenced,
            }
        });
    prop::collection::vec(message, 1..60)
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_message_is_delivered_once_and_in_order(
        messages in messages(),
        before_wrap in 0..200u32,
        (seed, loss, duplication, reordering, not_ready) in (any::<u64>(), 0..30u64, 0..30u64, 0..30u64, 0..30u64),
    ) {
        let weather = Weather { seed, loss, duplication, reordering, not_ready };
        let mut simulation = Simulation::new(messages.clone(), Psn(0).minus(before_wrap), policy(u8::MAX, 7), weather);
        prop_assert_eq!(simulation.run(), Ok(()));

        let positions = 0..messages.len() as u32;
        let executes = |position: &u32| messages[*position as usize].operation != Operation::Read;
        prop_assert_eq!(simulation.queue.completed, positions.clone().collect::<Vec<_>>());
        prop_assert_eq!(simulation.executed, positions.filter(executes).collect::<Vec<_>>());
        prop_assert_eq!(simulation.placed, messages.iter().map(|message| message.length).collect::<Vec<_>>());
        prop_assert_eq!(simulation.results, (0..simulation.counter).collect::<Vec<_>>());
    }
}

fn one_send(policy: Policy, weather: Weather) -> (Result<(), Failure>, Simulation) {
    let send = Message { operation: Operation::Send, length: 1, fenced: false };
    let mut simulation = Simulation::new(vec![send], Psn(0), policy, weather);
    (simulation.run(), simulation)
}

#[test]
fn seven_retries_are_finite() {
    let (outcome, simulation) = one_send(policy(7, 7), Weather { loss: 100, ..Weather::default() });
    assert_eq!(outcome, Err(Failure::RetriesExceeded));
    assert_eq!(simulation.now, 1 + 8 * 50 * LATENCY);
}

#[test]
fn a_receiver_that_is_never_ready_uses_up_its_own_retries() {
    let (outcome, simulation) =
        one_send(policy(0, 3), Weather { not_ready: 100, ..Weather::default() });
    assert_eq!(outcome, Err(Failure::NotReadyRetriesExceeded));
    assert_eq!(simulation.packets.len(), 2 * 4);
}
