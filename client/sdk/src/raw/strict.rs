//! Strict mode's watch on buffers in flight.
//!
//! A program learns that the adapter is done with a buffer only from a completion. So a buffer that
//! differs, between its posting and the next completion that the context polls, was changed too
//! early. Memory that has been given to the adapter to write is not watched: an answer may rightly
//! land where its question came from.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;

use softib_hca_protocol::ProtectionDomainHandle;
use softib_hca_protocol::queues::{Piece, SendFlags, SendHeader, SendOpcode};
use softib_runtime::{Explanation, Severity};
use softib_wire::Qpn;

use super::fences::Fences;
use super::memory::guarded;
use super::{Context, lock};

/// Of a longer piece, only so many bytes at each end are watched.
const WATCHED_BYTES: usize = 2048;
const MOST_PIECES: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Watch {
    sent: Vec<Sent>,
    written: Ranges,
    fences: Fences,
}

#[derive(Debug)]
struct Sent {
    queue_pair: Option<Qpn>,
    id: u64,
    domain: ProtectionDomainHandle,
    piece: Piece,
    digest: u64,
}

/// Disjoint ranges: the end of each, by its start.
#[derive(Debug, Default)]
struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back() {
            if other_end < start {
                break;
            }
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    fn overlaps(&self, range: Range<u64>) -> bool {
        self.0.range(..range.end).next_back().is_some_and(|(_, &end)| end > range.start)
    }
}

fn range_of(piece: &Piece) -> Range<u64> {
    piece.address..piece.address.saturating_add(piece.length.into())
}

impl Context {
    /// Takes note of a send request that has been posted with its pieces in registered memory.
    #[cold]
    pub(super) fn watch_send(
        &self,
        queue_pair: Option<Qpn>,
        domain: ProtectionDomainHandle,
        header: &SendHeader,
        pieces: &[Piece],
    ) {
        if let Some(missing) = lock(self.watch()).fences.posted(queue_pair, header, pieces) {
            self.host().explain(missing);
        }
        match SendOpcode::try_from(header.opcode) {
            Ok(opcode) if opcode.fetches() => self.watch_receive(pieces),
            Ok(opcode) if opcode.sends_payload() && !header.flags.contains(SendFlags::FENCE) => {
                let sent = &mut lock(self.watch()).sent;
                for &piece in pieces.iter().take(MOST_PIECES - sent.len()) {
                    let digest = self.digest(&piece, domain);
                    sent.extend(digest.map(|digest| Sent {
                        queue_pair,
                        id: header.id,
                        domain,
                        piece,
                        digest,
                    }));
                }
            }
            _ => {}
        }
    }

    #[cold]
    pub(super) fn watch_receive(&self, pieces: &[Piece]) {
        let written = &mut lock(self.watch()).written;
        pieces.iter().for_each(|piece| written.insert(range_of(piece)));
    }

    /// A reset or a destruction also ends a queue pair's requests.
    pub(super) fn stop_watching(&self, queue_pair: Qpn) {
        let Watch { sent, fences, .. } = &mut *lock(self.watch());
        sent.retain(|sent| sent.queue_pair != Some(queue_pair));
        fences.forget(queue_pair);
    }

    /// Comes before a completion is handed to the program.
    #[cold]
    pub(super) fn report_changed_buffers(&self) {
        let Watch { sent, written, fences } = &mut *lock(self.watch());
        fences.clear();
        for Sent { queue_pair, id, domain, piece, digest } in sent.drain(..) {
            if written.overlaps(range_of(&piece))
                || self.digest(&piece, domain).is_none_or(|now| now == digest)
            {
                continue;
            }
            let text = format!(
                "the {} bytes at {:#x} were changed after their work request was posted, and before \
                 any completion was polled: the peer may get the old bytes, the new, or a mixture",
                piece.length, piece.address
            );
            let explanation = Explanation::new("buffer-changed-in-flight", text)
                .severity(Severity::Violation)
                .work_request(id)
                .fix("leave the buffer alone until the request completes, or send it inline");
            self.host().explain(Explanation { queue_pair, ..explanation });
        }
    }

    /// Nothing, unless the piece lies in a region that is known to be mapped.
    fn digest(&self, piece: &Piece, domain: ProtectionDomainHandle) -> Option<u64> {
        let start = self.regions().resolve(piece, domain)? as usize;
        let length = piece.length as usize;
        let head = length.min(WATCHED_BYTES);
        let tail = (length - head).min(WATCHED_BYTES);
        let mut lanes = Lanes::default();
        for (offset, bytes) in [(0, head), (length - tail, tail)] {
            // These bytes lie on two pages at most, which `free` may have unmapped.
            for end in bytes.checked_sub(1).into_iter().flat_map(|last| [0, last]) {
                let source = ptr::with_exposed_provenance(start + offset + end);
                // SAFETY: the byte lies in a region.
                unsafe { guarded::copy(&mut 0, source, 1) }.then_some(())?;
            }
            for at in (0..bytes).step_by(size_of::<Lanes>()) {
                let mut words = Lanes::default();
                let source = ptr::with_exposed_provenance::<u8>(start + offset + at);
                // SAFETY: the bytes lie in a region, which whoever registered it keeps mapped.
                unsafe {
                    match bytes - at {
                        few if few < size_of::<Lanes>() => {
                            ptr::copy_nonoverlapping(source, words.as_mut_ptr().cast(), few)
                        }
                        _ => words = source.cast::<Lanes>().read_unaligned(),
                    }
                }
                lanes = std::array::from_fn(|lane| mix(lanes[lane], words[lane]));
            }
        }
        Some(lanes.into_iter().fold(0, mix))
    }
}

/// Digests that do not wait for one another's multiplications.
type Lanes = [u64; 8];

/// A change of either argument alone always changes the result.
#[inline]
fn mix(digest: u64, word: u64) -> u64 {
    (digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_touch_become_one() {
        let mut ranges = Ranges::default();
        [10..20, 40..50, 30..35, 20..30, 12..14].into_iter().for_each(|range| ranges.insert(range));
        assert_eq!(ranges.0, BTreeMap::from([(10, 35), (40, 50)]));
        assert!(ranges.overlaps(34..36) && ranges.overlaps(0..100));
        assert!(!ranges.overlaps(35..40) && !ranges.overlaps(0..10));
    }
}
