//! The CM server for a real adapter: each identifier is one of the system's `rdma_cm`.
//!
//! The kernel keeps the connections' states and speaks to the peers. This server keeps each
//! client's events apart, and takes lent queue pairs through their states by way of the HCA server.

mod addresses;
mod channels;
mod connections;
mod dispatch;
mod events;
mod handles;
mod loans;

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use softib_cm_protocol::{ConnectionManager, Event, IdHandle, Process, Refusal, Reply};
use softib_hca_protocol::{Hca, QueuePairHandle};
use softib_ipc::broker::DepositKey;
use softib_ipc::capability::Capabilities;
use softib_ipc::channel::{ClientId, Endpoint, Incoming, Request, Roster, StoredConnection};
use softib_ipc::event::Readiness;
use softib_ipc::store::{Step, Store, Table};
use softib_runtime::{Logbook, Outcome, Quotas, RealAdapter, Startup};

use self::loans::Loan;
use crate::system::{self, EventChannel};
use crate::{Id, Ids};

type Result<T> = std::result::Result<T, Refusal>;

/// Identifiers and channels of all clients together.
const HANDLES: u32 = 2 * Quotas::MOST.connections;

struct Channel {
    holder: ClientId,
    process: Process,
    readiness: Readiness,
    events: VecDeque<Waiting>,
    members: FxHashSet<Id>,
}

/// An event that its client has not taken.
struct Waiting {
    event: Event,
    subject: Id,
    /// Of a request, which goes wherever its listener goes until it is taken.
    listener: Option<Id>,
}

struct Identifier {
    system: system::Identifier,
    handle: IdHandle,
    channel: Id,
    user_data: u64,
    /// For a listener, how many more requests may wait.
    backlog: Option<u32>,
    loan: Option<Loan>,
    events_taken: u32,
}

struct Manager<'a> {
    step: &'a Step<'a>,
    capabilities: Capabilities,
    /// Stored, so that a successor can fail the queue pairs whose connections ended with this process.
    loans: Table<QueuePairHandle>,
    hca: StoredConnection<Hca>,
    adapter: RealAdapter,
    logbook: Logbook,
    system: Rc<EventChannel>,
    channels: FxHashMap<Id, Channel>,
    identifiers: FxHashMap<Id, Identifier>,
    ids: Ids,
}

pub fn serve(startup: Startup) -> Outcome {
    let Startup { settings, logbook, link, readiness, .. } = startup;
    let (store, (roster, position, capabilities, loans)) =
        Store::open(link.store_file(), 1, |layout| {
            let capabilities = Capabilities::new(layout, HANDLES, settings.quotas.connections);
            (Roster::new(layout), layout.value(), capabilities, layout.table(HANDLES))
        })?;
    let mut journal = store.journal(0);
    let mut manager = Manager {
        step: &journal.step(),
        capabilities,
        loans,
        hca: StoredConnection::open(link.vault(), DepositKey::new(0, 0), 0, position)?,
        adapter: settings.real_adapter.ok_or("the fabric has no real adapter")?,
        logbook,
        system: EventChannel::new()?,
        channels: FxHashMap::default(),
        identifiers: FxHashMap::default(),
        ids: Ids::default(),
    };
    let mut endpoint = Endpoint::new(link, roster)?;
    // A predecessor's channels have reported end of file, so their clients ask, and are refused.
    endpoint.clients().for_each(|(client, _)| manager.void_handles(client));
    manager.fail_orphaned_loans();
    endpoint.watch(&*manager.system, 0)?;
    readiness.announce();
    loop {
        match endpoint.next(manager.step, None) {
            Incoming::Request(request) => answer(&mut manager, &mut endpoint, request),
            Incoming::Disconnected(client, _) => manager.forget_client(client),
            Incoming::Ready(_) => manager.take_system_events()?,
            Incoming::Connected(_) | Incoming::Timeout => {}
            Incoming::Shutdown => return Ok(()),
        }
    }
}

fn answer(
    manager: &mut Manager<'_>,
    endpoint: &mut Endpoint<ConnectionManager>,
    request: Request<ConnectionManager>,
) {
    let Some(badge) = endpoint.badge(request.client) else { return };
    let process = Process { host: badge.host, pid: badge.pid };
    let answer = manager.answer(request.client, process, request.message.decode());
    let descriptor = match answer {
        Ok(Reply::CreateChannel(channel)) => manager.descriptor_of(request.client, channel),
        _ => None,
    };
    endpoint.reply_with(manager.step, request.reply_to, &answer, descriptor.as_slice());
}
