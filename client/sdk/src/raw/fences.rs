//! Strict mode's watch on requests that rely on coming after a read or an atomic.
//!
//! An adapter may begin a request while the answer to an earlier read or atomic is still due,
//! unless the request is fenced. Most are too slow to, most of the time.

use std::collections::VecDeque;
use std::ops::Range;

use softib_hca_protocol::queues::{Piece, SendFlags, SendHeader, SendOpcode};
use softib_runtime::{Explanation, Severity};
use softib_wire::Qpn;

/// Only the latest are watched, which are the likeliest to be passed.
const MOST_FETCHES: usize = 32;

/// The pieces of the reads and atomics that have been posted since a completion was last polled.
#[derive(Debug, Default)]
pub(super) struct Fences(VecDeque<Fetch>);

#[derive(Debug)]
struct Fetch {
    queue_pair: Option<Qpn>,
    id: u64,
    local: Range<u64>,
    /// A read's key, and the peer's bytes. An atomic is executed in its turn, so it has none.
    remote: Option<(u32, Range<u64>)>,
}

fn range(address: u64, length: u64) -> Range<u64> {
    address..address.saturating_add(length)
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

impl Fences {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn forget(&mut self, queue_pair: Qpn) {
        self.0.retain(|fetch| fetch.queue_pair != Some(queue_pair));
    }

    /// Takes note of a request, and explains why it needs a fence if it lacks one.
    pub(super) fn posted(
        &mut self,
        queue_pair: Option<Qpn>,
        header: &SendHeader,
        pieces: &[Piece],
    ) -> Option<Explanation> {
        let opcode = SendOpcode::try_from(header.opcode).ok()?;
        if header.flags.contains(SendFlags::FENCE) {
            self.0.retain(|fetch| fetch.queue_pair != queue_pair);
        }
        if opcode.fetches() {
            self.note(queue_pair, header, pieces);
            return None;
        }
        let mut earlier = self.0.iter().filter(|it| it.queue_pair == queue_pair);
        let (id, hazard) =
            earlier.find_map(|it| Some((it.id, it.hazard(opcode, header, pieces)?)))?;
        let text = format!(
            "{opcode:?} was posted without a fence behind work request {id}, before any completion \
             was polled: {hazard}"
        );
        let explanation = Explanation::new("missing-fence", text)
            .severity(Severity::Violation)
            .work_request(header.id)
            .fix("set IBV_SEND_FENCE, or wait for the earlier request's completion");
        Some(Explanation { queue_pair, ..explanation })
    }

    fn note(&mut self, queue_pair: Option<Qpn>, header: &SendHeader, pieces: &[Piece]) {
        let (mut address, is_read) =
            (header.remote_address, header.opcode == SendOpcode::Read as u8);
        for piece in pieces {
            let remote = range(address, piece.length.into());
            address = remote.end;
            if self.0.len() == MOST_FETCHES {
                self.0.pop_front();
            }
            self.0.push_back(Fetch {
                queue_pair,
                id: header.id,
                local: range(piece.address, piece.length.into()),
                remote: is_read.then_some((header.remote_key, remote)),
            });
        }
    }
}

impl Fetch {
    /// What may go wrong if this later request does not wait.
    fn hazard(&self, opcode: SendOpcode, header: &SendHeader, pieces: &[Piece]) -> Option<String> {
        let is_fetched = |it: &Piece| overlap(&self.local, &range(it.address, it.length.into()));
        if opcode.sends_payload() && pieces.iter().any(is_fetched) {
            let address = self.local.start;
            return Some(format!(
                "it may send the bytes at {address:#x} before they have been fetched"
            ));
        }
        let (key, read) = self.remote.as_ref()?;
        let written =
            range(header.remote_address, pieces.iter().map(|it| u64::from(it.length)).sum());
        let is_write = matches!(opcode, SendOpcode::Write | SendOpcode::WriteWithImmediate);
        (is_write && *key == header.remote_key && overlap(read, &written)).then(|| {
            format!(
                "it may overwrite the peer's bytes at {:#x} before they have been read",
                read.start
            )
        })
    }
}
