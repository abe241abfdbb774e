//! Making, changing and listing queue pairs.

use softib_hca_protocol::{
    self as protocol, AttachMulticast, AttributeMask, Capacity, CreateQueuePair, CreatedQueuePair,
    DetachMulticast, ListQueuePairs, ModifyQueuePair, ObjectKind, Page, QueryQueuePair,
    QueuePairFlags, QueuePairHandle, QueuePairKind, QueuePairState, QueuePairStatus,
    QueuePairSummary, Refusal, check_transition, rules,
};

use crate::hca::Turn;
use crate::hca::dispatch::only_simulated;
use crate::hca::ledger::Draft;
use crate::hca::relay::{Pair, Receives, Sends};
use crate::routes::translate_routes;
use crate::{Id, system};

const QUEUE_PAIRS_PER_PAGE: usize = 256;

impl Turn<'_> {
    pub fn create_queue_pair(
        &mut self,
        call: &CreateQueuePair,
    ) -> Result<CreatedQueuePair, Refusal> {
        check_kind(call)?;
        let model = &self.around.model;
        let capacity = rules::check_creation(model.attributes.features, model.limits(), call)?;
        let id = self.ledger.new_id();
        let mut draft = Draft { user_data: call.user_data, ..Draft::default() };
        let pair = self.assemble(id, call, capacity, &mut draft)?;
        let handle = QueuePairHandle(self.admit(id, ObjectKind::QueuePair, draft)?);
        let created = CreatedQueuePair { handle, number: pair.device.number, slot: pair.slot };
        self.relay.insert_pair(id, pair);
        Ok(created)
    }

    pub fn modify_queue_pair(&mut self, call: &ModifyQueuePair) -> Result<(), Refusal> {
        let (ModifyQueuePair { mask, attributes: given, .. }, model) = (*call, &self.around.model);
        let (id, is_own) = self.held(call.queue_pair)?;
        let pair = self.pair(id);
        if is_own && pair.loan.is_some() {
            return Err(Refusal::Lent { number: pair.device.number });
        }
        let from = pair.query()?.0.state;
        let to = if mask.contains(AttributeMask::STATE) { given.state } else { from };
        if mask.contains(AttributeMask::CUR_STATE) && given.current_state != from {
            return Err(Refusal::WrongCurrentState { assumed: given.current_state, actual: from });
        }
        check_transition(pair.kind, from, to, mask)?;
        let attributes = model.judge(|adapter| rules::checked_attributes(adapter, mask, &given))?;
        pair.device.modify(mask, &translate_routes(&model.adapter, attributes))?;
        pair.has_failed = to == QueuePairState::Failed;
        if to == QueuePairState::Reset {
            self.relay.forget_requests(id);
        }
        Ok(())
    }

    pub fn query_queue_pair(&mut self, call: &QueryQueuePair) -> Result<QueuePairStatus, Refusal> {
        self.status(self.held(call.queue_pair)?.0)
    }

    pub fn list_queue_pairs(
        &mut self,
        call: &ListQueuePairs,
    ) -> Result<Page<QueuePairSummary>, Refusal> {
        let mut ids: Vec<_> =
            self.relay.pairs.keys().copied().filter(|&id| id >= call.from).collect();
        ids.sort_unstable();
        let items = ids.iter().take(QUEUE_PAIRS_PER_PAGE).map(|&id| self.summary(id));
        Ok(Page {
            items: items.collect::<Result<_, _>>()?,
            next: ids.get(QUEUE_PAIRS_PER_PAGE).copied(),
        })
    }

    pub fn attach_multicast(&mut self, call: &AttachMulticast) -> Result<(), Refusal> {
        let link_layer = self.around.model.attributes.info.link_layer;
        let pair = self.pair(self.owned(call.queue_pair)?);
        rules::check_group(link_layer, pair.kind, call.group, call.lid)?;
        Ok(pair.device.attach(call.group, call.lid)?)
    }

    pub fn detach_multicast(&mut self, call: &DetachMulticast) -> Result<(), Refusal> {
        let device = &mut self.pair(self.owned(call.queue_pair)?).device;
        let group = call.group;
        let lid = call.lid;
        if !device.groups().contains(&(group, lid)) {
            return Err(Refusal::NotAttached { number: device.number, group, lid });
        }
        Ok(device.detach(group, lid)?)
    }

    pub fn pair(&mut self, id: Id) -> &mut Pair {
        self.relay.pairs.get_mut(&id).expect("a record of this kind has a queue pair")
    }

    /// Finds the parts that a request names, notes them in `draft`, and joins them on the adapter.
    fn assemble(
        &mut self,
        id: Id,
        call: &CreateQueuePair,
        capacity: Capacity,
        draft: &mut Draft,
    ) -> Result<Pair, Refusal> {
        let (domain, sends) = call.domain.zip(call.sends).ok_or(Refusal::Malformed)?;
        let (domain, send_completions) = (self.owned(domain)?, self.owned(sends.completion_queue)?);
        let send_ring = self.place_ring(sends.ring, capacity.send_geometry())?;
        let mut room = vec![self.relay.pool.reserve(capacity.sends)?];
        draft.rings.push(sends.ring);
        let (receives, shared_queue, completion_queue) = match call.receives {
            protocol::Receives::Own(queue) => {
                let ring = self.place_ring(queue.ring, capacity.receive_geometry())?;
                room.push(self.relay.pool.reserve(capacity.receives)?);
                draft.rings.push(queue.ring);
                (Some(Receives::new(ring)), None, queue.completion_queue)
            }
            protocol::Receives::Shared { queue, completion_queue } => {
                (None, Some(self.owned(queue)?), completion_queue)
            }
            protocol::Receives::None | protocol::Receives::Xrc(_) => {
                return Err(Refusal::Malformed);
            }
        };
        let receive_completions = self.owned(completion_queue)?;
        draft.uses.extend(
            [domain, send_completions, receive_completions].into_iter().chain(shared_queue),
        );

        let shared_queue = shared_queue.map(|id| &self.relay.shared_queues[&id]);
        let parts = system::QueuePairParts {
            domain: self.relay.targets.domains[&domain].device.clone(),
            send_completions: room[0].queue(),
            receive_completions: shared_queue.map_or_else(|| room[1].queue(), |it| it.room.queue()),
            shared_queue: shared_queue.map(|it| it.device.clone()),
        };
        // Small messages are copied into their requests, whatever the program has asked for.
        let inline_bytes = send_ring.geometry().inline_room() as u32;
        Ok(Pair {
            device: system::QueuePair::new(
                id,
                call.kind,
                Capacity { inline_bytes, ..capacity },
                parts,
            )?,
            kind: call.kind,
            flags: call.flags,
            capacity,
            domain,
            slot: self.relay.slots.vacant()?,
            owner: self.client().owner,
            sends: Sends::new(send_ring),
            receives,
            send_completions,
            receive_completions,
            has_failed: false,
            loan: None,
            _room: room,
        })
    }

    fn status(&mut self, id: Id) -> Result<QueuePairStatus, Refusal> {
        let (model, pair) = (&self.around.model, self.pair(id));
        let (attributes, draining) = pair.query()?;
        Ok(QueuePairStatus {
            number: pair.device.number,
            kind: pair.kind,
            capacity: pair.capacity,
            flags: pair.flags,
            attributes: translate_routes(&model.adapter, attributes),
            draining,
            sends: pair.sends.outstanding(),
            receives: pair.receives.as_ref().map_or(0, Receives::outstanding),
        })
    }

    fn summary(&mut self, id: Id) -> Result<QueuePairSummary, Refusal> {
        let QueuePairStatus { number, kind, attributes, sends, receives, .. } = self.status(id)?;
        let Pair { owner, loan, .. } = &self.relay.pairs[&id];
        Ok(QueuePairSummary {
            host: owner.host,
            adapter: self.around.model.guid(),
            process: owner.process,
            number,
            kind,
            state: attributes.state,
            port: attributes.port,
            peer: (attributes.route.port != 0)
                .then_some((attributes.route, attributes.destination)),
            sends,
            receives,
            lent: loan.is_some(),
        })
    }
}

fn check_kind(call: &CreateQueuePair) -> Result<(), Refusal> {
    use QueuePairKind::*;
    match call.kind {
        _ if call.flags.contains(QueuePairFlags::BLOCK_MULTICAST_LOOPBACK) => {
            Err(only_simulated("blocking multicast loopback"))
        }
        ReliableConnected | UnreliableConnected | UnreliableDatagram => Ok(()),
        SubnetManagement | GeneralServices => Err(Refusal::NotPermitted {
            action: format!("make a queue pair of kind {}", call.kind),
        }),
        kind => Err(only_simulated(&format!("queue pairs of kind {kind}"))),
    }
}
