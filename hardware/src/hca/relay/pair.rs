//! A queue pair as the relay sees it: its life, and the ways in which it fails.

use softib_hca_protocol::queues::{Cause, Completion, Status};
use softib_hca_protocol::{
    AttributeMask, Capacity, EventKind, QueuePairAttributes, QueuePairFlags, QueuePairKind,
    QueuePairState,
};
use softib_runtime::{Explanation, Logbook};
use softib_wire::Qpn;

use super::pool::Room;
use super::{Owner, Receives, Relay, Sends};
use crate::Id;
use crate::system::{self, Finished};

pub struct Pair {
    pub device: system::QueuePair,
    pub kind: QueuePairKind,
    pub flags: QueuePairFlags,
    pub capacity: Capacity,
    pub domain: Id,
    pub slot: u32,
    pub owner: Owner,
    pub sends: Sends,
    /// `None` if it has a shared receive queue.
    pub receives: Option<Receives>,
    pub send_completions: Id,
    pub receive_completions: Id,
    /// Whether the adapter is known to have it in the error state.
    pub has_failed: bool,
    pub loan: Option<Loan>,
    pub _room: Vec<Room>,
}

#[derive(Clone, Copy)]
pub struct Loan {
    pub holds_notifications: bool,
}

impl Pair {
    /// Its attributes, and whether its send queue is still draining.
    pub fn query(&mut self) -> system::Result<(QueuePairAttributes, bool)> {
        let (attributes, draining) = self.device.query()?;
        if attributes.state == QueuePairState::Failed {
            self.note_failure();
        }
        Ok((attributes, draining))
    }

    /// Moves it to the error state. Soft-RoCE flushes receives only at that move, so it is repeated
    /// for those that come later.
    pub(super) fn fail(&mut self) {
        let attributes =
            QueuePairAttributes { state: QueuePairState::Failed, ..Default::default() };
        self.has_failed = self.device.modify(AttributeMask::STATE, &attributes).is_ok();
    }

    /// The adapter has moved it to the error state by itself.
    pub fn note_failure(&mut self) {
        let has_receives = self.receives.as_ref().is_some_and(|it| it.outstanding() > 0);
        if !std::mem::replace(&mut self.has_failed, true) && has_receives {
            self.fail();
        }
    }

    /// Writes down why a request has failed, unless it was only flushed.
    pub(super) fn explain(&self, logbook: &Logbook, completion: &Completion, cause: Cause) {
        let (status, number) = (completion.status(), self.device.number);
        if status != Status::Flushed {
            let request = if completion.is_receive() { "receive" } else { "send request" };
            let text = format!(
                "a {request} of queue pair {number} failed with {status} (status {}): {cause}",
                status as u8
            );
            let explanation = Explanation::new(cause.rule(), text).fix(cause.fix());
            logbook.record(
                self.owner.explain(explanation.queue_pair(number).work_request(completion.id)),
            );
        }
    }
}

/// Why the adapter has failed a request, if it has.
pub(super) fn cause_of(finished: &Finished) -> Option<Cause> {
    match finished.completion.status() {
        Status::Success => None,
        Status::Flushed => Some(Cause::Flushed),
        _ => Some(Cause::Adapter { vendor_error: finished.vendor_error }),
    }
}

impl Relay {
    /// Its slot is the vacant one.
    pub fn insert_pair(&mut self, id: Id, pair: Pair) {
        self.slots.fill(id);
        self.numbers.insert(pair.device.number, id);
        self.pairs.insert(id, pair);
        self.post_receives(id);
    }

    pub fn remove_pair(&mut self, id: Id) {
        self.set_loan(id, None);
        let Some(mut pair) = self.pairs.remove(&id) else { return };
        self.slots.vacate(pair.slot);
        self.numbers.remove(&pair.device.number);
        if pair.receives.is_none() {
            // Shared receives that it has taken come back only by completing.
            pair.fail();
            self.harvest();
        }
        drop(pair.device);
        // Its completions must be out of the pool before another gets their room.
        self.harvest();
        drop(pair._room);
        self.pool.shrink();
    }

    /// After a move to RESET.
    pub fn forget_requests(&mut self, id: Id) {
        if let Some(pair) = self.pairs.get_mut(&id) {
            pair.sends.forget();
            pair.receives.iter_mut().for_each(Receives::forget);
            self.harvest();
            self.post_receives(id);
        }
    }

    pub fn set_loan(&mut self, id: Id, loan: Option<Loan>) {
        let Some(pair) = self.pairs.get_mut(&id) else { return };
        let holds = |loan: Option<Loan>| i32::from(loan.is_some_and(|it| it.holds_notifications));
        let change = holds(loan) - holds(std::mem::replace(&mut pair.loan, loan));
        for queue in [pair.send_completions, pair.receive_completions] {
            self.completions.count_hold(queue, change);
        }
    }

    /// A client has written over the `queue` ring of a queue pair.
    pub(super) fn fail_for_garbage(&mut self, id: Id, queue: &str) {
        let Some(pair) = self.pairs.get_mut(&id) else { return };
        let number = pair.device.number;
        let text = format!(
            "the {queue} queue of queue pair {number} has been written over, so the queue pair has failed"
        );
        let explanation = Explanation::new("ring-corrupt", text).fix(Cause::Malformed.fix());
        self.logbook.record(pair.owner.explain(explanation.queue_pair(number)));
        if !pair.has_failed {
            pair.fail();
            self.notices.raise(id, EventKind::QueuePairFatal);
        }
    }

    /// A client's completion queue was full when `feeder` fed it.
    pub(super) fn fail_feeders(&mut self, queue: Id, feeder: Qpn) {
        self.notices.raise(queue, EventKind::CompletionQueueError);
        let feeds =
            |pair: &Pair| [pair.send_completions, pair.receive_completions].contains(&queue);
        for (&id, pair) in self.pairs.iter_mut().filter(|(_, pair)| feeds(pair)) {
            pair.fail();
            self.notices.raise(id, EventKind::QueuePairFatal);
        }
        let queue = &self.completions.queues[&queue];
        let text = format!(
            "a completion queue of size {} overran: it was full when queue pair {feeder} fed it; all that feed it have failed",
            queue.ring.geometry().depth
        );
        let fix = "poll sooner, or make it as large as all its send and receive queues together";
        let explanation = Explanation::new("completion-queue-overrun", text).fix(fix);
        self.logbook.record(queue.owner.explain(explanation.queue_pair(feeder)));
    }
}
