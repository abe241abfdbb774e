//! Making and freeing queue pairs and end-to-end contexts, which share one space of numbers.

use softib_hca_protocol::queues::Geometry;
use softib_hca_protocol::{
    Capacity, CompletionQueueFlags, CompletionQueueHandle, CreateEndToEndContext, CreateQueuePair,
    CreateQueuePairRange, CreatedEndToEndContext, CreatedQueuePair, EndToEndContextHandle,
    ObjectKind, OpenQueuePair, QueuePairFlags, QueuePairHandle, QueuePairKind, Receives, Refusal,
    ReservedNumberHandle, RetireQueuePair, WorkQueue, rules,
};
use softib_ipc::field;
use softib_ipc::store::Key;
use softib_runtime::{Explanation, Severity};
use softib_wire::Qpn;

use crate::control::ledger::{QueuePairNote, Record, Uses};
use crate::control::objects::Held;
use crate::control::turn::{Change, Turn};
use crate::state::{CompletionQueue, NUMBERS, QueuePair, StoredRing};

/// Ordinary numbers start here, clear of the special ones.
const FIRST_NUMBER: u32 = 0x10;
const LONGEST_RANGE: u32 = 256;
/// How often an XRC receive queue pair can be open. Each event and each close visits every holder.
const MOST_HOLDERS: u32 = 1024;

impl Turn<'_> {
    pub fn create_queue_pair(
        &mut self,
        call: &CreateQueuePair,
    ) -> Result<CreatedQueuePair, Refusal> {
        let number = match self.special_number(call.kind)? {
            Some(number) => number,
            None => self.free_numbers(1)?,
        };
        self.make_queue_pair(call, number)
    }

    pub fn create_queue_pair_range(
        &mut self,
        call: &CreateQueuePairRange,
    ) -> Result<Vec<CreatedQueuePair>, Refusal> {
        let count = call.queue_pairs.len() as u32;
        if !count.is_power_of_two() || count > LONGEST_RANGE {
            return Err(Refusal::invalid(
                "count",
                count,
                &format!("be a power of two up to {LONGEST_RANGE}"),
            ));
        }
        let first = self.free_numbers(count)?;
        let create = |(call, number): (&CreateQueuePair, _)| match self.special_number(call.kind)? {
            Some(_) => Err(Refusal::unsupported("special queue pairs in a range")),
            None => self.make_queue_pair(call, Qpn(number)),
        };
        call.queue_pairs.iter().zip(first.0..).map(create).collect()
    }

    pub fn open_queue_pair(&mut self, call: &OpenQueuePair) -> Result<CreatedQueuePair, Refusal> {
        self.open_adapter()?;
        let (domain, number) = (self.owned(call.domain)?.key, call.number);
        let in_domain =
            |&key: &Key<QueuePair>| self.queue_pair_row(key).wider_domain == domain.to_bits();
        let key = self.state.queue_pair_numbered(number).filter(in_domain);
        let slot = key.ok_or(Refusal::NoSuchQueuePair { number })?.index();
        let record = self.ledger.queue_pairs.get(slot).record;
        if self.ledger.record(record).originals >= MOST_HOLDERS {
            let what = format!("than {MOST_HOLDERS} handles of queue pair {number}");
            return Err(Refusal::ServerFull { what });
        }
        let handle = self.hold(record)?;
        self.listen(record, handle, call.user_data)?;
        Ok(CreatedQueuePair { handle: QueuePairHandle(handle.to_bits()), number, slot })
    }

    pub fn retire_queue_pair(
        &mut self,
        call: &RetireQueuePair,
    ) -> Result<ReservedNumberHandle, Refusal> {
        let held = self.owned(call.queue_pair)?;
        self.check_unused(&held)?;
        self.check_not_lent(&held)?;
        if held.record.originals > 1 {
            return Err(Refusal::InUse {
                kind: ObjectKind::QueuePair,
                users: held.record.originals - 1,
            });
        }
        self.revoke_descendants(&held);
        self.strip(held.row());
        let kind = ObjectKind::ReservedNumber as u8;
        self.ledger.records.set_field(self.step, held.key, field!(Record, kind), &kind);
        Ok(ReservedNumberHandle(held.handle.to_bits()))
    }

    pub fn create_end_to_end_context(
        &mut self,
        call: &CreateEndToEndContext,
    ) -> Result<CreatedEndToEndContext, Refusal> {
        let (domain, number) = (self.owned(call.domain)?.key, self.free_numbers(1)?);
        let kind = QueuePairKind::EndToEndContext as u8;
        let row =
            QueuePair { kind, number, wider_domain: domain.to_bits(), ..QueuePair::default() };
        let held =
            self.install(ObjectKind::EndToEndContext, row, Uses::domain(domain), call.user_data)?;
        Ok(CreatedEndToEndContext { handle: EndToEndContextHandle(held.handle.to_bits()), number })
    }

    /// Takes all but its number from a queue pair, which then rests in RESET.
    pub fn strip(&mut self, key: Key<QueuePair>) {
        let row = self.queue_pair_row(key);
        let record = self.ledger.queue_pairs.get(key.index()).record;
        self.detach_from_all_groups(key);
        self.holders(record).for_each(|(holder, _)| self.set_hold(key, holder, false));
        self.count_demand(&row, -1);
        let QueuePair { kind, number, node, context, .. } = row;
        self.world.reset_queue_pair(self.step, key);
        let bare = QueuePair { kind, number, node, context, ..QueuePair::default() };
        self.state.queue_pairs.set(self.step, key, &bare);
        self.changes.push(Change::QueuePair(key.index()));
        self.change_uses(record, Uses::default());
    }

    pub fn free_queue_pair(&mut self, key: Key<QueuePair>) {
        self.strip(key);
        if let Some(row) = self.state.queue_pairs.remove(self.step, key) {
            self.state.numbers.set(self.step, row.number.0, &Key::NONE);
            // Numbers go round, and would in time leave every page of their table in memory.
            self.state.numbers.trim(row.number.0, self.ledger.next_number.get());
        }
    }

    fn make_queue_pair(
        &mut self,
        call: &CreateQueuePair,
        number: Qpn,
    ) -> Result<CreatedQueuePair, Refusal> {
        let capacity = rules::check_creation(self.fabric.model.features, self.limits(), call)?;
        let (row, uses) = self.assemble(call, capacity)?;
        let row = QueuePair { number, ..row };
        let held = self.install(ObjectKind::QueuePair, row, uses, call.user_data)?;
        self.count_demand(&row, 1);
        self.report_small_completion_queues(&row);
        let slot = held.row::<QueuePair>().index();
        Ok(CreatedQueuePair { handle: QueuePairHandle(held.handle.to_bits()), number, slot })
    }

    /// Finds the parts that a request names.
    fn assemble(
        &self,
        call: &CreateQueuePair,
        capacity: Capacity,
    ) -> Result<(QueuePair, Uses), Refusal> {
        let (domain, datagram_domain) =
            (self.owned_if(call.domain)?, self.owned_if(call.datagram_domain)?);
        let mut uses = Uses::domain(domain).and(datagram_domain);
        let mut row = QueuePair {
            kind: call.kind as u8,
            flags: call.flags,
            domain: domain.to_bits(),
            wider_domain: datagram_domain.to_bits(),
            ..QueuePair::default()
        };
        if let Some(queue) = call.sends {
            (row.send_ring, row.send_completions) =
                self.work_queue(queue, capacity.send_geometry(), &mut uses)?;
        }
        match call.receives {
            Receives::None => {}
            Receives::Own(queue) => {
                (row.receive_ring, row.receive_completions) =
                    self.work_queue(queue, capacity.receive_geometry(), &mut uses)?;
            }
            Receives::Shared { queue, completion_queue } => {
                let shared = self.owned(queue)?;
                if self.state.shared_queues.get(shared.row()).is_some_and(|row| row.xrc_domain != 0)
                {
                    let requirement = "not be tied to an XRC shared receive queue".into();
                    return Err(Refusal::WrongParts { kind: call.kind, requirement });
                }
                (row.shared_queue, uses) = (shared.row(), uses.and(shared.key));
                row.receive_completions = self.completions(completion_queue, &mut uses)?;
            }
            Receives::Xrc(domain) => {
                let domain = self.owned(domain)?.key;
                (row.wider_domain, uses) = (domain.to_bits(), uses.and(domain));
            }
        }
        Ok((row, uses))
    }

    fn work_queue(
        &self,
        queue: WorkQueue,
        geometry: Geometry,
        uses: &mut Uses,
    ) -> Result<(StoredRing, Key<CompletionQueue>), Refusal> {
        let completions = self.completions(queue.completion_queue, uses)?;
        let (segment, _) = self.place_ring(queue.ring, geometry)?;
        *uses = if uses.segment.is_none() { Uses { segment, ..*uses } } else { uses.and(segment) };
        Ok((StoredRing::new(queue.ring, geometry), completions))
    }

    fn completions(
        &self,
        handle: CompletionQueueHandle,
        uses: &mut Uses,
    ) -> Result<Key<CompletionQueue>, Refusal> {
        let held = self.owned(handle)?;
        *uses = uses.and(held.key);
        Ok(held.row())
    }

    fn install(
        &mut self,
        kind: ObjectKind,
        row: QueuePair,
        uses: Uses,
        user_data: u64,
    ) -> Result<Held, Refusal> {
        let client = self.client();
        let row = QueuePair { context: client.context, node: client.node, ..row };
        let key = self.insert(&self.state.queue_pairs, &row, "queue pairs")?;
        self.state.begin_queue_pair(self.step, key);
        self.state.numbers.set(self.step, row.number.0, &key);
        let held = self.make(kind, key, uses)?;
        self.listen(held.key, held.handle, user_data)?;
        let note =
            QueuePairNote { record: held.key, life: client.life, ..QueuePairNote::default() };
        self.ledger.queue_pairs.set(self.step, key.index(), &note);
        self.changes.push(Change::QueuePair(key.index()));
        Ok(held)
    }

    /// The fixed number of a special queue pair, if the caller may have it.
    fn special_number(&self, kind: QueuePairKind) -> Result<Option<Qpn>, Refusal> {
        let number = match kind {
            QueuePairKind::SubnetManagement => Some(Qpn::SUBNET_MANAGEMENT),
            QueuePairKind::GeneralServices => Some(Qpn::GENERAL_SERVICES),
            _ => None,
        };
        let is_taken =
            number.is_some_and(|number| self.state.queue_pair_numbered(number).is_some());
        if is_taken || number.is_some() != self.open_adapter()?.is_none() {
            return Err(Refusal::NotPermitted {
                action: format!("make a queue pair of kind {kind}"),
            });
        }
        Ok(number)
    }

    /// The first of `count` free numbers, aligned to `count`. The search goes round, so that late
    /// packets for a number do not meet its next owner.
    fn free_numbers(&self, count: u32) -> Result<Qpn, Refusal> {
        let start = self.ledger.next_number.get().next_multiple_of(count);
        let is_free = |&first: &u32| {
            first >= FIRST_NUMBER
                && (first..first + count).all(|number| self.state.numbers.get(number).is_none())
        };
        let first = (start..NUMBERS)
            .step_by(count as usize)
            .chain((0..start).step_by(count as usize))
            .find(is_free);
        let first =
            first.ok_or_else(|| Refusal::ServerFull { what: "queue-pair numbers".into() })?;
        self.ledger.next_number.set(self.step, &(first + count));
        Ok(Qpn(first))
    }

    /// Adds or takes away the completions that a queue pair is certain to make when it is full.
    fn count_demand(&self, row: &QueuePair, sign: i32) {
        let signals_all = row.flags.contains(QueuePairFlags::SIGNAL_ALL);
        let sends = if signals_all { row.send_ring.geometry.depth } else { 0 };
        let receives = row.receive_ring.geometry.depth;
        for (queue, count) in [(row.send_completions, sends), (row.receive_completions, receives)] {
            if count != 0 {
                self.ledger.completion_queues.update(self.step, queue.index(), |note| {
                    note.demand = note.demand.wrapping_add_signed(sign * count as i32);
                });
            }
        }
    }

    fn report_small_completion_queues(&mut self, row: &QueuePair) {
        if !self.fabric.settings.strict || self.client().is_service != 0 {
            return;
        }
        let receives = Some(row.receive_completions).filter(|&queue| queue != row.send_completions);
        for key in receives.into_iter().chain([row.send_completions]) {
            let Some(queue) = self.state.completion_queues.get(key) else { continue };
            let (entries, demand) =
                (queue.ring.geometry.depth, self.ledger.completion_queues.get(key.index()).demand);
            if demand > entries && !queue.flags.contains(CompletionQueueFlags::IGNORE_OVERRUN) {
                let text = format!(
                    "a completion queue holds {entries} completions, but with this queue pair its \
                     feeders have room for {demand} requests that each make one"
                );
                let fix = "size the completion queue for all the receives and signalled sends of its queue pairs";
                self.subject = Some(row.number);
                let explanation = Explanation::new("completion-queue-too-small", text).fix(fix);
                self.explain(explanation.severity(Severity::Violation));
            }
        }
    }
}
