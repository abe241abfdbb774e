//! What the control thread has in hand while it answers a call or passes on events.

use std::os::fd::OwnedFd;

use softib_hca_protocol::Refusal;
use softib_ipc::broker::Vault;
use softib_ipc::channel::ClientId;
use softib_ipc::store::Step;
use softib_runtime::{Explanation, Logbook, Quotas};

use super::ledger::{Client, Ledger, Phase};
use super::relay::Relay;
use super::stored::Stored;
use crate::model::Model;

/// What stays the same from turn to turn.
pub struct Surroundings<'a> {
    pub step: &'a Step<'a>,
    pub stored: Stored,
    pub vault: Vault,
    pub model: Model,
    pub quotas: Quotas,
    pub logbook: Logbook,
    pub board: OwnedFd,
}

/// One piece of the control thread's work, done while it holds the relay.
pub struct Turn<'a> {
    pub around: &'a Surroundings<'a>,
    pub ledger: &'a mut Ledger,
    pub relay: &'a mut Relay,
    /// The client whose turn it is, if it is any client's.
    pub caller: ClientId,
    /// The descriptor that came with the request, and those that go with the reply.
    pub enclosed: Option<OwnedFd>,
    pub enclosures: Vec<OwnedFd>,
}

impl Turn<'_> {
    pub fn client(&mut self) -> &mut Client {
        self.ledger
            .clients
            .get_mut(&self.caller)
            .expect("a client is known from before its first call")
    }

    pub fn check_open(&mut self) -> Result<(), Refusal> {
        if self.client().phase == Phase::Open { Ok(()) } else { Err(Refusal::NotOpen) }
    }

    /// Records something about the caller.
    pub fn explain(&mut self, explanation: Explanation) {
        self.around.logbook.record(self.client().owner.explain(explanation));
    }
}

/// For a system call that fails when the process has too many descriptors or mappings.
pub fn no_descriptors(cause: impl std::fmt::Display) -> Refusal {
    Refusal::ServerFull { what: format!("descriptors or mappings ({cause})") }
}
