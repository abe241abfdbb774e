//! The little that outlives the process: enough to void old handles, and to tell their holders.

use softib_hca_protocol::{Event, EventKind, Hca};
use softib_ipc::broker::DepositKey;
use softib_ipc::capability::Capabilities;
use softib_ipc::channel::{ClientId, Endpoint, MAX_CLIENTS, Roster};
use softib_ipc::event::EventSender;
use softib_ipc::field;
use softib_ipc::store::{Array, Layout, Step, Value};
use softib_runtime::{Explanation, Logbook};
use softib_wire::Guid;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ledger::{Client, Ledger};
use crate::Id;

const HANDLES: u32 = 1 << 23;
/// A step's journal is finite, so a client's handles go so many at a time.
const RELEASES_PER_STEP: u32 = 1024;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoredClient {
    event_tail: u64,
    /// The adapter that it has open, or zero.
    pub adapter: Guid,
    pub is_subscribed: u64,
}

pub struct Stored {
    pub capabilities: Capabilities,
    /// By the client's index.
    pub clients: Array<StoredClient>,
}

impl Stored {
    pub fn lay_out(layout: &mut Layout) -> (Roster, Self) {
        let roster = Roster::new(layout);
        let capabilities = Capabilities::new(layout, HANDLES, HANDLES);
        (roster, Self { capabilities, clients: layout.array(MAX_CLIENTS) })
    }

    /// Where a client's queue of events is kept.
    pub fn events_of(&self, client: ClientId) -> (DepositKey, Value<u64>) {
        let tail = self.clients.value(client.index(), field!(StoredClient, event_tail));
        (DepositKey::new(0, client.to_bits()), tail)
    }

    /// Voids all of a client's handles. Returns their objects, and whether each was its own.
    pub fn release_all(&self, step: &Step<'_>, client: ClientId) -> Vec<(Id, bool)> {
        let released =
            (1..).zip(std::iter::from_fn(|| self.capabilities.release_newest(step, client)));
        let objects = released.map(|(count, capability)| {
            if count % RELEASES_PER_STEP == 0 {
                step.checkpoint();
            }
            (capability.key::<()>().index(), capability.is_original)
        });
        objects.collect()
    }

    /// Takes up the clients of a predecessor. The adapter has destroyed their objects, so each
    /// context gets a fatal event, and then loses its connection, which ends all its waits.
    pub fn take_over(
        &self,
        step: &Step<'_>,
        endpoint: &mut Endpoint<Hca>,
        logbook: &Logbook,
    ) -> Ledger {
        let mut ledger = Ledger::default();
        let clients: Vec<_> =
            endpoint.clients().map(|(id, badge)| (id, Client::new(badge))).collect();
        for (id, mut client) in clients {
            let (row, (key, tail)) = (self.clients.get(id.index()), self.events_of(id));
            if row.is_subscribed != 0 {
                client.events = EventSender::recover(endpoint.vault(), key, tail).ok();
            }
            self.release_all(step, id);
            let was_open = row.adapter != Guid(0);
            if let Some(events) = client.events.as_ref().filter(|_| was_open) {
                let _it_has_stopped_reading =
                    events.push(step, &Event::of_adapter(EventKind::AdapterFatal, row.adapter));
            }
            step.checkpoint();
            if was_open {
                let text = "a context has failed: its objects on the real adapter ended with the HCA server";
                logbook.record(
                    client.owner.explain(
                        Explanation::new("adapter-gone", text).fix("open the adapter again"),
                    ),
                );
                endpoint.disconnect(id);
            }
            ledger.clients.insert(id, client);
        }
        ledger
    }
}
