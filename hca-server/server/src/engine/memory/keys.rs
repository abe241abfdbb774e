//! The way from a key to bytes.

use softib_hca_protocol::queues::{Access, Cause, KeyProblem, ListEntry, Piece};

use super::Span;
use crate::engine::World;
use crate::state::{Backing, Grant, KeyKind, MemoryKey, Purpose};

impl Purpose {
    /// Appends the spans of `length` bytes, from `skipped` on, of a scatter or gather list that is
    /// long enough. Each piece that they touch is checked whole.
    #[inline]
    pub fn spans<'a>(
        &self,
        world: &'a World,
        pieces: &[Piece],
        mut skipped: u32,
        mut length: u32,
        spans: &mut Vec<Span<'a>>,
    ) -> Result<(), Cause> {
        for piece in pieces {
            let taken = piece.length.saturating_sub(skipped).min(length);
            if taken > 0 {
                let grant =
                    self.check(&world.state.keys, piece.key, piece.address, piece.length.into());
                grant
                    .and_then(|grant| grant.spans(world, skipped, taken, spans))
                    .map_err(|problem| self.cause(piece.key, problem))?;
            }
            (skipped, length) = (skipped.saturating_sub(piece.length), length - taken);
        }
        Ok(())
    }

    /// If the key opens the piece: the longest span around its start that the key opens too, up to
    /// gigabytes, and the address of that span.
    pub fn surroundings<'a>(
        &self,
        world: &'a World,
        piece: Piece,
        scratch: &mut Vec<Span<'a>>,
    ) -> Option<(u64, Span<'a>)> {
        let mut grant = self
            .check(&world.state.keys, piece.key, piece.address, piece.length.into())
            .ok()
            .filter(|grant| grant.row.backing.entries == 0)?;
        let before = grant.offset.min(1 << 30);
        grant.offset -= before;
        scratch.clear();
        grant
            .spans(world, 0, (grant.row.length - grant.offset).min(1 << 31) as u32, scratch)
            .ok()?;
        let mut end = piece.address - before;
        scratch.iter().find_map(|&span| {
            let start = end;
            end = end.saturating_add(span.length().into());
            (piece.address < end).then_some((start, span))
        })
    }

    pub fn cause(&self, key: u32, problem: KeyProblem) -> Cause {
        Cause::Key { side: self.side, key, problem }
    }
}

impl Grant {
    /// Appends the spans of `length` granted bytes, from `skipped` on.
    #[inline]
    pub fn spans<'a>(
        &self,
        world: &'a World,
        skipped: u32,
        length: u32,
        spans: &mut Vec<Span<'a>>,
    ) -> Result<(), KeyProblem> {
        let backing = self.row.backing.from(self.offset + u64::from(skipped));
        if backing.entries > 0 {
            return self
                .listed_spans(world, backing.address, length, spans)
                .ok_or(KeyProblem::BadList);
        }
        let [head, before_tail] = backing
            .mapped
            .map(|edge| edge.saturating_sub(backing.address).min(length.into()) as u32);
        if head == before_tail {
            spans.push(Span::foreign(backing.address, length));
            return Ok(());
        }
        if head > 0 {
            spans.push(Span::foreign(backing.address, head));
        }
        let offset = backing.from(head.into()).placement.offset as usize;
        let segment = world.segment(self.row.context, backing.placement.segment);
        let mapped = segment.and_then(|memory| Span::mapped(memory, offset, before_tail - head));
        spans.push(mapped.ok_or(KeyProblem::Invalid)?);
        if before_tail < length {
            spans.push(Span::foreign(
                backing.address + u64::from(before_tail),
                length - before_tail,
            ));
        }
        Ok(())
    }

    /// The list is its owner's, and can name only its owner's memory; so it need not be honest.
    fn listed_spans(
        &self,
        world: &World,
        mut offset: u64,
        mut length: u32,
        spans: &mut Vec<Span<'_>>,
    ) -> Option<()> {
        let (list, entries) = (self.row.backing.placement, self.row.backing.entries as usize);
        let memory = world.segment(self.row.context, list.segment)?;
        let entry = |index: usize| {
            let offset = (list.offset as usize).checked_add(index * size_of::<ListEntry>())?;
            memory.read::<ListEntry>(offset).ok().filter(|_| index < entries)
        };
        let (mut index, mut beyond) = (0, entries);
        while index < beyond {
            let middle = index.midpoint(beyond);
            if entry(middle)?.end <= offset { index = middle + 1 } else { beyond = middle }
        }
        let mut start = if index == 0 { 0 } else { entry(index - 1)?.end };
        while length > 0 {
            let ListEntry { address, end } = entry(index)?;
            let taken = end.checked_sub(offset)?.min(length.into()) as u32;
            spans.push(Span::foreign(address.wrapping_add(offset.checked_sub(start)?), taken));
            (index, start, offset, length) =
                (index + 1, end, offset + u64::from(taken), length - taken);
        }
        Some(())
    }

    /// The memory from the first byte that was asked for.
    pub fn backing(&self) -> Backing {
        self.row.backing.from(self.offset)
    }

    /// Whether the client's own library knows this memory by the addresses that requests use.
    #[inline]
    pub fn is_plain(&self) -> bool {
        let MemoryKey { kind, iova, backing, access, .. } = self.row;
        kind == KeyKind::REGION
            && backing.entries == 0
            && iova == backing.address
            && iova != 0
            && !access.contains(Access::ON_DEMAND)
    }
}
