//! The rules of DAT, on the stored tables.
//!
//! A refusal undoes a request's changes to the tables, but neither those to the caches nor its
//! calls to other servers. So a request makes its checks first, and gives back what it has taken.

mod adapters;
mod connecting;
mod disconnecting;
mod endpoints;
mod listening;
mod objects;
mod requests;
mod watermarks;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use rustc_hash::FxHashMap;
use softib_cm_protocol::Process;
use softib_dapl_protocol::{EndpointState, Kind, News, Notice, Refusal, Reply, Request};
use softib_ipc::broker::Vault;
use softib_ipc::channel::ClientId;
use softib_ipc::event::{EventError, EventSender};
use softib_ipc::store::Step;
use softib_runtime::{Explanation, Logbook};

use crate::neighbours::Neighbours;
use crate::tables::{ObjectKey, Origin, Tables, id_of};
use crate::{Deposit, Result};

/// How many events, timers or objects of a departed client one turn deals with.
pub const BATCH: usize = 32;

pub struct Manager<'a> {
    step: &'a Step<'a>,
    tables: &'a Tables,
    neighbours: &'a Neighbours<'a>,
    vault: &'a Vault,
    logbook: &'a Logbook,
    notices: FxHashMap<ClientId, EventSender<Notice>>,
    deadlines: BTreeSet<(u64, ObjectKey)>,
    /// The endpoints whose requests are under way.
    callers: FxHashMap<Origin, ObjectKey>,
}

impl<'a> Manager<'a> {
    pub fn new(
        step: &'a Step<'a>,
        tables: &'a Tables,
        neighbours: &'a Neighbours<'a>,
        vault: &'a Vault,
        logbook: &'a Logbook,
    ) -> Self {
        let (notices, deadlines, callers) = Default::default();
        Self { step, tables, neighbours, vault, logbook, notices, deadlines, callers }
    }

    /// Rebuilds the caches from the tables. It changes nothing that is stored.
    pub fn recover(&mut self, clients: impl Iterator<Item = ClientId>) -> Result<(), EventError> {
        for client in clients.filter(|&client| self.tables.adapter(client).has_notices != 0) {
            let (key, tail) =
                (Deposit::Notices.key(client.to_bits()), self.tables.notice_tail(client));
            self.notices.insert(client, EventSender::recover(self.vault, key, tail)?);
        }
        for key in self.tables.objects.keys() {
            let Some(endpoint) = self.endpoint(key) else { continue };
            let connection = endpoint.row.connection;
            if connection.deadline != 0 {
                self.deadlines.insert((connection.deadline, key));
            }
            if endpoint.row.state == EndpointState::ACTIVE_PENDING && connection.origin.port != 0 {
                self.callers.insert(connection.origin, key);
            }
        }
        Ok(())
    }

    /// Returns the answer, and the descriptors that go with it.
    pub fn serve(
        &mut self,
        client: ClientId,
        process: Process,
        request: Request,
    ) -> (Result<Reply>, Vec<OwnedFd>) {
        let (step, name, mut descriptors) = (self.step, request.name(), Vec::new());
        let answer = step.attempt(|| match request {
            Request::Open(open) => {
                self.open(client, process, open, &mut descriptors).map(Reply::Open)
            }
            _ if self.tables.adapter(client).is_open == 0 => {
                Err(Refusal::BadHandle(Kind::ADAPTER.into()))
            }
            request => self.dispatch(client, request),
        });
        if let Err(refusal) = &answer {
            let text = format!("the DAT server refuses {name}: {refusal}");
            self.record(process, Explanation::new(refusal.rule(), text).fix(refusal.fix()));
        }
        (answer, descriptors)
    }

    fn dispatch(&mut self, client: ClientId, request: Request) -> Result<Reply> {
        macro_rules! by {
            ($($call:ident => $method:ident,)*) => {
                match request {
                    $(Request::$call(call) => self.$method(client, call).map(Reply::$call),)*
                    Request::Open(_) => Err(Refusal::BadHandle(Kind::ADAPTER.into())),
                }
            };
        }
        by! {
            Close => close,
            Free => free,
            CreateZone => create_zone,
            CreateInZone => create_in_zone,
            CreateNotifier => create_notifier,
            CreateDispatcher => create_dispatcher,
            SetNotifier => set_notifier,
            CreateEndpoint => create_endpoint,
            ModifyEndpoint => modify_endpoint,
            QueryEndpoint => query_endpoint,
            ResetEndpoint => reset_endpoint,
            Connect => connect,
            Disconnect => disconnect,
            ReportFailure => report_failure,
            SetWatermarks => set_watermarks,
            ReportReceives => report_receives,
            Listen => listen,
            Accept => accept,
            Reject => reject,
            HandOff => hand_off,
        }
    }

    fn notify(&self, client: ClientId, dispatcher: ObjectKey, news: News) {
        let Some(notices) = self.notices.get(&client) else { return };
        if let Err(error) = notices.push(self.step, &Notice { dispatcher: id_of(dispatcher), news })
        {
            let lost = Explanation::new("dat-event-lost", format!("an event was lost: {error}"));
            self.explain(client, lost.fix("take events from the dispatchers"));
        }
    }

    fn explain(&self, client: ClientId, explanation: Explanation) {
        self.record(self.tables.adapter(client).process, explanation);
    }

    fn record(&self, process: Process, explanation: Explanation) {
        self.logbook.record(explanation.host(process.host).process(process.pid));
    }
}

/// `argument` is the place of the length among the C function's arguments.
fn check_private_data(data: &[u8], most: usize, argument: u8) -> Result<()> {
    Refusal::check_range(argument, "private_data_size", data.len() as u64, 0..=most as u32)
}

fn exhausted(kind: Kind, reason: impl std::fmt::Display) -> Refusal {
    Refusal::Exhausted { kind, reason: reason.to_string() }
}
