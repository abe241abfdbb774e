//! Asking about the adapter, opening it, and freeing all that a context held.

use softib_hca_protocol::queues::Doorbell;
use softib_hca_protocol::{
    AdapterAttributes, AdapterInfo, Close, ListAdapters, ObjectKind, Open, Opened, Page,
    PortAttributes, QueryAdapter, QueryPort, Refusal, SetDoorbell,
};
use softib_wire::Guid;

use crate::hca::Turn;
use crate::hca::ledger::Phase;
use crate::hca::stored::StoredClient;
use crate::hca::turn::no_descriptors;

/// Each kind comes before those that it can depend on.
const ORDER_OF_RELEASE: [ObjectKind; 9] = [
    ObjectKind::QueuePair,
    ObjectKind::SharedReceiveQueue,
    ObjectKind::Window,
    ObjectKind::Region,
    ObjectKind::Address,
    ObjectKind::CompletionQueue,
    ObjectKind::CompletionChannel,
    ObjectKind::ProtectionDomain,
    ObjectKind::Segment,
];

impl Turn<'_> {
    pub fn list_adapters(&mut self, call: &ListAdapters) -> Result<Page<AdapterInfo>, Refusal> {
        let info = self.query_adapter(&QueryAdapter { adapter: self.around.model.guid() })?.info;
        Ok(Page { items: Vec::from_iter((call.from == 0).then_some(info)), next: None })
    }

    pub fn query_adapter(&mut self, call: &QueryAdapter) -> Result<AdapterAttributes, Refusal> {
        self.around.model.find(call.adapter, self.client().owner.host)
    }

    pub fn query_port(&mut self, call: &QueryPort) -> Result<PortAttributes, Refusal> {
        self.query_adapter(&QueryAdapter { adapter: call.adapter })?;
        self.around.model.port(call.port)
    }

    pub fn open(&mut self, &Open { adapter }: &Open) -> Result<Opened, Refusal> {
        let attributes = self.query_adapter(&QueryAdapter { adapter })?;
        if self.client().phase != Phase::New {
            return Err(Refusal::AlreadyOpen);
        }
        self.client().phase = Phase::Open;
        self.update_stored(|row| row.adapter = adapter);
        Ok(Opened { context: self.caller.index(), attributes })
    }

    pub fn set_doorbell(&mut self, call: &SetDoorbell) -> Result<(), Refusal> {
        self.check_open()?;
        if self.relay.doorbells.contains_key(&self.caller.index()) {
            return Err(Refusal::NotPermitted { action: "move its doorbell".into() });
        }
        let page = self.place_with(call.page, Doorbell::BYTES, |memory| memory.owned_view(0))?;
        self.enclosures.push(self.around.board.try_clone().map_err(no_descriptors)?);
        self.ledger.count_user(call.page.segment, 1);
        self.relay.doorbells.insert(self.caller.index(), page);
        Ok(())
    }

    pub fn close(&mut self, _: &Close) -> Result<(), Refusal> {
        self.release_all();
        Ok(())
    }

    /// The last that is done for a client that is gone.
    pub fn forget_client(&mut self) {
        self.release_all();
        if let Some(events) = self.ledger.clients.remove(&self.caller).and_then(|it| it.events) {
            events.close(self.around.step);
        }
        self.update_stored(|row| row.is_subscribed = 0);
    }

    fn release_all(&mut self) {
        self.client().phase = Phase::Closed;
        self.relay.doorbells.remove(&self.caller.index());
        let mut own = Vec::new();
        for (id, is_own) in self.around.stored.release_all(self.around.step, self.caller) {
            if is_own { own.push(id) } else { self.relay.set_loan(id, None) }
        }
        let kind = |id| self.ledger.records.get(&id).map(|record| record.object.kind);
        own.sort_by_key(|&id| ORDER_OF_RELEASE.iter().position(|&it| Some(it) == kind(id)));
        for id in own {
            self.free(id);
            self.around.vault.beat();
        }
        self.update_stored(|row| row.adapter = Guid(0));
    }

    fn update_stored(&self, change: impl FnOnce(&mut StoredClient)) {
        self.around.stored.clients.update(self.around.step, self.caller.index(), change);
    }
}
