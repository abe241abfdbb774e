//! Atomics, each applied once.
//!
//! The old value is read and the result committed, together with the new value. Only then is the
//! new value written; a server that dies in between writes it again before it does anything else.

use std::sync::MutexGuard;

use softib_hca_protocol::queues::{ATOMIC_BYTES, Access, Cause, SendOpcode, Side};
use softib_ipc::store::Step;
use softib_transport::{Burst, Rejection, Replays};
use softib_wire::Psn;

use super::Arrival;
use super::respond::Trouble;
use crate::engine::batch::{Batch, Interruption};
use crate::engine::memory::Span;
use crate::engine::planted::has_bug;
use crate::engine::world::Pair;
use crate::engine::{Process, World, lock};
use crate::state::{PendingAtomic, Purpose};

pub struct PlannedAtomic<'a> {
    pending: PendingAtomic,
    /// The slot of the responder that must remember the result.
    slot: u32,
    psn: Psn,
    old: u64,
    owner: &'a Process,
    _one_at_a_time: MutexGuard<'a, ()>,
}

impl PlannedAtomic<'_> {
    pub fn save(&self, world: &World, step: &Step<'_>) {
        let is_first = world.state.receivers.update(step, self.slot, |receiver| {
            std::mem::replace(&mut receiver.has_replays, 1) == 0
        });
        world.state.replays.update(step, self.slot, |replays| {
            if is_first {
                *replays = Replays::default();
            }
            replays.record(self.psn, self.old);
        });
        if self.pending.value != self.old {
            world.state.pending_atomic.set(step, &self.pending);
        }
    }

    /// To be called after the commit, and before anything is published.
    pub fn apply(self, world: &World, step: &Step<'_>, target: &[Span<'_>]) {
        if self.pending.value != self.old {
            write(target, self.owner, self.pending.value);
            world.state.pending_atomic.set(step, &PendingAtomic::default());
            step.checkpoint();
        }
    }
}

/// Finishes the atomic that the last server was killed in, if there is one.
pub fn apply_pending_atomic(world: &World, step: &Step<'_>) {
    let PendingAtomic { domain, queue_pair, target, value } = world.state.pending_atomic.get();
    let (purpose, mut spans) = (
        Purpose { side: Side::Remote, domain, queue_pair, needed: Access::REMOTE_ATOMIC },
        Vec::new(),
    );
    if let Ok(grant) =
        purpose.check(&world.state.keys, target.key, target.address, ATOMIC_BYTES.into())
        && grant.spans(world, 0, ATOMIC_BYTES, &mut spans).is_ok()
        && !has_bug("atomic-lost-in-crash")
    {
        world.process(grant.row.context).and_then(|owner| write(&spans, owner, value));
    }
    world.state.pending_atomic.set(step, &PendingAtomic::default());
    step.checkpoint();
}

pub(super) fn write(spans: &[Span<'_>], owner: &Process, value: u64) -> Option<()> {
    spans
        .iter()
        .try_fold(&value.to_ne_bytes()[..], |bytes, span| span.write(owner, bytes))
        .map(drop)
}

impl<'a> Batch<'a> {
    pub(super) fn execute_atomic(
        &mut self,
        link: &Pair,
        arrival: &Arrival<'a, '_>,
        burst: &Burst,
    ) -> Result<(), Trouble> {
        // It reads at once, so it must not pass copies that are only planned.
        if self.plan.burst > 0 {
            return Err(Interruption::Different.into());
        }
        let (owner, _) = self.aim(Access::REMOTE_ATOMIC, burst.target, 0, ATOMIC_BYTES, true)?;
        let (_one_at_a_time, mut old) = (lock(&self.world.atomics), [0; ATOMIC_BYTES as usize]);
        if self.far.iter().try_fold(&mut old[..], |room, span| span.read(owner, room)).is_none() {
            return Err(Trouble::Refused(
                Rejection::Access,
                Cause::Unmapped { side: Side::Remote, address: burst.target.address },
            ));
        }
        let (old, header) = (u64::from_ne_bytes(old), &arrival.request.header);
        let value = match arrival.request.opcode {
            SendOpcode::FetchAndAdd => old.wrapping_add(header.compare_or_add),
            _ if old == header.compare_or_add => header.swap,
            _ => old,
        };
        self.return_result(arrival, old)?;
        let inbox = self.inbox()?;
        let pending = PendingAtomic {
            domain: inbox.remote_owner().1,
            queue_pair: inbox.pair.key,
            target: burst.target,
            value,
        };
        self.plan.atomic = Some(PlannedAtomic {
            pending,
            slot: link.key.index(),
            psn: burst.psn,
            old,
            owner,
            _one_at_a_time,
        });
        Ok(())
    }

    /// One that is too old to be remembered is a stray copy, for which nobody waits.
    pub(super) fn repeat_atomic(
        &mut self,
        link: &Pair,
        arrival: &Arrival<'a, '_>,
        burst: &Burst,
    ) -> Result<(), Trouble> {
        self.alone()?;
        if has_bug("duplicate-atomic-executed") {
            return self.execute_atomic(link, arrival, burst);
        }
        let (state, slot) = (&self.world.state, link.key.index());
        let old = (state.receivers.get(slot).has_replays != 0)
            .then(|| state.replays.get(slot).find(burst.psn));
        self.return_result(arrival, old.flatten().ok_or(Trouble::Gone)?)
    }

    fn return_result(&mut self, arrival: &Arrival<'_, '_>, old: u64) -> Result<(), Trouble> {
        self.plan.atomic_result = old;
        write(&self.near, arrival.requester, old)
            .ok_or(Trouble::Unreadable(self.bench.pieces[0].address))
    }
}
