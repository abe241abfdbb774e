//! The base transport header and the extended headers that follow it.

use std::ops::Range;

use super::{CRC_BYTES, Kind, Opcode};
use crate::{PKey, Psn, QKey, Qpn};

const BASE_BYTES: usize = 12;
const LOW_24_BITS: u32 = 0xff_ffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PacketError {
    #[error("it has {have} bytes, but its headers and CRC need {need}")]
    Truncated { need: usize, have: usize },
    #[error("its length, {0}, is not a multiple of four")]
    Unaligned(usize),
    #[error("its opcode, {0:#04x}, is unknown")]
    Opcode(u8),
    #[error("its transport version is {0}, not 0")]
    Version(u8),
    #[error("it has {0} bytes of payload, which its opcode does not allow")]
    Payload(usize),
    #[error("its invariant CRC is wrong")]
    Crc,
}

/// What an acknowledgement says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syndrome {
    #[default]
    Acknowledge,
    NotReady {
        timer: u8,
    },
    OutOfSequence,
    InvalidRequest,
    Access,
    /// A remote operational error, or a code that is reserved.
    Operation,
    InvalidDatagram,
}

impl Syndrome {
    /// The credit count that stands for "no flow control".
    const NO_CREDITS: u8 = 0x1f;

    fn byte(self) -> u8 {
        match self {
            Self::Acknowledge => Self::NO_CREDITS,
            Self::NotReady { timer } => 0x20 | timer & 0x1f,
            Self::OutOfSequence => 0x60,
            Self::InvalidRequest => 0x61,
            Self::Access => 0x62,
            Self::Operation => 0x63,
            Self::InvalidDatagram => 0x64,
        }
    }

    fn parse(byte: u8) -> Self {
        match byte & 0x7f {
            0..0x20 => Self::Acknowledge,
            timer @ 0x20..0x40 => Self::NotReady { timer: timer & 0x1f },
            0x60 => Self::OutOfSequence,
            0x61 => Self::InvalidRequest,
            0x62 => Self::Access,
            0x64 => Self::InvalidDatagram,
            _ => Self::Operation,
        }
    }
}

/// Every field that a packet can have. The opcode decides which of them it has; the rest are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    pub opcode: Opcode,
    pub solicited: bool,
    pub migrated: bool,
    pub wants_acknowledgement: bool,
    pub pkey: PKey,
    pub destination: Qpn,
    pub psn: Psn,
    /// Reliable datagrams and their answers: the end-to-end context that they go to.
    pub context: Qpn,
    /// Datagrams.
    pub qkey: QKey,
    pub source: Qpn,
    /// XRC requests.
    pub shared_queue: u32,
    /// Reads, atomics and the first packet of a write. An atomic has no length.
    pub address: u64,
    pub key: u32,
    pub length: u32,
    /// An atomic's operands; in its acknowledgement, `swap_or_add` is the old value.
    pub swap_or_add: u64,
    pub compare: u64,
    /// Answers.
    pub syndrome: Syndrome,
    pub message_number: u32,
    /// Immediate data, or the key to invalidate.
    pub immediate: u32,
}

/// Reads or writes the fields in their order, so that one description serves both directions.
trait Fields {
    fn word(&mut self, value: &mut u32);

    #[inline]
    fn long(&mut self, value: &mut u64) {
        let (mut high, mut low) = ((*value >> 32) as u32, *value as u32);
        self.word(&mut high);
        self.word(&mut low);
        *value = u64::from(high) << 32 | u64::from(low);
    }
}

impl Fields for usize {
    #[inline]
    fn word(&mut self, _: &mut u32) {
        *self += 4;
    }
}

impl Fields for std::slice::Iter<'_, [u8; 4]> {
    #[inline]
    fn word(&mut self, value: &mut u32) {
        *value = self.next().map_or(0, |bytes| u32::from_be_bytes(*bytes));
    }
}

impl Fields for std::slice::IterMut<'_, [u8; 4]> {
    #[inline]
    fn word(&mut self, value: &mut u32) {
        if let Some(bytes) = self.next() {
            *bytes = value.to_be_bytes();
        }
    }
}

impl Headers {
    /// The size of the headers of a packet with this opcode.
    #[inline]
    pub fn size(opcode: Opcode) -> usize {
        let mut size = BASE_BYTES;
        Self { opcode, ..Self::default() }.extended(&mut size);
        size
    }

    /// The size of such a packet from its base transport header to its invariant CRC.
    #[inline]
    pub fn packet_size(opcode: Opcode, payload: usize) -> usize {
        Self::size(opcode) + payload.next_multiple_of(4) + CRC_BYTES
    }

    /// Writes the headers and the padding into a packet of [`packet_size`](Self::packet_size).
    #[inline]
    pub fn emit(mut self, packet: &mut [u8], payload: usize) {
        let padding = payload.wrapping_neg() % 4;
        let flags =
            u8::from(self.solicited) << 7 | u8::from(self.migrated) << 6 | (padding as u8) << 4;
        let mut words = packet.as_chunks_mut().0.iter_mut();
        words.word(
            &mut (u32::from(self.opcode.byte()) << 24
                | u32::from(flags) << 16
                | u32::from(self.pkey.0)),
        );
        words.word(&mut (self.destination.0 & LOW_24_BITS));
        words.word(&mut (u32::from(self.wants_acknowledgement) << 31 | self.psn.0 & LOW_24_BITS));
        self.extended(&mut words);
        let end = packet.len() - CRC_BYTES;
        packet[end - padding..end].fill(0);
    }

    /// The headers of a packet, and where its payload is. The CRC is not checked.
    #[inline]
    pub fn parse(packet: &[u8]) -> Result<(Self, Range<usize>), PacketError> {
        let have = packet.len();
        let (base, rest) = packet
            .split_first_chunk::<BASE_BYTES>()
            .ok_or(PacketError::Truncated { need: BASE_BYTES + CRC_BYTES, have })?;
        let opcode = Opcode::parse(base[0]).ok_or(PacketError::Opcode(base[0]))?;
        let (start, padding) = (Self::size(opcode), usize::from(base[1] >> 4 & 3));
        let need = start + padding + CRC_BYTES;
        let payload = have.checked_sub(need).ok_or(PacketError::Truncated { need, have })?;
        if base[1] & 0xf != 0 {
            return Err(PacketError::Version(base[1] & 0xf));
        } else if !have.is_multiple_of(4) {
            return Err(PacketError::Unaligned(have));
        } else if payload
            > if opcode.kind.has_payload() { crate::Mtu::Bytes4096.bytes() as usize } else { 0 }
        {
            return Err(PacketError::Payload(payload));
        }
        let mut headers = Self {
            opcode,
            solicited: base[1] & 0x80 != 0,
            migrated: base[1] & 0x40 != 0,
            pkey: PKey(u16::from_be_bytes([base[2], base[3]])),
            destination: Qpn(u32::from_be_bytes([0, base[5], base[6], base[7]])),
            wants_acknowledgement: base[8] & 0x80 != 0,
            psn: Psn(u32::from_be_bytes([0, base[9], base[10], base[11]])),
            ..Self::default()
        };
        headers.extended(&mut rest.as_chunks().0.iter());
        Ok((headers, start..start + payload))
    }

    /// Whether `next` is the packet that comes so many after `packet` in the middle of its message,
    /// and differs in no other way. These are the headers of `packet`.
    #[inline]
    pub fn is_followed_by(&self, packet: &[u8], distance: u32, next: &[u8]) -> bool {
        let base = |bytes: &[u8]| bytes.first_chunk::<BASE_BYTES>().copied();
        let mut expected = base(packet).unwrap_or_default();
        expected[8..].copy_from_slice(&self.psn.plus(distance).0.to_be_bytes());
        let size = Self::size(self.opcode);
        self.opcode.kind.is_middle()
            && !self.wants_acknowledgement
            && next.len() == packet.len()
            && base(next) == Some(expected)
            && (size == BASE_BYTES || next.get(BASE_BYTES..size) == packet.get(BASE_BYTES..size))
    }

    #[inline]
    fn extended(&mut self, fields: &mut impl Fields) {
        let kind = self.opcode.kind;
        if self.opcode.names_context() {
            fields.word(&mut self.context.0);
            self.context.0 &= LOW_24_BITS;
        }
        if self.opcode.names_source() {
            fields.word(&mut self.qkey.0);
            fields.word(&mut self.source.0);
            self.source.0 &= LOW_24_BITS;
        }
        if self.opcode.names_shared_queue() {
            fields.word(&mut self.shared_queue);
            self.shared_queue &= LOW_24_BITS;
        }
        if kind.has_target() || kind.is_atomic() {
            fields.long(&mut self.address);
            fields.word(&mut self.key);
        }
        if kind.has_target() {
            fields.word(&mut self.length);
        }
        if kind.has_syndrome() {
            let mut word =
                u32::from(self.syndrome.byte()) << 24 | self.message_number & LOW_24_BITS;
            fields.word(&mut word);
            (self.syndrome, self.message_number) =
                (Syndrome::parse((word >> 24) as u8), word & LOW_24_BITS);
        }
        if kind.is_atomic() || kind == Kind::AtomicAcknowledge {
            fields.long(&mut self.swap_or_add);
        }
        if kind.is_atomic() {
            fields.long(&mut self.compare);
        }
        if kind.has_immediate() || kind.invalidates() {
            fields.word(&mut self.immediate);
        }
    }
}
