//! The invariant CRCs of many packets in one envelope.
//!
//! A CRC is linear. So the envelope is summed once for all packets of a length, and what differs
//! between them is added from tables: each packet takes one pass over its own bytes.

use super::crc::{self, IdentificationSolver};
use super::{CRC_BYTES, Envelope, PacketError};
use crate::grh::{DO_NOT_FRAGMENT, IPV4_HEADER_BYTES, UDP_HEADER_BYTES};

/// From the start of the IPv4 identification to the end of the envelope.
const FROM_IDENTIFICATION: usize = IPV4_HEADER_BYTES - 4 + UDP_HEADER_BYTES;
/// The byte of the base transport header that switches may change, and that counts as all ones.
const CONGESTION_FLAGS: usize = 4;

static IDENTIFICATION_TERMS: [[u32; 256]; 2] =
    [crc::terms(FROM_IDENTIFICATION as isize), crc::terms(FROM_IDENTIFICATION as isize - 1)];
static CONGESTION_TERMS: [u32; 256] = crc::terms(-(CONGESTION_FLAGS as isize));

/// An `identification` is that of the packet's IPv4 header. It counts in no other envelope.
#[derive(Debug)]
pub struct Sealer {
    envelope: Envelope,
    is_ipv4: bool,
    /// The length of the last packet, and the CRC of its envelope.
    last: (usize, u32),
    solver: IdentificationSolver,
}

impl Sealer {
    #[inline]
    pub fn new(envelope: Envelope) -> Self {
        let is_ipv4 = matches!(envelope, Envelope::Roce { route, .. } if route.is_ipv4());
        Self { envelope, is_ipv4, last: (0, 0), solver: IdentificationSolver::default() }
    }

    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Fills in the CRC at the end of a packet.
    #[inline]
    pub fn seal(&mut self, packet: &mut [u8], identification: u16) {
        let (crc, end) = (self.crc(packet, identification), packet.len() - CRC_BYTES);
        packet[end..].copy_from_slice(&crc.to_le_bytes());
    }

    /// Checks the CRC of a packet whose headers have been parsed. On IPv4 it passes if it is right
    /// for some identification, with or without "don't fragment"; the `likeliest` is the quickest.
    #[inline]
    pub fn check(&mut self, packet: &[u8], likeliest: u16) -> Result<(), PacketError> {
        let found = packet.last_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
        let difference = self.crc(packet, likeliest) ^ found;
        let distance = FROM_IDENTIFICATION + packet.len() - CRC_BYTES;
        let is_right = difference == 0
            || self.is_ipv4
                && matches!(
                    self.solver.solve(difference, distance),
                    [_, _, 0 | DO_NOT_FRAGMENT, 0]
                );
        if is_right { Ok(()) } else { Err(PacketError::Crc) }
    }

    #[inline]
    fn crc(&mut self, packet: &[u8], identification: u16) -> u32 {
        if self.last.0 != packet.len() {
            self.last = (packet.len(), self.envelope.invariant_crc(packet.len()));
        }
        let [high, low] = if self.is_ipv4 { identification.to_be_bytes() } else { [0; 2] };
        let start = self.last.1
            ^ IDENTIFICATION_TERMS[0][usize::from(high)]
            ^ IDENTIFICATION_TERMS[1][usize::from(low)]
            ^ CONGESTION_TERMS[usize::from(!packet[CONGESTION_FLAGS])];
        let mut hasher = crc32fast::Hasher::new_with_initial(start);
        hasher.update(&packet[..packet.len() - CRC_BYTES]);
        hasher.finalize()
    }
}
