//! The base transport header's opcode, and the headers that each implies.

use num_enum::TryFromPrimitive;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, TryFromPrimitive)]
#[repr(u8)]
pub enum Transport {
    #[default]
    ReliableConnection = 0x00,
    UnreliableConnection = 0x20,
    ReliableDatagram = 0x40,
    UnreliableDatagram = 0x60,
    ExtendedReliableConnection = 0xa0,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, TryFromPrimitive)]
#[repr(u8)]
pub enum Kind {
    SendFirst = 0,
    SendMiddle,
    SendLast,
    SendLastWithImmediate,
    #[default]
    SendOnly,
    SendOnlyWithImmediate,
    WriteFirst,
    WriteMiddle,
    WriteLast,
    WriteLastWithImmediate,
    WriteOnly,
    WriteOnlyWithImmediate,
    ReadRequest,
    ReadResponseFirst,
    ReadResponseMiddle,
    ReadResponseLast,
    ReadResponseOnly,
    Acknowledge,
    AtomicAcknowledge,
    CompareAndSwap,
    FetchAndAdd,
    SendLastWithInvalidate = 0x16,
    SendOnlyWithInvalidate,
    AtomicWrite = 0x1d,
}

use Kind::*;

impl Kind {
    /// Whether a responder sends it.
    #[inline]
    pub fn is_answer(self) -> bool {
        (ReadResponseFirst..=AtomicAcknowledge).contains(&self)
    }

    #[inline]
    pub fn is_send(self) -> bool {
        self < WriteFirst || self.invalidates()
    }

    #[inline]
    pub fn completes_a_receive(self) -> bool {
        self.has_immediate() || self.is_send() && self.ends_message()
    }

    #[inline]
    pub fn begins_message(self) -> bool {
        !self.is_middle()
            && !matches!(
                self,
                SendLast
                    | SendLastWithImmediate
                    | SendLastWithInvalidate
                    | WriteLast
                    | WriteLastWithImmediate
                    | ReadResponseLast
            )
    }

    #[inline]
    pub fn ends_message(self) -> bool {
        !self.is_middle() && !matches!(self, SendFirst | WriteFirst | ReadResponseFirst)
    }

    #[inline]
    pub(super) fn is_middle(self) -> bool {
        matches!(self, SendMiddle | WriteMiddle | ReadResponseMiddle)
    }

    #[inline]
    pub fn has_payload(self) -> bool {
        !matches!(
            self,
            ReadRequest | Acknowledge | AtomicAcknowledge | CompareAndSwap | FetchAndAdd
        )
    }

    #[inline]
    pub fn has_immediate(self) -> bool {
        matches!(
            self,
            SendLastWithImmediate
                | SendOnlyWithImmediate
                | WriteLastWithImmediate
                | WriteOnlyWithImmediate
        )
    }

    #[inline]
    pub fn invalidates(self) -> bool {
        matches!(self, SendLastWithInvalidate | SendOnlyWithInvalidate)
    }

    #[inline]
    pub fn is_atomic(self) -> bool {
        matches!(self, CompareAndSwap | FetchAndAdd)
    }

    #[inline]
    pub(super) fn has_target(self) -> bool {
        matches!(self, WriteFirst | WriteOnly | WriteOnlyWithImmediate | ReadRequest | AtomicWrite)
    }

    #[inline]
    pub(super) fn has_syndrome(self) -> bool {
        self.is_answer() && self != ReadResponseMiddle
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opcode {
    pub transport: Transport,
    pub kind: Kind,
}

impl Opcode {
    /// `None` for an opcode that is reserved, or that nothing here sends or takes.
    #[inline]
    pub fn parse(byte: u8) -> Option<Self> {
        let (transport, kind) =
            (Transport::try_from(byte & 0xe0).ok()?, Kind::try_from(byte & 0x1f).ok()?);
        let exists = match transport {
            Transport::UnreliableConnection => kind <= WriteOnlyWithImmediate,
            Transport::ReliableDatagram => kind <= FetchAndAdd,
            Transport::UnreliableDatagram => matches!(kind, SendOnly | SendOnlyWithImmediate),
            _ => true,
        };
        exists.then_some(Self { transport, kind })
    }

    #[inline]
    pub fn byte(self) -> u8 {
        self.transport as u8 | self.kind as u8
    }

    #[inline]
    pub(super) fn names_shared_queue(self) -> bool {
        self.transport == Transport::ExtendedReliableConnection && !self.kind.is_answer()
    }

    #[inline]
    pub fn names_context(self) -> bool {
        self.transport == Transport::ReliableDatagram
    }

    /// Whether it has the Q_Key and the number of the queue pair that sent it.
    #[inline]
    pub fn names_source(self) -> bool {
        self.transport == Transport::UnreliableDatagram
            || self.names_context() && !self.kind.is_answer()
    }
}
