//! One piece of the control plane's work, done while the engines stand still.

use std::os::fd::{BorrowedFd, OwnedFd};

use softib_hca_protocol::{Event, Features, Limits, Refusal, rules};
use softib_ipc::channel::ClientId;
use softib_ipc::event::EventSender;
use softib_ipc::memory::{Plain, SharedMemory};
use softib_ipc::store::{Key, Step, Table};
use softib_runtime::Explanation;
use softib_wire::Qpn;

use super::ledger::{Client, Deposit, Ledger};
use super::mappings::Listing;
use super::{Caches, Fabric};
use crate::engine::{Process, World};
use crate::state::{Attachment, Context, State};

/// A change outside the store. No step can undo it, so it waits until a request has succeeded.
pub enum Change {
    Process(Key<Context>, Process),
    Context(Key<Context>),
    SegmentAdded(u32, Key<Context>, SharedMemory),
    SegmentRemoved(u32),
    ChannelAdded(u32, OwnedFd),
    ChannelRemoved(u32),
    CompletionQueue(u32),
    SharedQueue(u32),
    QueuePair(u32),
    Membership { attachment: Attachment, node: u32, attached: bool },
    Subscribed(EventSender<Event>),
}

pub struct Turn<'a> {
    pub step: &'a Step<'a>,
    pub(super) fabric: &'a Fabric,
    pub state: &'a State,
    pub ledger: &'a Ledger,
    pub(super) caches: &'a mut Caches,
    pub world: &'a mut World,
    /// The client whose turn it is, if it is any client's.
    pub caller: ClientId,
    /// The descriptor that came with the request, and those that go with the reply.
    pub enclosed: Option<OwnedFd>,
    pub enclosures: Vec<OwnedFd>,
    /// The queue pair that an explanation is about.
    pub subject: Option<Qpn>,
    pub changes: Vec<Change>,
    /// What has been read of the caller's mappings.
    pub listing: Listing,
}

impl<'a> Turn<'a> {
    pub(super) fn new(
        step: &'a Step<'a>,
        fabric: &'a Fabric,
        caches: &'a mut Caches,
        world: &'a mut World,
        caller: ClientId,
    ) -> Self {
        let Fabric { state, ledger, .. } = fabric;
        let (enclosed, enclosures, subject, changes, listing) = Default::default();
        Self {
            step,
            fabric,
            state,
            ledger,
            caches,
            world,
            caller,
            enclosed,
            enclosures,
            subject,
            changes,
            listing,
        }
    }

    pub fn client(&self) -> Client {
        self.ledger.clients.get(self.caller.index())
    }

    pub fn update_client<T>(&self, change: impl FnOnce(&mut Client) -> T) -> T {
        self.ledger.clients.update(self.step, self.caller.index(), change)
    }

    pub fn limits(&self) -> &'a Limits {
        let model = &self.fabric.model;
        if self.is_for_the_fabric() { &model.fabric_limits } else { &model.limits }
    }

    /// Whether the caller holds the special queue pairs. What the user sets for adapters, clients
    /// and hosts does not bind it.
    pub fn is_for_the_fabric(&self) -> bool {
        self.client().may_open_fabric != 0
    }

    pub fn require(&self, feature: Features) -> Result<(), Refusal> {
        rules::require(self.fabric.model.features, feature)
    }

    /// `what` names the rows, in the plural.
    pub fn insert<T: Plain>(
        &self,
        table: &Table<T>,
        row: &T,
        what: &str,
    ) -> Result<Key<T>, Refusal> {
        table.insert(self.step, row).map_err(|_| Refusal::ServerFull { what: what.into() })
    }

    /// A deposit is not undone, so it is the last thing in a request that can fail.
    pub fn deposit(
        &self,
        deposit: Deposit,
        owner: u64,
        file: BorrowedFd<'_>,
    ) -> Result<(), Refusal> {
        self.fabric.vault.deposit(deposit.key(owner), &[file]).map_err(no_descriptors)
    }

    pub fn withdraw(&self, deposit: Deposit, owner: u64) {
        self.fabric.vault.withdraw(self.step, deposit.key(owner));
    }

    /// For work that a successor finds again, and so never for a request.
    pub fn commit_if_long(&self) {
        if self.step.is_long() {
            self.step.checkpoint();
        }
    }

    /// Records something about the caller.
    pub fn explain(&self, explanation: Explanation) {
        self.fabric.explain(self.caller, Explanation { queue_pair: self.subject, ..explanation });
    }

    /// This comes before the commit, so that a caller who has its reply finds its rings up to date.
    pub fn apply_changes(&mut self) {
        for change in std::mem::take(&mut self.changes) {
            let world = &mut *self.world;
            match change {
                Change::Process(context, process) => world.attach_context(context, process),
                Change::Context(context) => world.sync_context(context.index()),
                Change::SegmentAdded(number, owner, memory) => {
                    world.attach_segment(number, owner, memory)
                }
                Change::SegmentRemoved(number) => world.detach_segment(number),
                Change::ChannelAdded(number, writer) => world.attach_channel(number, writer),
                Change::ChannelRemoved(number) => world.detach_channel(number),
                Change::CompletionQueue(index) => world.sync_completion_queue(index),
                Change::SharedQueue(index) => world.sync_shared_queue(index),
                Change::QueuePair(slot) => world.sync_queue_pair(slot),
                Change::Membership { attachment, node, attached } => {
                    self.apply_membership(&attachment, node, attached);
                }
                Change::Subscribed(events) => {
                    drop(self.caches.subscribers.insert(self.caller, events))
                }
            }
        }
    }
}

/// For a system call that fails when the process has too many descriptors or mappings.
pub fn no_descriptors(cause: impl std::fmt::Display) -> Refusal {
    Refusal::ServerFull { what: format!("descriptors or mappings ({cause})") }
}
