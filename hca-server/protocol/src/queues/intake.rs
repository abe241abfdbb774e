//! The server's reading of work requests: each is copied once, and the copy is checked.

use zerocopy::IntoBytes;

use super::{
    ATOMIC_BYTES, Cause, MAX_PIECES, Piece, ReceiveHeader, Ring, SendFlags, SendHeader, SendOpcode,
    Status,
};
use crate::QueuePairKind;

/// What an adapter lets a work request do.
#[derive(Clone, Copy)]
pub struct Abilities {
    pub message_bytes: u32,
    pub atomics: bool,
}

impl Ring {
    /// Reads the send at `position`, and its pieces into `pieces`. Returns its header, its opcode
    /// and the length of its message, or how it fails.
    #[inline]
    pub fn read_send(
        &self,
        position: u32,
        kind: QueuePairKind,
        abilities: Abilities,
        pieces: &mut [Piece; MAX_PIECES],
    ) -> Result<(SendHeader, SendOpcode, u32), (Status, Cause)> {
        const MALFORMED: (Status, Cause) = (Status::LocalOperation, Cause::Malformed);
        let header: SendHeader = self.read(position, 0);
        let opcode = SendOpcode::try_from(header.opcode).map_err(|_| MALFORMED)?;
        let (count, geometry) = (usize::from(header.count), self.geometry());
        let length = if header.flags.contains(SendFlags::INLINE) {
            (count <= geometry.inline_room() && !opcode.fetches())
                .then_some(count as u64)
                .ok_or(MALFORMED)?
        } else {
            let pieces = pieces
                .get_mut(..count)
                .filter(|_| count <= usize::from(geometry.max_pieces))
                .ok_or(MALFORMED)?;
            match pieces {
                [piece] => *piece = self.read::<Piece>(position, SendHeader::BYTES),
                _ => self.read_bytes(position, SendHeader::BYTES, pieces.as_mut_bytes()),
            }
            pieces.iter().map(|piece| u64::from(piece.length)).sum::<u64>()
        };
        let is_atomic = matches!(
            opcode,
            SendOpcode::CompareAndSwap | SendOpcode::FetchAndAdd | SendOpcode::AtomicWrite
        );
        let Abilities { message_bytes: limit, atomics } = abilities;
        if !supports(kind, opcode) || is_atomic && !atomics {
            Err((Status::LocalOperation, Cause::Unsupported(opcode)))
        } else if length > u64::from(limit) {
            Err((Status::LocalLength, Cause::TooLong { length, limit }))
        } else if is_atomic && length != u64::from(ATOMIC_BYTES) {
            Err((Status::LocalLength, Cause::BadAtomic { address: header.remote_address, length }))
        } else {
            Ok((header, opcode, length as u32))
        }
    }

    /// Reads the receive at `position`, and its pieces into `pieces`. `None` if it is garbage.
    #[inline]
    pub fn read_receive(
        &self,
        position: u32,
        pieces: &mut [Piece; MAX_PIECES],
    ) -> Option<ReceiveHeader> {
        let header: ReceiveHeader = self.read(position, 0);
        if header.pieces > self.geometry().max_pieces.into() {
            return None;
        }
        match &mut pieces[..header.pieces as usize] {
            [piece] => *piece = self.read(position, ReceiveHeader::BYTES),
            pieces => self.read_bytes(position, ReceiveHeader::BYTES, pieces.as_mut_bytes()),
        }
        Some(header)
    }
}

#[inline]
fn supports(kind: QueuePairKind, opcode: SendOpcode) -> bool {
    use SendOpcode::*;
    match kind {
        QueuePairKind::ReliableConnected | QueuePairKind::XrcSend => true,
        QueuePairKind::UnreliableConnected => !opcode.fetches() && opcode != AtomicWrite,
        QueuePairKind::ReliableDatagram => !matches!(opcode, SendWithInvalidate | AtomicWrite),
        _ => matches!(opcode, Send | SendWithImmediate),
    }
}
