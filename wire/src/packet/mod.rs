//! Transport packets (IBA vol. 1, chapters 5 and 9, and annex A17).
//!
//! A packet is an [`Envelope`], which gets it to a port; its transport [`Headers`]; its payload,
//! padded to four bytes; and its invariant CRC.

mod crc;
mod envelope;
mod headers;
mod opcode;
mod sealer;

pub use envelope::{Envelope, LocalRoute, ROCE_PORT};
pub use headers::{Headers, PacketError, Syndrome};
pub use opcode::{Kind, Opcode, Transport};
pub use sealer::Sealer;

/// The size of the invariant CRC.
pub const CRC_BYTES: usize = 4;

#[cfg(test)]
mod tests;
