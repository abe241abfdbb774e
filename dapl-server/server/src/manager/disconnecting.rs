//! The ways in which a connection, or the attempt at one, comes to its end.

use std::fmt::Display;
use std::time::Duration;

use softib_cm_protocol as cm;
use softib_dapl_protocol::{ConnectionChange, Disconnect, EndpointState, News, ReportFailure};
use softib_hca_protocol::{
    self as hca, AttributeMask, EventKind, ModifyQueuePair, QueryQueuePair, QueuePairAttributes,
    QueuePairState, QueuePairStatus,
};
use softib_ipc::channel::ClientId;
use softib_ipc::memory::clock;
use softib_runtime::Explanation;
use zerocopy::FromZeros;

use super::endpoints::Endpoint;
use super::{BATCH, Manager};
use crate::Result;
use crate::tables::{Connection, ObjectKey, id_of};

/// How often a graceful disconnect looks whether the requests have completed.
const DRAIN_INTERVAL: Duration = Duration::from_millis(5);

/// How an endpoint goes. On the wire the two look alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// Its program asked for it.
    Orderly,
    /// Its program is gone, so its peer's connection is broken.
    Sudden,
}

impl Manager<'_> {
    pub(super) fn disconnect(&mut self, client: ClientId, call: Disconnect) -> Result<()> {
        use EndpointState as State;
        let mut endpoint = self.held_endpoint(client, call.endpoint)?;
        match endpoint.row.state {
            State::DISCONNECTED => {}
            State::DISCONNECT_PENDING if call.graceful => {}
            State::CONNECTED if call.graceful => {
                self.take_leave(&endpoint);
                endpoint.row.state = State::DISCONNECT_PENDING;
                self.disconnect_once_drained(endpoint);
            }
            _ => {
                let busy = [
                    State::CONNECTED,
                    State::ACTIVE_PENDING,
                    State::COMPLETION_PENDING,
                    State::DISCONNECT_PENDING,
                ];
                endpoint.expect("disconnect it", &busy)?;
                self.take_leave(&endpoint);
                self.finish(endpoint, ConnectionChange::DISCONNECTED, &[]);
            }
        }
        Ok(())
    }

    fn disconnect_once_drained(&mut self, mut endpoint: Endpoint) {
        let is_busy = self.queue_pair(&endpoint).is_some_and(|status| {
            status.sends != 0 && status.attributes.state != QueuePairState::Failed
        });
        self.set_deadline(&mut endpoint, if is_busy { clock::after(DRAIN_INTERVAL) } else { 0 });
        self.save_endpoint(&endpoint);
        let id = endpoint.row.connection.identifier;
        if !is_busy && self.neighbours.cm(cm::Disconnect { id }).is_err() {
            self.finish(endpoint, ConnectionChange::DISCONNECTED, &[]);
        }
    }

    pub(super) fn report_failure(&mut self, client: ClientId, call: ReportFailure) -> Result<()> {
        // The report is not waited for, so the endpoint may be gone, or connected anew.
        if let Ok(endpoint) = self.held_endpoint(client, call.endpoint)
            && endpoint.row.state == EndpointState::CONNECTED
            && self
                .queue_pair(&endpoint)
                .is_some_and(|it| it.attributes.state == QueuePairState::Failed)
        {
            self.break_off(endpoint, "a transfer has failed");
        }
        Ok(())
    }

    pub fn handle_hca_event(&mut self, event: &hca::Event) {
        use EventKind::{AccessViolation, InvalidRequest, QueuePairFatal};
        let endpoint = self.endpoint(ObjectKey::from_bits(event.user_data));
        if let Some(endpoint) =
            endpoint.filter(|it| event.object() == Some(it.row.connection.loan.into()))
            && let Some(kind @ (QueuePairFatal | InvalidRequest | AccessViolation)) = event.kind()
        {
            self.break_off(endpoint, format!("its queue pair reports: {kind}"));
        }
    }

    pub(super) fn break_off(&mut self, endpoint: Endpoint, cause: impl Display) {
        let (host, qualifier) = (endpoint.row.remote.host(), endpoint.row.remote.qualifier);
        let text = format!("the connection to {host}, qualifier {qualifier}, is broken: {cause}");
        let explanation = Explanation::new("dat-connection-broken", text)
            .fix("look for the earlier failure at either end; reset the endpoint to use it again");
        self.explain(endpoint.object.owner, explanation);
        self.finish(endpoint, ConnectionChange::BROKEN, &[]);
    }

    /// Leaves an endpoint disconnected, with all its transfers flushed, and tells its program.
    pub(super) fn finish(
        &mut self,
        mut endpoint: Endpoint,
        change: ConnectionChange,
        private_data: &[u8],
    ) {
        self.hang_up(&mut endpoint);
        endpoint.row.state = EndpointState::DISCONNECTED;
        self.save_endpoint(&endpoint);
        if !endpoint.object.shared_queue().is_none() {
            let owner = endpoint.object.owner;
            let dispatcher = self.tables.adapter(owner).asynchronous;
            self.notify(owner, dispatcher, News::LastReceive(id_of(endpoint.key)));
        }
        self.announce(&endpoint, change, private_data);
    }

    pub(super) fn release_endpoint(&mut self, mut endpoint: Endpoint, manner: Manner) {
        if manner == Manner::Orderly {
            self.take_leave(&endpoint);
        }
        self.hang_up(&mut endpoint);
        self.remove_detailed(&self.tables.endpoints, &endpoint);
    }

    fn hang_up(&mut self, endpoint: &mut Endpoint) {
        self.forget_attempt(endpoint);
        let Connection { identifier, loan, .. } = endpoint.row.connection;
        if identifier != cm::IdHandle::default() {
            let attributes =
                QueuePairAttributes { state: QueuePairState::Failed, ..Default::default() };
            // These fail only if the queue pair is gone, which serves as well.
            let _ = self.neighbours.hca(ModifyQueuePair {
                queue_pair: loan,
                mask: AttributeMask::STATE,
                attributes,
            });
            self.neighbours.destroy(identifier);
            let _ = self.neighbours.hca(hca::Destroy { object: loan.into() });
        }
        endpoint.row.connection = Connection::new_zeroed();
    }

    /// Lets the other end take the coming disconnect for an orderly one.
    fn take_leave(&self, endpoint: &Endpoint) {
        let partner = self.endpoint(endpoint.row.connection.partner);
        if let Some(mut partner) = partner.filter(|it| it.row.connection.partner == endpoint.key) {
            partner.row.connection.partner = ObjectKey::NONE;
            self.save_endpoint(&partner);
        }
    }

    pub(super) fn queue_pair(&self, endpoint: &Endpoint) -> Option<QueuePairStatus> {
        self.neighbours.hca(QueryQueuePair { queue_pair: endpoint.row.connection.loan }).ok()
    }

    pub(super) fn forget_attempt(&mut self, endpoint: &mut Endpoint) {
        self.set_deadline(endpoint, 0);
        if endpoint.row.state == EndpointState::ACTIVE_PENDING {
            self.callers.remove(&endpoint.row.connection.origin);
        }
    }

    /// Zero is no deadline. The caller saves the endpoint.
    pub(super) fn set_deadline(&mut self, endpoint: &mut Endpoint, deadline: u64) {
        let old = std::mem::replace(&mut endpoint.row.connection.deadline, deadline);
        self.deadlines.remove(&(old, endpoint.key));
        self.deadlines.extend((deadline != 0).then_some((deadline, endpoint.key)));
    }

    /// When [`Self::handle_deadlines`] has something to do, by [`clock::now`].
    pub fn deadline(&self) -> Option<u64> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// When this runs again after a crash it is later, so the same endpoints are due first.
    pub fn handle_deadlines(&mut self) {
        let now = clock::now();
        for _ in 0..BATCH {
            let due = self.deadlines.first().filter(|(deadline, _)| *deadline <= now);
            let Some(&(deadline, key)) = due else { return };
            self.deadlines.remove(&(deadline, key));
            match self.endpoint(key) {
                Some(it) if it.row.state == EndpointState::ACTIVE_PENDING => self.time_out(it),
                Some(it) => self.disconnect_once_drained(it),
                None => {}
            }
        }
    }
}
