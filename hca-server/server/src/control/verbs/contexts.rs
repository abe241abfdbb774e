//! Opening an adapter, and freeing all that a context held.

use std::os::fd::{AsFd, OwnedFd};

use softib_hca_protocol::queues::Doorbell;
use softib_hca_protocol::{Close, ObjectKind, Open, OpenFabric, Opened, Refusal, SetDoorbell};
use softib_ipc::channel::DeferredReply;
use softib_ipc::field;
use softib_ipc::store::Key;
use softib_runtime::{Explanation, Severity};
use softib_subnet::Node;
use softib_wire::Guid;

use super::ALL_ADAPTERS;
use crate::control::Chore;
use crate::control::ledger::{Deposit, Phase};
use crate::control::turn::{Change, Turn, no_descriptors};
use crate::engine::Process;
use crate::state::Context;

/// How many of a closing context's handles go in one turn at most.
const RELEASES_PER_TURN: usize = 256;

impl<'a> Turn<'a> {
    /// The caller's adapter, if it is open and works; `None` for the context of all adapters.
    pub fn open_adapter(&self) -> Result<Option<Node<'a>>, Refusal> {
        let client = self.client();
        if client.phase != Phase::OPEN {
            return Err(Refusal::NotOpen);
        }
        self.living_adapter(client.node, client.life)
    }

    /// The adapter at a node, unless that life of it is over.
    pub fn living_adapter(&self, node: u32, life: u64) -> Result<Option<Node<'a>>, Refusal> {
        if node == ALL_ADAPTERS {
            return Ok(None);
        }
        let adapter =
            self.fabric.plugged(node).filter(|_| self.ledger.adapters.get(node).life == life);
        adapter.map(Some).ok_or_else(|| Refusal::AdapterGone { adapter: self.guid_of(node) })
    }

    pub fn open(&mut self, call: &Open) -> Result<Opened, Refusal> {
        let node = self.fabric.find_adapter(&self.client(), call.adapter)?;
        let attributes = self.fabric.attributes(node);
        self.ledger.adapters.update(self.step, node.id().0, |adapter| adapter.contexts += 1);
        let life = self.ledger.adapters.get(node.id().0).life;
        self.update_client(|client| (client.host, client.life) = (attributes.info.host, life));
        Ok(Opened { context: self.begin_context(node.id().0, node.guid())?, attributes })
    }

    /// The attributes in the answer are those of any one adapter.
    pub fn open_fabric(&mut self, _: &OpenFabric) -> Result<Opened, Refusal> {
        if self.client().may_open_fabric == 0 {
            return Err(Refusal::NotPermitted { action: "use the special queue pairs".into() });
        }
        let node = self.fabric.subnet.nodes().min_by_key(|node| node.is_switch());
        let node = node.ok_or_else(|| Refusal::NoSuchAdapter { adapter: "at all".into() })?;
        let context = self.begin_context(ALL_ADAPTERS, Guid(0))?;
        Ok(Opened { context, attributes: self.fabric.attributes(node) })
    }

    fn begin_context(&mut self, node: u32, adapter: Guid) -> Result<u32, Refusal> {
        let client = self.client();
        if client.phase != Phase::NEW {
            return Err(Refusal::AlreadyOpen);
        }
        let row =
            Context { node, host: client.host, process: client.process, ..Context::default() };
        let context = self.insert(&self.state.contexts, &row, "contexts")?;
        self.update_client(|client| {
            (client.phase, client.context) = (Phase::OPEN, context);
            (client.node, client.adapter) = (node, adapter);
        });
        let memory = self.enclosed.take().filter(is_in_proc);
        if let Some(memory) = &memory {
            self.deposit(Deposit::Memory, self.caller.to_bits(), memory.as_fd())?;
        }
        self.changes.push(Change::Process(context, Process::new(client.process, memory)));
        Ok(context.index())
    }

    pub fn set_doorbell(&mut self, call: &SetDoorbell) -> Result<(), Refusal> {
        self.open_adapter()?;
        let client = self.client();
        if !client.doorbell_segment.is_none() {
            return Err(Refusal::NotPermitted { action: "move its doorbell".into() });
        }
        let (segment, _) = self.place_aligned(call.page, Doorbell::BYTES)?;
        self.count_user(segment, 1);
        self.update_client(|client| client.doorbell_segment = segment);
        self.state.contexts.set_field(
            self.step,
            client.context,
            field!(Context, doorbell),
            &call.page,
        );
        self.enclosures.push(self.fabric.board.try_clone().map_err(no_descriptors)?);
        self.changes.push(Change::Context(client.context));
        Ok(())
    }

    pub fn close(&mut self, _: &Close) -> Result<(), Refusal> {
        if !self.client().closer.is_none() {
            return Err(Refusal::NotOpen);
        }
        self.begin_closing();
        Ok(())
    }

    /// Keeps the engines out of the caller's process from now on. False if that was done before.
    pub fn begin_closing(&mut self) -> bool {
        let client = self.client();
        if client.phase == Phase::CLOSED {
            return false;
        }
        self.update_client(|client| client.phase = Phase::CLOSED);
        if client.phase == Phase::OPEN {
            self.changes.push(Change::Process(client.context, Process::new(0, None)));
            self.withdraw(Deposit::Memory, self.caller.to_bits());
            self.caches.mappings.remove(&self.caller);
            self.report_leaks();
        }
        true
    }

    /// Frees some of what the caller holds, and tells whether that was all.
    pub fn release_some(&mut self) -> bool {
        for _ in 0..RELEASES_PER_TURN {
            match self.ledger.capabilities.release_newest(self.step, self.caller) {
                Some(capability) => self.let_go(self.caller, capability),
                None => {
                    self.end_context();
                    return true;
                }
            }
            if self.step.is_long() {
                break;
            }
        }
        false
    }

    pub fn close_later(&mut self, closer: DeferredReply) {
        self.update_client(|client| client.closer = closer);
        self.caches.chores.push_back(Chore::Close(self.caller));
    }

    /// The last that is done for a client that is gone.
    pub fn forget_client(&mut self) {
        let caller = self.caller;
        self.caches.chores.retain(|chore| !matches!(chore, Chore::Close(it) if *it == caller));
        if let Some(events) = self.caches.subscribers.remove(&caller) {
            events.close(self.step);
        }
        self.update_client(|client| client.is_subscribed = 0);
    }

    fn end_context(&mut self) {
        let client = self.client();
        self.update_client(|client| {
            (client.context, client.doorbell_segment) = (Key::NONE, Key::NONE);
            client.closer = DeferredReply::default();
        });
        self.count_user(client.doorbell_segment, -1);
        self.collect(client.doorbell_segment);
        if self.state.contexts.remove(self.step, client.context).is_some() {
            self.changes.push(Change::Context(client.context));
            if client.node != ALL_ADAPTERS {
                self.ledger
                    .adapters
                    .update(self.step, client.node, |adapter| adapter.contexts -= 1);
            }
        }
    }

    fn report_leaks(&self) {
        let client = self.client();
        if !self.fabric.settings.strict || client.is_service != 0 {
            return;
        }
        let leaks = client.counts.nonzero().filter(|&(kind, _)| kind != ObjectKind::Segment);
        let leaks: Vec<_> = leaks.map(|(kind, count)| format!("{count} × {kind}")).collect();
        if !leaks.is_empty() {
            let text = format!("a context ended with objects not destroyed: {}", leaks.join(", "));
            let fix = "destroy each object before closing the device";
            self.explain(Explanation::new("leak", text).severity(Severity::Warning).fix(fix));
        }
    }
}

/// Any other file could keep an engine waiting when it is read.
fn is_in_proc(file: &OwnedFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == rustix::fs::PROC_SUPER_MAGIC)
}
