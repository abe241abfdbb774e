//! Send requests, from a client's ring to their completion.

use std::collections::VecDeque;

use softib_hca_protocol::queues::{
    Abilities, Cause, Completion, CompletionOpcode, MAX_PIECES, Piece, Ring, SendFlags, SendHeader,
    SendOpcode, Status,
};
use softib_hca_protocol::{QueuePairFlags, QueuePairKind};

use super::pair::cause_of;
use super::targets::{Sequel, Targets};
use super::{Pair, Relay, Tag};
use crate::Id;
use crate::system::{Data, Finished, SendRequest};

pub struct Sends {
    ring: Ring,
    /// The position of the first request that the adapter does not have, and after the last that
    /// it may get in this round.
    taken: u32,
    noted: u32,
    /// What the adapter has, oldest first.
    posted: VecDeque<Posted>,
}

struct Posted {
    /// As it is if the request succeeds.
    completion: Completion,
    is_signalled: bool,
    sequel: Sequel,
}

impl Sends {
    pub fn new(ring: Ring) -> Self {
        Self { ring, taken: 0, noted: 0, posted: VecDeque::new() }
    }

    pub fn outstanding(&self) -> u32 {
        self.noted.wrapping_sub(self.taken) + self.posted.len() as u32
    }

    pub(super) fn forget(&mut self) {
        self.posted.clear();
        self.skip_to(self.ring.tail());
    }

    fn skip_to(&mut self, position: u32) {
        (self.taken, self.noted) = (position, position);
    }
}

impl Pair {
    /// Gives the next request to the adapter, or tells how it fails.
    fn post_next(
        &mut self,
        id: Id,
        targets: &Targets,
        abilities: Abilities,
    ) -> Result<(), (Status, Cause)> {
        let (Sends { ring, taken, .. }, mut pieces) = (&self.sends, [Piece::default(); MAX_PIECES]);
        let (header, opcode, length) = ring.read_send(*taken, self.kind, abilities, &mut pieces)?;
        let (target, sequel) = targets.of_request(self.kind, self.domain, &header, opcode)?;
        let data = if header.flags.contains(SendFlags::INLINE) {
            let (memory, offset) = ring.locate(*taken, SendHeader::BYTES);
            Data::Inline { memory, offset, length }
        } else {
            Data::Pieces(&pieces[..header.count.into()])
        };
        let tag = Tag::new(id, false, *taken).to_bits();
        let posted =
            self.device.post_send(&SendRequest { tag, header: &header, opcode, data, target });
        posted.map_err(|_| (Status::LocalOperation, Cause::Unsupported(opcode)))?;
        let is_signalled = header.flags.contains(SendFlags::SIGNALLED)
            || self.flags.contains(QueuePairFlags::SIGNAL_ALL);
        let completion = Completion { length, ..self.take_next(&header) };
        self.sends.posted.push_back(Posted { completion, is_signalled, sequel });
        Ok(())
    }

    /// Passes over the next request, and returns its completion.
    fn take_next(&mut self, header: &SendHeader) -> Completion {
        self.sends.taken = self.sends.taken.wrapping_add(1);
        let opcode = SendOpcode::try_from(header.opcode)
            .map_or(CompletionOpcode::Send, SendOpcode::completes_as);
        Completion {
            id: header.id,
            opcode: opcode as u8,
            queue_pair: self.device.number,
            slot_or_key: self.slot,
            released: self.sends.taken,
            ..Completion::default()
        }
    }
}

impl Relay {
    /// Settles how far a send ring is taken in this round.
    pub(super) fn note_sends(&mut self, id: Id) {
        let Some(Pair { sends, .. }) = self.pairs.get_mut(&id) else { return };
        sends.noted = sends.ring.tail();
        let room = sends.ring.geometry().depth - sends.posted.len() as u32;
        if sends.noted.wrapping_sub(sends.taken) > room {
            sends.skip_to(sends.noted);
            self.fail_for_garbage(id, "send");
        }
    }

    pub(super) fn post_sends(&mut self, id: Id) {
        let Some(pair) = self.pairs.get_mut(&id) else { return };
        while pair.sends.taken != pair.sends.noted {
            let Err(failure) = pair.post_next(id, &self.targets, self.abilities) else { continue };
            // Requests complete in order, so a bad one waits for those before it.
            if !pair.sends.posted.is_empty() {
                return;
            }
            let (status, cause) =
                if pair.has_failed { (Status::Flushed, Cause::Flushed) } else { failure };
            let header = pair.sends.ring.read(pair.sends.taken, 0);
            let completion = Completion { status: status as u8, ..pair.take_next(&header) };
            pair.explain(&self.logbook, &completion, cause);
            self.completions.stage(pair.send_completions, completion, Some(cause));
            if !pair.has_failed {
                pair.fail();
            }
        }
    }

    pub(super) fn finish_send(&mut self, tag: Tag, finished: &Finished) {
        let Some(pair) = self.pairs.get_mut(&tag.queue) else { return };
        let is_it =
            |it: &Posted| it.completion.released.wrapping_sub(1) & Tag::POSITIONS == tag.position;
        let posted = &mut pair.sends.posted;
        let found = posted.iter().position(is_it).and_then(|place| posted.remove(place));
        let Some(Posted { mut completion, is_signalled, sequel }) = found else { return };
        let cause = cause_of(finished);
        if let Some(cause) = cause {
            (completion.status, completion.length) = (finished.completion.status, 0);
            pair.explain(&self.logbook, &completion, cause);
            // The unreliable kinds lose only their send queue.
            if pair.kind == QueuePairKind::ReliableConnected {
                pair.note_failure();
            }
        } else {
            self.targets.follow(sequel);
        }
        if is_signalled || cause.is_some() {
            self.completions.stage(pair.send_completions, completion, cause);
        }
        if pair.sends.posted.is_empty() && pair.sends.taken != pair.sends.noted {
            self.rung.push(tag.queue);
        }
    }
}
