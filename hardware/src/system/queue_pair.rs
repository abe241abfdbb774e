//! Queue pairs and shared receive queues.

use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;

use rdma_sys::*;
use softib_hca_protocol::{AttributeMask, Capacity, QueuePairAttributes, QueuePairKind};
use softib_wire::{Gid, Lid, Qpn};

use super::attributes::{attributes_from, attributes_to_c};
use super::{Blank, CompletionQueue, Domain, Raw, Result, check};
use crate::Id;

/// What a queue pair is made from.
pub struct QueuePairParts {
    pub domain: Arc<Domain>,
    pub send_completions: Arc<CompletionQueue>,
    pub receive_completions: Arc<CompletionQueue>,
    pub shared_queue: Option<Arc<SharedQueue>>,
}

/// Every send of it is signalled.
pub struct QueuePair {
    pub(super) raw: Raw<ibv_qp>,
    pub number: Qpn,
    groups: Vec<(Gid, Lid)>,
    _parts: QueuePairParts,
}

pub struct SharedQueue {
    pub(super) raw: Raw<ibv_srq>,
    _domain: Arc<Domain>,
}

impl QueuePair {
    /// `id` comes back in its events.
    pub fn new(id: Id, kind: QueuePairKind, room: Capacity, parts: QueuePairParts) -> Result<Self> {
        let own_receives = u32::from(parts.shared_queue.is_none());
        let mut wanted = ibv_qp_init_attr {
            qp_context: without_provenance_mut(id as usize),
            send_cq: parts.send_completions.raw.get(),
            recv_cq: parts.receive_completions.raw.get(),
            srq: parts.shared_queue.as_ref().map_or(null_mut(), |queue| queue.raw.get()),
            // Not every adapter takes a queue of no size.
            cap: ibv_qp_cap {
                max_send_wr: room.sends.max(1),
                max_recv_wr: room.receives.max(own_receives),
                max_send_sge: room.send_pieces.max(1),
                max_recv_sge: room.receive_pieces.max(own_receives),
                max_inline_data: room.inline_bytes,
            },
            qp_type: kind as _,
            sq_sig_all: 1,
        };
        // SAFETY: the parts are alive, and so is the queue pair once it is not null.
        unsafe {
            let raw =
                Raw::new("ibv_create_qp", ibv_create_qp(parts.domain.raw.get(), &mut wanted))?;
            Ok(Self { number: Qpn((*raw.get()).qp_num), raw, groups: Vec::new(), _parts: parts })
        }
    }

    pub fn modify(&self, mask: AttributeMask, attributes: &QueuePairAttributes) -> Result<()> {
        let mut attributes = attributes_to_c(attributes);
        // SAFETY: the queue pair is alive, and the call only reads the attributes.
        check("ibv_modify_qp", unsafe {
            ibv_modify_qp(self.raw.get(), &mut attributes, mask.bits() as _)
        })
    }

    /// Its attributes, and whether its send queue is still draining.
    pub fn query(&self) -> Result<(QueuePairAttributes, bool)> {
        let mask = (AttributeMask::all() - AttributeMask::RATE_LIMIT).bits() as _;
        let (mut attributes, mut made_with) = (ibv_qp_attr::blank(), ibv_qp_init_attr::blank());
        // SAFETY: the queue pair is alive, and the call only fills the two structures.
        check("ibv_query_qp", unsafe {
            ibv_query_qp(self.raw.get(), &mut attributes, mask, &mut made_with)
        })?;
        Ok((attributes_from(&attributes), attributes.sq_draining != 0))
    }

    /// The multicast groups that it is attached to.
    pub fn groups(&self) -> &[(Gid, Lid)] {
        &self.groups
    }

    pub fn attach(&mut self, group: Gid, lid: Lid) -> Result<()> {
        if !self.groups.contains(&(group, lid)) {
            // SAFETY: the queue pair is alive.
            check("ibv_attach_mcast", unsafe {
                ibv_attach_mcast(self.raw.get(), &ibv_gid { raw: group.0 }, lid.0)
            })?;
            self.groups.push((group, lid));
        }
        Ok(())
    }

    pub fn detach(&mut self, group: Gid, lid: Lid) -> Result<()> {
        // SAFETY: the queue pair is alive.
        check("ibv_detach_mcast", unsafe {
            ibv_detach_mcast(self.raw.get(), &ibv_gid { raw: group.0 }, lid.0)
        })?;
        self.groups.retain(|&attached| attached != (group, lid));
        Ok(())
    }
}

impl SharedQueue {
    /// `id` comes back in its events.
    pub fn new(id: Id, domain: &Arc<Domain>, work_requests: u32, pieces: u32) -> Result<Arc<Self>> {
        let mut wanted = ibv_srq_init_attr {
            srq_context: without_provenance_mut(id as usize),
            attr: ibv_srq_attr { max_wr: work_requests, max_sge: pieces.max(1), srq_limit: 0 },
        };
        // SAFETY: the domain is alive.
        let raw =
            Raw::new("ibv_create_srq", unsafe { ibv_create_srq(domain.raw.get(), &mut wanted) })?;
        Ok(Arc::new(Self { raw, _domain: domain.clone() }))
    }

    pub fn set_limit(&self, srq_limit: u32) -> Result<()> {
        let mut wanted = ibv_srq_attr { max_wr: 0, max_sge: 0, srq_limit };
        let mask = ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 as _;
        // SAFETY: the queue is alive.
        check("ibv_modify_srq", unsafe { ibv_modify_srq(self.raw.get(), &mut wanted, mask) })
    }

    pub fn limit(&self) -> Result<u32> {
        let mut attributes = ibv_srq_attr { max_wr: 0, max_sge: 0, srq_limit: 0 };
        // SAFETY: the queue is alive, and the call only fills the attributes.
        check("ibv_query_srq", unsafe { ibv_query_srq(self.raw.get(), &mut attributes) })?;
        Ok(attributes.srq_limit)
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        for (group, lid) in self.groups.clone() {
            let _the_adapter_is_gone = self.detach(group, lid);
        }
        // SAFETY: this is its last use.
        unsafe { ibv_destroy_qp(self.raw.get()) };
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it, and so are gone.
        unsafe { ibv_destroy_srq(self.raw.get()) };
    }
}
