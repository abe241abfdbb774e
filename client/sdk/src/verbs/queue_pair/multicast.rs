//! Attaching to multicast groups.

use softib_hca_protocol::{AttachMulticast, DetachMulticast};
use softib_wire::{Gid, Lid};

use crate::{QueuePair, Resource, Result};

/// A queue pair's attachment to a multicast group. Dropping it detaches the queue pair.
#[derive(Debug)]
#[must_use = "dropping it detaches the queue pair"]
pub struct Membership {
    queue_pair: QueuePair,
    group: Gid,
    lid: Lid,
}

impl QueuePair {
    /// Makes an unreliable-datagram queue pair receive what is sent to a group.
    pub fn attach(&self, group: Gid, lid: Lid) -> Result<Membership> {
        self.context().raw().call(AttachMulticast {
            queue_pair: self.raw().handle(),
            group,
            lid,
        })?;
        Ok(Membership { queue_pair: self.clone(), group, lid })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let Self { queue_pair, group, lid } = self;
        let detach =
            DetachMulticast { queue_pair: queue_pair.raw().handle(), group: *group, lid: *lid };
        let _ = queue_pair.context().raw().call(detach);
    }
}
