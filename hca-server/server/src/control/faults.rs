//! Injected faults that act on verbs, adapters and queue pairs.

use softib_hca_protocol::{
    Event, EventKind, FailAdapter, FailQueuePairs, Page, QueuePairState, Refusal, Request,
};
use softib_ipc::memory::clock;
use softib_ipc::store::Key;
use softib_runtime::Explanation;
use softib_wire::Qpn;

use super::ledger::Phase;
use super::turn::{Change, Turn};
use super::verbs::ALL_ADAPTERS;
use crate::state::QueuePair;

const QUEUE_PAIRS_PER_PAGE: usize = 1024;

impl Turn<'_> {
    /// Only programs are refused: a service's call stands for none of theirs.
    pub fn check_verb_faults(&self, request: &Request) -> Result<(), Refusal> {
        let client = self.client();
        let judge = || self.fabric.tap.judge_verb(request.name(), client.host, clock::now());
        (client.is_service == 0)
            .then(judge)
            .flatten()
            .map_or(Ok(()), |errno| Err(Refusal::Injected { errno }))
    }

    pub fn fail_adapter(&mut self, call: &FailAdapter) -> Result<(), Refusal> {
        self.check_is_supervisor()?;
        let node = self.host(call.host)?.adapter_named(&call.name);
        let node = node.ok_or_else(|| Refusal::NoSuchAdapter { adapter: call.name.clone() })?;
        let life = self.ledger.adapters.update(self.step, node.id().0, |adapter| {
            adapter.life += 1;
            adapter.life - 1
        });
        for &id in self.caches.subscribers.keys() {
            let client = self.ledger.clients.get(id.index());
            if client.phase == Phase::OPEN && (client.adapter, client.life) == (node.guid(), life) {
                self.push(id, &Event::of_adapter(EventKind::AdapterFatal, node.guid()));
            }
        }
        self.fail_orphans(0);
        let explanation = Explanation::new(
            "adapter-fatal",
            format!("{node} had a fatal error, by an injected fault"),
        );
        let fix =
            "on IBV_EVENT_DEVICE_FATAL, destroy the context's objects, close it and open it again";
        self.fabric.logbook.record(explanation.host(call.host).fix(fix));
        Ok(())
    }

    pub fn fail_queue_pairs(&mut self, call: &FailQueuePairs) -> Result<Page<Qpn>, Refusal> {
        self.check_is_supervisor()?;
        let table = &self.state.queue_pairs;
        let is_aimed_at = |&key: &Key<QueuePair>| {
            let (row, note) = (self.queue_pair_row(key), self.ledger.queue_pairs.get(key.index()));
            is_at_work(&row)
                && call.number.is_none_or(|number| number == row.number)
                && call.host.is_none_or(|host| host == self.ledger.record(note.record).host)
        };
        let chosen = table.keys().filter(|key| key.index() >= call.from).filter(is_aimed_at);
        let mut items = Vec::new();
        for key in chosen.take(QUEUE_PAIRS_PER_PAGE + 1).collect::<Vec<_>>() {
            if items.len() == QUEUE_PAIRS_PER_PAGE || self.step.is_long() {
                return Ok(Page { items, next: Some(key.index()) });
            }
            items.push(self.force_into_error(key));
        }
        Ok(Page { items, next: None })
    }

    /// Has the engines flush a queue pair.
    pub fn fail(&mut self, key: Key<QueuePair>) {
        self.state.queue_pairs.update(self.step, key, |row| row.enter(QueuePairState::Failed));
        self.changes.push(Change::QueuePair(key.index()));
    }

    fn force_into_error(&mut self, key: Key<QueuePair>) -> Qpn {
        let (number, record) =
            (self.queue_pair_row(key).number, self.ledger.queue_pairs.get(key.index()).record);
        self.fail(key);
        self.tell_holders(record, EventKind::QueuePairFatal, |_| true);
        let text = format!("an injected fault forced queue pair {number} into the error state");
        let explanation = Explanation::new("injected-fault", text).queue_pair(number);
        if let Some((_, holder)) = self.holders(record).next() {
            self.fabric
                .explain(holder.client, explanation.fix("move it through RESET and connect again"));
        }
        number
    }

    fn check_is_supervisor(&self) -> Result<(), Refusal> {
        if self.client().process != 0
            && self.client().process == std::os::unix::process::parent_id()
        {
            return Ok(());
        }
        Err(Refusal::NotPermitted { action: "inject a fault, but through the supervisor".into() })
    }
}

/// Whether it is a program's, and neither reset nor failed.
pub fn is_at_work(row: &QueuePair) -> bool {
    row.node != ALL_ADAPTERS
        && !matches!(row.state(), QueuePairState::Reset | QueuePairState::Failed)
}
