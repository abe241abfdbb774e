//! The receiving end: order, duplicates, and the packets of a message.

use softib_wire::Psn;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Answer, Burst, Operation, Service, Target};

/// A rule of the transport that a burst breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// Its packets are not of the responder's path MTU.
    Mtu,
    /// It does not continue the message under way, or its length is not the one announced.
    Message,
}

/// What to do with a burst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Execute it. `offset` bytes of its message came before; `target` is the whole message's.
    Execute {
        offset: u32,
        target: Target,
    },
    /// A read or an atomic that came before: read again, or answer with the atomic's old result.
    Repeat,
    /// Do nothing but answer.
    Answer(Answer),
    Ignore,
    Invalid(Violation),
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Responder {
    /// The message under way: its target, the bytes that have come, and its operation or 0.
    target: Target,
    received: u32,
    operation: u8,
    /// Whether the requester has been told to go back to `expected`.
    has_complained: u8,
    reserved: u16,
    expected: Psn,
    messages: u32,
}

impl Responder {
    pub fn new(expected: Psn) -> Self {
        Self { expected, ..Self::default() }
    }

    #[inline]
    pub fn expected(&self) -> Psn {
        self.expected
    }

    /// The message sequence number that acknowledgements carry.
    pub fn messages(&self) -> u32 {
        self.messages & Psn::MASK
    }

    pub fn is_within_message(&self) -> bool {
        self.operation != 0
    }

    /// Whether the burst is neither a duplicate nor behind a lost one.
    pub fn is_next(&self, burst: &Burst, service: Service) -> bool {
        burst.psn == self.expected || self.starts_afresh(burst, service)
    }

    #[inline]
    fn starts_afresh(&self, burst: &Burst, service: Service) -> bool {
        match service {
            Service::ReliableConnection => false,
            Service::UnreliableConnection => burst.first,
            Service::ReliableDatagram => burst.first && !burst.psn.is_before(self.expected),
        }
    }

    #[inline]
    pub fn admit(&mut self, burst: &Burst, service: Service, mtu: u32) -> Admission {
        if self.starts_afresh(burst, service) {
            self.abandon();
            self.expected = burst.psn;
        }
        if burst.psn != self.expected {
            return self.out_of_order(burst, service);
        }
        let (offset, target) =
            if burst.first { (0, burst.target) } else { (self.received, self.target) };
        let end = u64::from(offset) + u64::from(burst.length);
        let continues = self.operation == if burst.first { 0 } else { burst.operation as u8 };
        let announced = u64::from(target.length);
        let fits = match burst.operation {
            Operation::Write if burst.last => end == announced,
            Operation::Write => end < announced,
            _ => end <= 1 << 31,
        };
        let is_one_packet = burst.last && burst.packets == 1 && burst.length <= mtu;
        if burst.mtu != mtu && !is_one_packet {
            Admission::Invalid(Violation::Mtu)
        } else if continues && fits {
            Admission::Execute { offset, target }
        } else {
            Admission::Invalid(Violation::Message)
        }
    }

    /// The admitted burst has been executed.
    #[inline]
    pub fn executed(&mut self, burst: &Burst) -> Answer {
        self.expected = burst.psn.plus(burst.packets);
        self.has_complained = 0;
        if burst.last {
            self.abandon();
            self.messages = self.messages.wrapping_add(1);
        } else {
            if burst.first {
                (self.target, self.operation) = (burst.target, burst.operation as u8);
            }
            self.received += burst.length;
        }
        if burst.operation.fetches() {
            Answer::Response { psn: burst.psn, packets: burst.packets }
        } else {
            Answer::Acknowledge(self.expected.minus(1))
        }
    }

    /// Whole messages have been executed, in sequence, straight after the last burst.
    #[inline]
    pub fn pass(&mut self, messages: u32, packets: u32) {
        (self.expected, self.messages) =
            (self.expected.plus(packets), self.messages.wrapping_add(messages));
    }

    /// The admitted burst needs a receive, and there is none.
    pub fn not_ready(&mut self, timer: u8) -> Answer {
        self.has_complained = 1;
        Answer::NotReady { psn: self.expected, timer }
    }

    /// Gives up the message under way.
    #[inline]
    pub fn abandon(&mut self) {
        (self.operation, self.received) = (0, 0);
    }

    #[cold]
    fn out_of_order(&mut self, burst: &Burst, service: Service) -> Admission {
        if service == Service::UnreliableConnection {
            self.abandon();
            Admission::Ignore
        } else if !burst.psn.is_before(self.expected) {
            match std::mem::replace(&mut self.has_complained, 1) {
                0 => Admission::Answer(Answer::OutOfSequence(self.expected)),
                _ => Admission::Ignore,
            }
        } else if self.expected.since(burst.psn) < burst.packets
            && burst.operation == Operation::Read
        {
            // Its start came before, as a shorter read. Only a response can acknowledge that.
            Admission::Execute { offset: 0, target: burst.target }
        } else if self.expected.since(burst.psn) < burst.packets {
            // Its start came before, cut otherwise.
            Admission::Answer(Answer::OutOfSequence(self.expected))
        } else if burst.operation.fetches() {
            Admission::Repeat
        } else {
            Admission::Answer(Answer::Acknowledge(burst.psn.plus(burst.packets - 1)))
        }
    }
}
