//! Completing the requests of a queue pair that is in an error state.

use softib_hca_protocol::EventKind;
use softib_hca_protocol::queues::{Cause, Status};
use softib_ipc::store::Key;

use crate::engine::batch::{Batch, Planning};
use crate::engine::queues::Taken;
use crate::state::Subject;

impl Batch<'_> {
    /// Flushes one send, and tells whether there was one.
    pub(super) fn flush_send(&mut self) -> bool {
        let (position, depth) = (
            self.plan.sender.requester.oldest(),
            self.pair.sends.as_ref().map_or(0, |ring| ring.geometry().depth),
        );
        (self.plan.sender.partner, self.plan.sender.last_member) = (Key::NONE, 0);
        let is_posted = (1..=depth).contains(&self.tail.wrapping_sub(position));
        if is_posted {
            self.send_queue(None).fail(position, Status::Flushed, Cause::Flushed);
        }
        self.plan.sender.requester.restart_at(position.wrapping_add(is_posted.into()));
        is_posted
    }

    /// Flushes one receive, and tells whether there was one. Those in a shared queue stay there.
    pub(super) fn flush_receive(&mut self) -> Planning<bool> {
        let (world, pair) = (self.world, self.pair);
        self.open_inbox(pair)?;
        let Some(inbox) = &mut self.inbox else { return Ok(false) };
        let is_own = pair.receives.is_some();
        if let Some(queue) =
            world.shared_queue(inbox.receiver.held_from).filter(|_| inbox.receiver.holds != 0)
        {
            let _ = inbox.share(world, queue);
        }
        if is_own {
            inbox.want_bell(pair.key.index());
        }
        if (is_own || inbox.receiver.holds != 0)
            && inbox.take(world, &mut self.bench.receive) == Taken::Receive
        {
            self.end_receive(Status::Flushed, Cause::Flushed);
            return Ok(true);
        }
        if pair.row.owes_last_receive != 0 {
            self.change(pair, |row| row.owes_last_receive = 0)?;
            self.notify(EventKind::LastReceiveReached, Subject::QueuePair(pair.key))?;
        }
        Ok(false)
    }
}
